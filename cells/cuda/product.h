// Matrix products, by the cuBLAS that is found at run time.
#ifndef LN_CELLS_CUDA_PRODUCT_H_
#define LN_CELLS_CUDA_PRODUCT_H_

#include "ops/cuda/launch.h"

namespace ln::cuda {

// c [m, n] = a [m, k] b [k, n], all dense and row-major. A transposed factor is stored the other
// way.
struct Product {
  int32_t dtype;
  bool allow_tf32, transpose_a, transpose_b;
  int64_t m, n, k;
  const void *a, *b;
  void* c;
};

class Multiplier {
 public:
  explicit Multiplier(Arena& arena);

  // Loads cuBLAS and creates the current device's handle.
  static void Prepare();

  void Enqueue(const Product& product, void* stream) const;

 private:
  void* cublas_workspace_;
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_PRODUCT_H_
