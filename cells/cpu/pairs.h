// Products on the processor's bfloat16 instructions, which sum in float32: AMX's tiles, or else
// AVX-512's dot product.
//
// Two neighbours in depth share 32 bits, the earlier in the low half, and are moved about as one
// float. With LN_EMULATE_PAIRS, plain arithmetic stands in for the instructions.
#ifndef LN_CELLS_CPU_PAIRS_H_
#define LN_CELLS_CPU_PAIRS_H_

#include "cells/cpu/amx.h"
#include "cells/cpu/matrix.h"

namespace ln::LN_TARGET {

#if defined(LN_TARGET_AVX512) || defined(LN_EMULATE_PAIRS)
constexpr bool kMayHavePairs = true;
#else
constexpr bool kMayHavePairs = false;
#endif

#ifdef LN_WITHOUT_AMX
constexpr bool kMayHaveAmx = false;
#else
// A panel must hold whole tiles of AMX.
constexpr bool kMayHaveAmx = kMayHavePairs && kPanel<float> % Tiles::kSide == 0;
#endif

enum class PairUnit { kNone, kDot, kAmx };
PairUnit ChosenPairUnit();

inline bool UsesPairs(int32_t dtype) {
  return kMayHavePairs && dtype == LN_BFLOAT16 && ChosenPairUnit() != PairUnit::kNone;
}

// The pairs in a depth. AMX takes 16 at a time, so zeros fill up the last 16.
inline int64_t PairWords(int64_t depth) {
  return ChosenPairUnit() == PairUnit::kAmx ? Padded(CeilDiv(depth, 2)) : CeilDiv(depth, 2);
}

// Adds each lane's two products to its sum.
LN_INLINE Vec<float> AddPairProducts(Vec<float> sum, Words a, Vec<float> b) {
#if defined(LN_TARGET_AVX512) && !defined(LN_EMULATE_PAIRS)
  // The intrinsic would need a compiler flag that lets the instruction appear anywhere.
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
#else
  const auto product = [](Words x, Words y) {
    return BitCast<Vec<float> >(x) * BitCast<Vec<float> >(y);
  };
  const Words pairs = BitCast<Words>(b);
  return sum + product(a & 0xffff0000, pairs & 0xffff0000) + product(a << 16, pairs << 16);
#endif
}

// Rounds each two of `rows` rows into one row of pairs, and writes PairWords(rows) rows.
void PairRows(Strided<float> from, int64_t rows, float* to, int64_t to_stride);

// A left factor, rounded to pairs.
class PairedRows {
 public:
  PairedRows(RowList<const float> a, int64_t rows, int64_t depth);
  // The transpose of `depth` rows.
  PairedRows(Strided<float> a, int64_t depth);

  // By `columns` columns of pairs, which are at most TileColumns(rows).
  void Multiply(const Panels<float>& b, RowList<float> c, int64_t columns, Sum sum) const;

 private:
  const int64_t rows_, words_;
  const Scratch<float> data_;
};

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_PAIRS_H_
