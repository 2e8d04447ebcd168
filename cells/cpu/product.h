// The recurrent product. A general GEMM would repack the weights and synchronise its threads at
// every step; here they are packed once, and each thread multiplies its own batch rows.
#ifndef LN_CELLS_CPU_PRODUCT_H_
#define LN_CELLS_CPU_PRODUCT_H_

#include "ops/cpu/scratch.h"

namespace ln::LN_TARGET {

template <class P>
class PackedMatrix {
 public:
  // Columns in a panel: with six rows, the sums fill three quarters of the registers.
  static constexpr int kPanelVectors = kRegisters / 8, kPanel = kPanelVectors * kLanes<P>;

  // Packs a [depth, columns] matrix of `dtype`, or with `transpose` a [columns, depth] one.
  PackedMatrix(int32_t dtype, const void* matrix, int64_t depth, int64_t columns, bool transpose,
               const LnRuntime& context);

  // The length that a row of `c` must have room for.
  int64_t padded_columns() const { return panels_ * kPanel; }

  // c = a times this matrix, for `rows` rows. A row's result does not depend on the other rows.
  //
  // Flip `descending` at every step: the panels used last are then used first, while still in
  // cache.
  void Multiply(const Scratch<P>& a, int64_t rows, const Scratch<P>& c, bool descending) const;

 private:
  const int64_t depth_, panels_;
  const Scratch<P> packed_;  // [panels, depth, kPanel]
};

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_PRODUCT_H_
