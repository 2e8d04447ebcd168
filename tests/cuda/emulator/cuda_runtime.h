// Stands in for CUDA's header, so that g++ compiles the shipped kernel and launch source unchanged.
// It has only what that source may use: there is no atomic and no fence.
#ifndef LN_TESTS_CUDA_EMULATOR_CUDA_RUNTIME_H_
#define LN_TESTS_CUDA_EMULATOR_CUDA_RUNTIME_H_

#include <math.h>

#include <cstdint>
#include <cstring>

#define __device__
#define __global__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)
// Each block has its own. The source's declaration of the array becomes that of a pointer to it.
#define shared_memory (*emulated_shared)

struct dim3 {
  dim3(unsigned x = 1) : x(x) {}
  unsigned x;
};

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorInvalidConfiguration,
  cudaErrorInvalidResourceHandle,
  cudaErrorNoKernelImageForDevice,
  cudaErrorMemoryAllocation,
  cudaErrorCooperativeLaunchTooLarge,
  cudaErrorStreamCaptureUnsupported,
  cudaErrorStreamCaptureImplicit,
};
enum cudaDeviceAttr {
  cudaDevAttrMultiProcessorCount,
  cudaDevAttrMaxSharedMemoryPerBlockOptin,
  cudaDevAttrCooperativeLaunch
};
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
enum cudaMemcpyKind { cudaMemcpyDeviceToHost };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
enum cudaStreamCaptureMode { cudaStreamCaptureModeGlobal, cudaStreamCaptureModeRelaxed };
struct cudaFuncAttributes {
  int ptxVersion;
};
using cudaEvent_t = struct CUevent_st*;
using cudaStream_t = struct CUstream_st*;

namespace emulator {

struct Kernel {
  void* function;
  void (*call)(void* function, void* argument);
  size_t argument_bytes;
};

template <class Args>
Kernel Erase(void (*function)(Args)) {
  static_assert(sizeof(Args) <= 4096, "CUDA's limit on a kernel's parameters");
  const auto call = [](void* erased, void* argument) {
    reinterpret_cast<void (*)(Args)>(erased)(*static_cast<Args*>(argument));
  };
  return {reinterpret_cast<void*>(function), call, sizeof(Args)};
}

cudaError_t Launch(Kernel kernel, void* argument, unsigned blocks, unsigned threads,
                   size_t shared_bytes, cudaStream_t stream, bool cooperative);
cudaError_t AllowShared(void* function, int bytes);
int BlocksPerMultiprocessor(int threads, size_t shared_bytes);
int Architecture();

// One lane's operands.
struct Fragments {
  float* c;
  uint32_t a[4], b[2];
};

[[noreturn]] void Fail(const char* what);
// Returns whether any of the threads set its flag.
bool Barrier(int barrier, int threads, bool flag, int line);
// Lane i gets the value of lane (i & keep) ^ flip.
uint64_t Shuffle(unsigned mask, uint64_t value, int keep, int flip, int line);
// A warp whose vote fails is taken to be polling, and sleeps until NoteStore is called.
bool All(unsigned mask, bool value, int line);
void NoteStore();
void Mma(const Fragments& mine);

template <class T>
T ShuffleAs(unsigned mask, T value, int keep, int flip, int line) {
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = Shuffle(mask, bits, keep, flip, line);
  memcpy(&value, &bits, sizeof value);
  return value;
}

}  // namespace emulator

const char* cudaGetErrorName(cudaError_t error);
const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status);
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode);
cudaError_t cudaEventCreate(cudaEvent_t* event);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventSynchronize(cudaEvent_t event);
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end);

template <class Args>
cudaError_t cudaLaunchKernel(void (*function)(Args), dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  return emulator::Launch(emulator::Erase(function), arguments[0], grid.x, block.x, shared_bytes,
                          stream, false);
}

template <class Args>
cudaError_t cudaLaunchCooperativeKernel(void (*function)(Args), dim3 grid, dim3 block,
                                        void** arguments, size_t shared_bytes,
                                        cudaStream_t stream) {
  return emulator::Launch(emulator::Erase(function), arguments[0], grid.x, block.x, shared_bytes,
                          stream, true);
}

template <class Args>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, void (*)(Args)) {
  attributes->ptxVersion = emulator::Architecture();
  return cudaSuccess;
}

template <class Args>
cudaError_t cudaFuncSetAttribute(void (*function)(Args), cudaFuncAttribute, int bytes) {
  return emulator::AllowShared(reinterpret_cast<void*>(function), bytes);
}

template <class Args>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, void (*)(Args), int threads,
                                                          size_t shared_bytes) {
  *blocks = emulator::BlocksPerMultiprocessor(threads, shared_bytes);
  return cudaSuccess;
}

inline void __syncthreads(int line = __builtin_LINE()) {
  emulator::Barrier(0, blockDim.x, false, line);
}

[[noreturn]] inline void __trap() { emulator::Fail("a thread trapped"); }

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance, int line = __builtin_LINE()) {
  return emulator::ShuffleAs(mask, value, 31, distance, line);
}
template <class T>
T __shfl_sync(unsigned mask, T value, int lane, int line = __builtin_LINE()) {
  return emulator::ShuffleAs(mask, value, 0, lane, line);
}
inline void __syncwarp(int line = __builtin_LINE()) { __shfl_sync(0xffffffff, 0, 0, line); }
inline bool __all_sync(unsigned mask, bool value, int line = __builtin_LINE()) {
  return emulator::All(mask, value, line);
}

// UBSan checks these for the alignment that the GPU demands.
template <class T>
T __ldg(const T* from) {
  return *from;
}
template <class T>
T __ldcg(const T* from) {
  return *from;
}
template <class T>
void __stcg(T* to, T value) {
  *to = value;
}

// An approximation on the GPU, so here too it is off by one unit in the last place.
inline float __fdividef(float a, float b) { return nextafterf(a / b, 0); }

// Passing through memory stops g++ from fusing the product with a sum.
template <class T>
T UnfusedProduct(T a, T b) {
  const volatile T product = a * b;
  return product;
}
inline float __fmul_rn(float a, float b) { return UnfusedProduct(a, b); }
inline double __dmul_rn(double a, double b) { return UnfusedProduct(a, b); }

template <class T>
T rsqrt(T x) {
  return 1 / sqrt(x);
}

#endif  // LN_TESTS_CUDA_EMULATOR_CUDA_RUNTIME_H_
