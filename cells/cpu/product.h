// A product inside the time loop. A general GEMM would repack the weights at every step; here they
// are packed once for a call, or not at all for a short one.
#ifndef LN_CELLS_CPU_PRODUCT_H_
#define LN_CELLS_CPU_PRODUCT_H_

#include "cells/cpu/tile.h"
#include "cells/kinds.h"
#include "ops/cpu/scratch.h"

namespace ln::LN_TARGET {

template <class P>
class RecurrentMatrix {
 public:
  // A [rows, columns] kernel of the problem's dtype, or with `transpose` its transpose.
  RecurrentMatrix(const LnCellProblem& p, const void* kernel, int64_t rows, int64_t columns,
                  bool transpose, const LnRuntime& context);

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }
  int64_t panels() const { return CeilDiv(columns_, kPanel<P>); }

  bool pairs() const { return pairs_; }
  double bytes() const { return 1.0 * sizeof(P) * words_ * columns_; }

  // With pairs(), each row of the left factor, in padded scratch, needs this before a Multiply.
  void Prepare(P* row) const;

  // c = a times this matrix, in one of `parts` equal shares of the columns. A row of c must
  // have room for whole vectors.
  //
  // Flip `descending` at every step: the panels used last are then used first, while still in
  // cache.
  void Multiply(RowList<const P> a, RowList<P> c, int64_t rows, int part, int parts,
                bool descending) const;

 private:
  const int64_t depth_, columns_;
  const bool pairs_;         // see pairs.h
  const int64_t words_;      // the depth, or the pairs in it
  const P* const unpacked_;  // or null
  const Scratch<P> packed_;
};

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_PRODUCT_H_
