// The host side of a launch: checked CUDA calls, shared-memory opt-in, and the workspace.
#ifndef LN_OPS_CUDA_LAUNCH_H_
#define LN_OPS_CUDA_LAUNCH_H_

#include <cuda_runtime.h>

#include <climits>
#include <string>

#include "ops/backend.h"

namespace ln::cuda {

// The most that any kernel's __launch_bounds__ allows.
constexpr int kMaxThreads = 512;
// What every GPU gives a block without being asked.
constexpr size_t kDefaultSharedBytes = 48 * 1024;

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

constexpr int ElementBytes(int32_t dtype) {
  return dtype == LN_FLOAT64 ? 8 : dtype == LN_FLOAT32 ? 4 : 2;
}
constexpr int WideBytes(int32_t dtype) { return dtype == LN_FLOAT64 ? 8 : 4; }

// Throws LN_OUT_OF_MEMORY or LN_DEVICE_ERROR, with the error's name and text, unless `status` is
// cudaSuccess.
void Check(cudaError_t status, const char* action);

int CurrentDevice();
int Multiprocessors();
size_t MaxSharedBytes();
bool CanLaunchTogether();

void Zero(void* to, size_t bytes, void* stream);
// Waits for the stream, so no kernel call may use it.
void Download(void* to, const void* from, size_t bytes, void* stream);

// A kernel with its block shape, ready to launch on the current device.
template <class Args>
class Kernel {
 public:
  Kernel(const char* name, void (*function)(Args), int threads, size_t shared_bytes)
      : name_(name), function_(function), threads_(threads), shared_bytes_(shared_bytes) {
    if (shared_bytes <= kDefaultSharedBytes) return;
    // Always the device's maximum, so that no thread lowers the limit under another's launch.
    const int limit = static_cast<int>(MaxSharedBytes());
    Check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, limit), name);
  }

  // How many blocks the device runs at once.
  int64_t ResidentBlocks() const {
    int each = 0;
    Check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, function_, threads_, shared_bytes_),
          name_);
    return int64_t{each} * Multiprocessors();
  }

  void Launch(int64_t blocks, Args args, void* stream) const {
    if (blocks > INT_MAX) {
      throw Error(LN_INVALID_ARGUMENT, std::string(name_) + ": the tensor is too large for a grid");
    }
    void* arguments[] = {&args};
    Check(cudaLaunchKernel(function_, dim3(static_cast<unsigned>(blocks)), dim3(threads_),
                           arguments, shared_bytes_, static_cast<cudaStream_t>(stream)),
          name_);
  }

  // A cooperative launch, whose blocks may wait for each other. Returns the error of a refusal.
  [[nodiscard]] cudaError_t LaunchTogether(int blocks, Args args, void* stream) const {
    void* arguments[] = {&args};
    return cudaLaunchCooperativeKernel(function_, dim3(blocks), dim3(threads_), arguments,
                                       shared_bytes_, static_cast<cudaStream_t>(stream));
  }

  // What the code that this device runs was compiled for, such as 80 for compute_80.
  int Architecture() const {
    cudaFuncAttributes attributes;
    Check(cudaFuncGetAttributes(&attributes, function_), name_);
    return attributes.ptxVersion;
  }

 private:
  const char* name_;
  void (*function_)(Args);
  int threads_;
  size_t shared_bytes_;
};

// Cuts the workspace into 16-byte aligned buffers. With a null base it only measures, so one piece
// of code gives both the size and the layout.
class Arena {
 public:
  explicit Arena(void* base = nullptr) : base_(static_cast<char*>(base)) {}

  void* Take(int64_t bytes) {
    void* buffer = base_ && bytes ? base_ + used_ : nullptr;
    used_ += RoundUp(bytes, 16);
    return buffer;
  }

  // For cuBLAS, which wants 256 bytes' alignment.
  void* TakeAligned(int64_t bytes) {
    return reinterpret_cast<void*>(RoundUp(reinterpret_cast<intptr_t>(Take(bytes + 256)), 256));
  }

  size_t used() const { return used_; }

 private:
  char* base_;
  size_t used_ = 0;
};

// How much a `User` takes from the arena that it is constructed with.
template <class User, class... Arguments>
size_t WorkspaceOf(const Arguments&... arguments) {
  Arena arena;
  [[maybe_unused]] const User user(arguments..., arena);
  return arena.used();
}

}  // namespace ln::cuda

#endif  // LN_OPS_CUDA_LAUNCH_H_
