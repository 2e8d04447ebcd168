// A matrix product: the caller's, or cuBLAS found at run time.
#ifndef LN_CELLS_CUDA_PRODUCT_H_
#define LN_CELLS_CUDA_PRODUCT_H_

#include "ops/cuda/launch.h"

namespace ln::cuda {

class Multiplier {
 public:
  explicit Multiplier(Arena& arena);

  // Loads cuBLAS and creates the current device's handle, unless the caller has its own product.
  static void Prepare(const LnRuntime& context);

  void Enqueue(const LnRuntime& context, const LnProduct& product) const;

  // With `transpose_a`, which a caller's product does not know, `a` is [k, m].
  void EnqueueOnCublas(const LnProduct& product, bool transpose_a) const;

 private:
  void* cublas_workspace_;
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_PRODUCT_H_
