// Products on the processor's bfloat16 dot instruction, which sums in float32.
//
// Two neighbours in depth share 32 bits, the earlier in the low half. A tile then moves them about
// as one float, and only its multiply-add differs.
#ifndef LN_CELLS_CPU_PAIRS_H_
#define LN_CELLS_CPU_PAIRS_H_

#include "ops/cpu/loops.h"

#ifdef LN_TARGET_AVX512
#include <cpuid.h>
#endif

namespace ln::LN_TARGET {

// With LN_EMULATE_PAIRS, plain arithmetic stands in for the instruction.
#if defined(LN_TARGET_AVX512) || defined(LN_EMULATE_PAIRS)
constexpr bool kMayHavePairs = true;
#else
constexpr bool kMayHavePairs = false;
#endif

inline bool HasPairs() {
#if defined(LN_TARGET_AVX512) && !defined(LN_EMULATE_PAIRS)
  static const bool has = [] {
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a >> 5 & 1);  // AVX512_BF16
  }();
  return has;
#else
  return kMayHavePairs;
#endif
}

// Adds each lane's two products to its sum.
LN_INLINE Vec<float> AddPairProducts(Vec<float> sum, Words a, Vec<float> b) {
#if defined(LN_TARGET_AVX512) && !defined(LN_EMULATE_PAIRS)
  // The intrinsic would need a compiler flag that lets the instruction appear anywhere.
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
#else
  const auto product = [](Words x, Words y) {
    return BitCast<Vec<float>>(x) * BitCast<Vec<float>>(y);
  };
  const Words pairs = BitCast<Words>(b);
  return sum + product(a & 0xffff0000, pairs & 0xffff0000) + product(a << 16, pairs << 16);
#endif
}

// Rounds padded scratch to pairs, in place. An odd one out is paired with zero.
inline void PairNeighbours(float* values, int64_t n) {
  ForEachVector<float>(n, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
    kPadded.Store(reinterpret_cast<BFloat16*>(values) + i, lanes.Load(values + i));
  });
}

// Joins each two rows of `width` values, which bfloat16 holds exactly, into a row of pairs.
inline void PairRows(const float* from, int64_t rows, int64_t stride, int64_t width, float* to) {
  for (int64_t k = 0; k < rows; k += 2) {
    for (int64_t j = 0; j < width; j += kLanes<float>) {
      Words pairs = BitCast<Words>(kPadded.Load(from + k * stride + j)) >> 16;
      if (k + 1 < rows) pairs |= BitCast<Words>(kPadded.Load(from + (k + 1) * stride + j));
      kPadded.Store(to + k / 2 * stride + j, BitCast<Vec<float>>(pairs));
    }
  }
}

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_PAIRS_H_
