// Products with 8-bit weights. ln_cells.h defines them, and the layout of the codes.
//
// That layout is the one which every instruction set reads, so there is nothing to pack or to keep.
#ifndef LN_CELLS_CPU_INT8_H_
#define LN_CELLS_CPU_INT8_H_

#include "cells/cpu/tile.h"

namespace ln::LN_TARGET {

struct Int8Weights {
  const void *codes = nullptr, *scales = nullptr;
  const void* feature_scales = nullptr;  // optional
};

// What multiplies the bytes, worst first. All give the same sums.
enum class ByteUnit {
  kPlain,  // 16-bit arithmetic
  kPairs,  // x86's multiply-add of two neighbours
  kDot,    // VNNI, or NEON's dot product
};
ByteUnit ChosenByteUnit();

// Columns `begin` to `end` of c = a b. `begin` is the first of a panel of tile.h.
struct Int8Product {
  RowList<const float> a;
  Int8Weights b;
  RowList<float> c;
  int64_t rows, depth, begin, end;
  bool descending;  // as in Matrix::Multiply

  void Multiply(ByteUnit unit) const;
};

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_INT8_H_
