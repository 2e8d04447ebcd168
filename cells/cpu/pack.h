// Copies a factor into the layout that a tile reads, widening it on the way. `row(i)` gives the
// start of the source's row i.
#ifndef LN_CELLS_CPU_PACK_H_
#define LN_CELLS_CPU_PACK_H_

#include "cells/cpu/tile.h"

namespace ln::LN_TARGET {

// Interleaves the lanes of a and b, from lane `First` of each.
template <class P, int First, int... I>
LN_INLINE Vec<P> Zip(Vec<P> a, Vec<P> b, std::integer_sequence<int, I...>) {
  return Shuffle<P, (First + I / 2 + I % 2 * kLanes<P>)...>(a, b);
}

template <class P>
LN_INLINE void TransposeSquare(Vec<P> (&v)[kLanes<P>]) {
  constexpr int kHalf = kLanes<P> / 2;
  constexpr auto kIndices = std::make_integer_sequence<int, kLanes<P>>();
  LN_UNROLL
  for (int round = 0; round < __builtin_ctz(kLanes<P>); ++round) {
    Vec<P> zipped[kLanes<P>];
    LN_UNROLL
    for (int i = 0; i < kHalf; ++i) {
      zipped[2 * i] = Zip<P, 0>(v[i], v[i + kHalf], kIndices);
      zipped[2 * i + 1] = Zip<P, kHalf>(v[i], v[i + kHalf], kIndices);
    }
    LN_UNROLL
    for (int i = 0; i < kLanes<P>; ++i) v[i] = zipped[i];
  }
}

// to[j][i] = row(i)[j]. Each row of `to` is filled with zeros up to a whole vector.
template <class P, class Row>
void Transpose(const Row& row, int64_t rows, int64_t columns, P* to, int64_t to_stride) {
  constexpr int kSide = kLanes<P>;
  for (int64_t first = 0; first < rows; first += kSide) {
    // Rows past the end repeat the last, and are then zeroed.
    const FirstLanes real{static_cast<int>(std::min<int64_t>(kSide, rows - first))};
    decltype(row(0)) from[kSide];
    for (int i = 0; i < kSide; ++i) from[i] = row(first + std::min(i, real.count - 1));
    ForEachVector<P>(columns, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      Vec<P> square[kSide];
      LN_UNROLL
      for (int i = 0; i < kSide; ++i) square[i] = lanes.Load(from[i] + j);
      TransposeSquare<P>(square);
      LN_UNROLL
      for (int i = 0; i < kSide; ++i) {
        if (j + i < columns) kPadded.Store(to + (j + i) * to_stride + first, real.Keep(square[i]));
      }
    });
  }
}

// Room for a factor of this depth, as panels. The extra line keeps them out of one another's
// cache sets.
template <class P>
constexpr int64_t PanelStride(int64_t depth) {
  return depth * kPanel<P> + 16;
}

// Packs a [depth, columns] matrix, or with `transpose` a [columns, depth] one.
template <class P, class Row>
Panels<P> Pack(const Row& row, int64_t depth, int64_t columns, bool transpose, P* to) {
  const int64_t stride = PanelStride<P>(depth);
  if (transpose) {
    for (int64_t j = 0; j < columns; j += kPanel<P>) {
      Transpose([&](int64_t i) { return row(j + i); }, std::min<int64_t>(kPanel<P>, columns - j),
                depth, to + j / kPanel<P> * stride, kPanel<P>);
    }
    return {to, kPanel<P>, stride};
  }
  for (int64_t k = 0; k < depth; ++k) {
    // A few lines of each row are too short for the hardware to prefetch.
    const auto *from = row(k), *ahead = row(std::min(k + 4, depth - 1));
    ForEachVector<P>(columns, [&](uint64_t j, auto lanes) LN_ALWAYS_INLINE {
      Prefetch(ahead + j, 0);
      kPadded.Store(to + j / kPanel<P> * stride + k * kPanel<P> + j % kPanel<P>,
                    lanes.Load(from + j));
    });
  }
  return {to, kPanel<P>, stride};
}

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_PACK_H_
