// The matrix products. A general GEMM takes no mask, and would repack the weights at every step.
// Here they are packed once for a call, or not at all for a short one.
//
// However the work is shared out, each element of a result gets the same bits.
#ifndef LN_CELLS_CPU_MATRIX_H_
#define LN_CELLS_CPU_MATRIX_H_

#include "cells/cpu/int8.h"
#include "cells/cpu/tile.h"
#include "ops/cpu/scratch.h"

namespace ln::LN_TARGET {

// One of `count` equal shares of some work.
struct Part {
  int index = 0, count = 1;

  int64_t Begin(int64_t total) const { return total * index / count; }
  int64_t End(int64_t total) const { return total * (index + 1) / count; }
};

// A right factor.
template <class P>
class Matrix {
 public:
  // A [rows, columns] kernel of `dtype`, or with `transpose` its transpose. In all, it will meet
  // `uses` left factors of `height` rows. Where `int8` has codes, they replace the kernel.
  Matrix(int32_t dtype, const void* kernel, int64_t rows, int64_t columns, bool transpose,
         int64_t uses, int64_t height, const LnRuntime& context, Int8Weights int8 = {});

  int64_t panels() const { return CeilDiv(columns_, kPanel<P>); }

  // c = a times this matrix, in a share of the columns.
  //
  // Flip `descending` at every step: the panels used last are then used first, while still in
  // cache.
  void Multiply(RowList<const P> a, RowList<P> c, int64_t rows, Part part = {},
                bool descending = false) const;

 private:
  const int64_t depth_, columns_;
  const bool transposed_;
  const Int8Weights int8_;
  const bool pairs_;         // see pairs.h
  const int64_t words_;      // the depth, or the pairs in it
  const P* const unpacked_;  // or null
  const Scratch<P> packed_;
};

// Rows at a fixed distance, each with room for 16 more numbers.
template <class P>
struct Strided {
  const P* data;
  int64_t stride, columns;
};

// c [a.columns, b.columns] = aᵀ b over their `rows` rows, in a share of c. `dtype` is what the
// factors may be rounded to.
template <class P>
void MultiplyColumns(int32_t dtype, Strided<P> a, Strided<P> b, int64_t rows, P* c, Sum sum,
                     Part part);

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_MATRIX_H_
