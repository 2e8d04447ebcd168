// ln_matmul_v2 on a GPU. The layers use their framework's product there, so this serves programs
// that were traced for a CPU and then moved.
#include "cells/backend.h"
#include "cells/cuda/product.h"
#include "cells/cuda/recurrence.h"

namespace ln::cuda {
namespace {

struct Args {
  const uint32_t* from;
  uint32_t* to;  // may be `from`
  const uint8_t* mask;
  int64_t row_words, words;
};

__global__ void __launch_bounds__(kMaxThreads) ZeroMaskedRowsKernel(const Args a) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < a.words) a.to[i] = a.mask[i / a.row_words] ? a.from[i] : 0;
}

class MaskedProduct {
 public:
  MaskedProduct(const LnMatmulProblem& p, Arena& arena)
      : p_(p),
        multiplier_(arena),
        a_copy_(arena.Take(CopyBytes(p.a_columns))),
        b_copy_(arena.Take(CopyBytes(p.c_columns))) {}

  void Run(const LnMatmulTensors& t, void* stream) const {
    const bool sums_rows = p_.form == LN_AT_B, transpose_b = p_.form == LN_A_BT;
    const int64_t m = sums_rows ? p_.a_columns : p_.rows, n = p_.c_columns;
    const int64_t k = sums_rows ? p_.rows : p_.a_columns;
    if (m == 0 || n == 0) return;
    if (k == 0) return Zero(t.c, m * n * ElementBytes(p_.dtype), stream);
    Product product{p_.dtype, false, sums_rows, transpose_b, m, n, k, t.a, t.b, t.c};
    if (t.mask && sums_rows) {  // Both, since a NaN in either would survive a zero in the other.
      product.a = ZeroMaskedRows(t.a, p_.a_columns, t.mask, a_copy_, stream);
      product.b = ZeroMaskedRows(t.b, n, t.mask, b_copy_, stream);
    }
    multiplier_.Enqueue(product, stream);
    if (t.mask && !sums_rows) ZeroMaskedRows(t.c, n, t.mask, t.c, stream);
  }

 private:
  int64_t CopyBytes(int64_t columns) const {
    return p_.masked && p_.form == LN_AT_B ? p_.rows * columns * ElementBytes(p_.dtype) : 0;
  }

  void* ZeroMaskedRows(const void* from, int64_t columns, const uint8_t* mask, void* to,
                       void* stream) const {
    const int64_t row_words = columns * ElementBytes(p_.dtype) / 4, words = p_.rows * row_words;
    const Kernel<Args> kernel("zeroing masked rows", ZeroMaskedRowsKernel, kMaxThreads, 0);
    kernel.Launch(
        CeilDiv(words, kMaxThreads),
        {static_cast<const uint32_t*>(from), static_cast<uint32_t*>(to), mask, row_words, words},
        stream);
    return to;
  }

  const LnMatmulProblem p_;
  const Multiplier multiplier_;
  void *const a_copy_, *const b_copy_;
};

}  // namespace
}  // namespace ln::cuda

namespace ln::backend {

size_t MatmulWorkspace(const LnMatmulProblem& p) {
  return cuda::WorkspaceOf<cuda::MaskedProduct>(p);
}

void Matmul(const LnMatmulProblem& p, const LnMatmulTensors& t, const LnRuntime& runtime) {
  cuda::Arena arena(runtime.workspace);
  cuda::MaskedProduct(p, arena).Run(t, runtime.stream);
}

void PrepareMatmul(const LnRuntime& runtime) { cuda::PrepareCublas(runtime.stream); }

}  // namespace ln::backend
