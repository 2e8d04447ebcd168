// cuBLAS is neither linked nor included: the framework has loaded its own copy, and a toolkit from
// pip has no header for it. The few declarations needed are the same in versions 12 and 13.
#include "cells/cuda/product.h"

#include <dlfcn.h>

#include <map>
#include <mutex>

namespace ln::cuda {
namespace {

// Giving cuBLAS a workspace keeps it from allocating, and makes its results repeat when several
// streams are busy. NVIDIA recommends 32 MiB from Hopper on, and 4 MiB before. A workspace's size
// may not depend on the card, so all get the larger.
constexpr size_t kWorkspaceBytes = 32 << 20;

constexpr int kNoTranspose = 0, kTranspose = 1;    // cublasOperation_t
constexpr int kCompute32F = 68, kCompute64F = 70;  // cublasComputeType_t
constexpr int kCompute32FFastTf32 = 77;
constexpr int kDefaultAlgorithm = -1;        // cublasGemmAlgo_t
constexpr int kFullPrecisionReduction = 16;  // cublasMath_t
constexpr int kAllocationFailed = 3;         // cublasStatus_t

int DataType(int32_t dtype) {
  constexpr int kR32F = 0, kR64F = 1, kR16F = 2, kR16BF = 14;  // cudaDataType_t
  constexpr int kByDtype[] = {kR32F, kR64F, kR16F, kR16BF};
  return kByDtype[dtype];
}

int ComputeType(const Product& p) {
  if (p.dtype == LN_FLOAT64) return kCompute64F;
  return p.dtype == LN_FLOAT32 && p.allow_tf32 ? kCompute32FFastTf32 : kCompute32F;
}

void* OpenCublas() {
  // A copy that is already loaded is known to suit the driver, and costs no more memory.
  for (const int loaded_only : {RTLD_NOLOAD, 0}) {
    for (const char* name : {"libcublas.so.12", "libcublas.so.13"}) {
      if (void* library = dlopen(name, RTLD_LAZY | RTLD_LOCAL | loaded_only)) return library;
    }
  }
  throw Error(LN_DEVICE_ERROR,
              "sequences need cuBLAS, but neither libcublas.so.12 nor libcublas.so.13 could be "
              "loaded. Load one first, or add its folder to LD_LIBRARY_PATH");
}

class Cublas {
 public:
  // A failure to load is not remembered, since the framework may load cuBLAS later. The object is
  // never destroyed, since at exit CUDA may already have shut down.
  static Cublas& Instance() {
    static Cublas* const instance = new Cublas(OpenCublas());
    return *instance;
  }

  void Prepare() {
    Device& device = Current();
    const std::lock_guard lock(device.mutex);
    CreateHandle(device);
  }

  void Enqueue(const Product& p, void* stream, void* workspace) {
    const double wide[] = {1, 0};
    const float narrow[] = {1, 0};
    const bool is_wide = p.dtype == LN_FLOAT64;
    const void* one = is_wide ? static_cast<const void*>(&wide[0]) : &narrow[0];
    const void* zero = is_wide ? static_cast<const void*>(&wide[1]) : &narrow[1];
    const int type = DataType(p.dtype);

    Device& device = Current();
    // The stream and the workspace are the handle's state, so they are set and used under one lock.
    const std::lock_guard lock(device.mutex);
    CreateHandle(device);
    Expect(set_math_mode_(device.handle, kFullPrecisionReduction), "cublasSetMathMode");
    Expect(set_stream_(device.handle, stream), "cublasSetStream");
    Expect(set_workspace_(device.handle, workspace, kWorkspaceBytes), "cublasSetWorkspace");
    // cuBLAS is column-major, so it is asked for the transpose of c, with the factors swapped.
    Expect(gemm_(device.handle, p.transpose_b ? kTranspose : kNoTranspose,
                 p.transpose_a ? kTranspose : kNoTranspose, Int(p.n), Int(p.m), Int(p.k), one, p.b,
                 type, Int(p.transpose_b ? p.k : p.n), p.a, type, Int(p.transpose_a ? p.m : p.k),
                 zero, p.c, type, Int(p.n), ComputeType(p), kDefaultAlgorithm),
           "cublasGemmEx");
  }

 private:
  struct Device {
    std::mutex mutex;
    void* handle = nullptr;
  };

  explicit Cublas(void* library) {
    Find(library, "cublasCreate_v2", create_);
    Find(library, "cublasSetMathMode", set_math_mode_);
    Find(library, "cublasSetStream_v2", set_stream_);
    Find(library, "cublasSetWorkspace_v2", set_workspace_);
    Find(library, "cublasGemmEx", gemm_);
    Find(library, "cublasGetStatusName", status_name_);
  }

  template <class Function>
  static void Find(void* library, const char* name, Function*& function) {
    function = reinterpret_cast<Function*>(dlsym(library, name));
    if (!function) throw Error(LN_DEVICE_ERROR, std::string("cuBLAS has no ") + name);
  }

  void CreateHandle(Device& device) const {
    if (device.handle) return;
    void* handle = nullptr;
    Expect(create_(&handle), "cublasCreate");
    device.handle = handle;
  }

  static int Int(int64_t size) {
    if (size <= INT_MAX) return static_cast<int>(size);
    throw Error(LN_INVALID_ARGUMENT, "cuBLAS needs sizes under 2^31, got " + std::to_string(size));
  }

  void Expect(int status, const char* call) const {
    if (status == 0) return;
    throw Error(status == kAllocationFailed ? LN_OUT_OF_MEMORY : LN_DEVICE_ERROR,
                std::string(call) + " failed with " + status_name_(status));
  }

  // A handle belongs to the device that was current when it was created.
  Device& Current() {
    const int ordinal = CurrentDevice();
    const std::lock_guard lock(mutex_);
    return devices_[ordinal];
  }

  int (*create_)(void** handle);
  int (*set_math_mode_)(void* handle, int mode);
  int (*set_stream_)(void* handle, void* stream);
  int (*set_workspace_)(void* handle, void* workspace, size_t bytes);
  int (*gemm_)(void* handle, int transpose_a, int transpose_b, int m, int n, int k,
               const void* alpha, const void* a, int a_type, int lda, const void* b, int b_type,
               int ldb, const void* beta, void* c, int c_type, int ldc, int compute, int algorithm);
  const char* (*status_name_)(int status);
  std::mutex mutex_;
  std::map<int, Device> devices_;
};

}  // namespace

Multiplier::Multiplier(Arena& arena) : cublas_workspace_(arena.TakeAligned(kWorkspaceBytes)) {}

void Multiplier::Prepare() { Cublas::Instance().Prepare(); }

void Multiplier::Enqueue(const Product& product, void* stream) const {
  CurrentDevice();  // With no driver, that is the error to report, not the lack of cuBLAS.
  Cublas::Instance().Enqueue(product, stream, cublas_workspace_);
}

}  // namespace ln::cuda
