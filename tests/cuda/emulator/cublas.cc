// Stands in for libcublas.so.12: a plain column-major product that is strict about its arguments.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <atomic>
#include <cstring>

#define EXPORT extern "C" __attribute__((visibility("default")))

// Mirrored in tests/cuda/emulated.py.
struct State {
  int* (*device)();
  void** stream;  // the only stream allowed
  std::atomic<int> handles, products;
};

EXPORT State cublas_state;
State cublas_state;

namespace {

constexpr int kSuccess = 0, kInvalidValue = 7;
constexpr int kR32F = 0, kR64F = 1, kR16F = 2, kR16BF = 14, kCompute32F = 68, kCompute64F = 70;
constexpr int kCompute32FFastTf32 = 77;
constexpr int kDisallowReducedPrecisionReduction = 16;
constexpr size_t kHopperWorkspace = 32 << 20;

struct Handle {
  int device;
  int math_mode = 0;
  void* stream = nullptr;
  void* workspace = nullptr;
};

double Load(const void* matrix, int type, int64_t i) {
  if (type == kR16F) return __half2float(static_cast<const __half*>(matrix)[i]);
  if (type == kR16BF) return __bfloat162float(static_cast<const __nv_bfloat16*>(matrix)[i]);
  return type == kR64F ? static_cast<const double*>(matrix)[i]
                       : static_cast<const float*>(matrix)[i];
}

float RoundToTf32(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  bits = (bits + 0x1000) & 0xffffe000;
  std::memcpy(&value, &bits, sizeof bits);
  return value;
}

void Store(void* matrix, int type, int64_t i, double value) {
  if (type == kR16F) static_cast<__half*>(matrix)[i] = __float2half_rn(value);
  if (type == kR16BF) static_cast<__nv_bfloat16*>(matrix)[i] = __float2bfloat16_rn(value);
  if (type == kR32F) static_cast<float*>(matrix)[i] = value;
  if (type == kR64F) static_cast<double*>(matrix)[i] = value;
}

}  // namespace

EXPORT const char* cublasGetStatusName(int status) {
  return status == kSuccess ? "CUBLAS_STATUS_SUCCESS" : "CUBLAS_STATUS_INVALID_VALUE";
}

EXPORT int cublasCreate_v2(Handle** handle) {
  *handle = new Handle{*cublas_state.device()};
  ++cublas_state.handles;
  return kSuccess;
}

EXPORT int cublasSetMathMode(Handle* handle, int mode) {
  handle->math_mode = mode;
  return kSuccess;
}

// As in the real library, this also forgets the workspace.
EXPORT int cublasSetStream_v2(Handle* handle, void* stream) {
  handle->stream = stream;
  handle->workspace = nullptr;
  return kSuccess;
}

EXPORT int cublasSetWorkspace_v2(Handle* handle, char* workspace, size_t bytes) {
  if (reinterpret_cast<uintptr_t>(workspace) % 256 || bytes < kHopperWorkspace)
    return kInvalidValue;
  // Spoils whatever overlaps either end.
  std::memset(workspace, 0xff, 256);
  std::memset(workspace + bytes - 256, 0xff, 256);
  handle->workspace = workspace;
  return kSuccess;
}

EXPORT int cublasGemmEx(Handle* handle, int transpose_a, int transpose_b, int m, int n, int k,
                        const void* alpha, const void* a, int a_type, int lda, const void* b,
                        int b_type, int ldb, const void* beta, void* c, int type, int ldc,
                        int compute, int /*algorithm*/) {
  const int scalar = type == kR64F ? kR64F : kR32F;
  const bool handle_ready = handle->device == *cublas_state.device() && handle->workspace &&
                            handle->stream == *cublas_state.stream &&
                            handle->math_mode == kDisallowReducedPrecisionReduction;
  const bool tf32 = type == kR32F && compute == kCompute32FFastTf32;
  const bool types_agree = a_type == type && b_type == type &&
                           (tf32 || compute == (type == kR64F ? kCompute64F : kCompute32F));
  const auto factor = [&](const void* matrix, int64_t i) {
    const double value = Load(matrix, type, i);
    return tf32 ? RoundToTf32(value) : value;
  };
  const bool strides_fit = lda >= (transpose_a ? k : m) && ldb >= (transpose_b ? n : k) && ldc >= m;
  if (!handle_ready || !types_agree || !strides_fit || Load(beta, scalar, 0) != 0) {
    return kInvalidValue;
  }
  for (int64_t j = 0; j < n; ++j) {
    for (int64_t i = 0; i < m; ++i) {
      double sum = 0;
      for (int64_t l = 0; l < k; ++l) {
        sum += factor(a, transpose_a ? l + i * lda : i + l * lda) *
               factor(b, transpose_b ? j + l * ldb : l + j * ldb);
      }
      Store(c, type, i + j * ldc, Load(alpha, scalar, 0) * sum);
    }
  }
  ++cublas_state.products;
  return kSuccess;
}
