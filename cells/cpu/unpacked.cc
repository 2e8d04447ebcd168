#include "cells/cpu/unpacked.h"

#include "cells/cpu/pack.h"
#include "ops/cpu/scratch.h"

namespace ln::LN_TARGET {
namespace {

// One row, by kBand rows of b at a time. It is too little work for a tile, but rounds as one does.
template <class P, int kBand>
LN_INLINE void AddBand(const P* a, const P* b, int64_t b_stride, P* c, int64_t columns) {
  Vec<P> factors[kBand];
  LN_UNROLL
  for (int k = 0; k < kBand; ++k) factors[k] = Splat(a[k]);
  ForEachVector<P>(columns, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
    Vec<P> sum = lanes.Load(c + j);
    LN_UNROLL
    for (int k = 0; k < kBand; ++k) sum += factors[k] * lanes.Load(b + k * b_stride + j);
    lanes.Store(c + j, sum);
  });
}

template <class P>
void MultiplyRow(const P* a, const P* b, int64_t b_stride, P* c, int64_t depth, int64_t columns) {
  Clear(c, columns);
  int64_t k = 0;
  for (; k + 4 <= depth; k += 4) AddBand<P, 4>(a + k, b + k * b_stride, b_stride, c, columns);
  for (; k < depth; ++k) AddBand<P, 1>(a + k, b + k * b_stride, b_stride, c, columns);
}

// One tile of rows. b is read a band of rows at a time, from left to right, while the next band is
// fetched. Rows a power of two apart share a cache set, so the band is no taller than a set.
template <class P>
void MultiplyInPlace(RowList<const P> a, const P* b, int64_t b_stride, RowList<P> c, int64_t rows,
                     int64_t depth, int64_t columns) {
  constexpr int64_t kBand = 8;
  const int64_t width = TileColumns<P>(rows), whole = columns & -kLanes<P>;
  for (int64_t k = 0; k < depth; k += kBand) {
    const int64_t length = std::min(kBand, depth - k);
    const P *top = b + k * b_stride, *next[kBand];
    for (int64_t i = 0; i < length; ++i)
      next[i] = b + std::min(k + kBand + i, depth - 1) * b_stride;
    const auto multiply = [&](const Panels<P>& panels, int64_t column, int64_t count) {
      const Upcoming<P> upcoming{{next, column}, count};
      const Sum sum = k ? Sum::kContinue : Sum::kStart;
      Tile<P>{a.From(0, k), panels, c.From(0, column), rows, length, count, sum, upcoming}
          .Multiply();
    };
    for (int64_t j = 0; j < whole; j += width) {
      multiply({top + j, b_stride, kPanel<P>}, j, std::min(width, whole - j));
    }
    if (whole == columns) continue;
    P tails[kBand * kLanes<P>];
    const FirstLanes tail{static_cast<int>(columns - whole)};
    for (int64_t i = 0; i < length; ++i) {
      kPadded.Store(tails + i * kLanes<P>, tail.Load(top + i * b_stride + whole));
    }
    multiply({tails, kLanes<P>, 0}, whole, tail.count);
  }
}

// Several tiles of rows, which share small blocks of b that are packed as they are needed.
template <class P>
void MultiplyByBlocks(RowList<const P> a, const P* b, int64_t b_stride, RowList<P> c, int64_t rows,
                      int64_t depth, int64_t columns) {
  constexpr int64_t kBand = 48, kWidth = 4096 / sizeof(P);
  const Scratch<P> block(CeilDiv(std::min(kWidth, columns), kPanel<P>), PanelStride<P>(kBand));
  for (int64_t first = 0; first < columns; first += kWidth) {
    const int64_t width = std::min(kWidth, columns - first);
    for (int64_t k = 0; k < depth; k += kBand) {
      const int64_t length = std::min(kBand, depth - k);
      const auto source = [&](int64_t i) { return b + (k + i) * b_stride + first; };
      const Panels<P> panels = Pack(source, length, width, false, block[0]);
      const Sum sum = k ? Sum::kContinue : Sum::kStart;
      ForEachShare(rows, kTileRows, [&](int64_t row, int64_t height) {
        for (int64_t j = 0; j < width; j += kPanel<P>) {
          const int64_t count = std::min<int64_t>(kPanel<P>, width - j);
          Tile<P>{
              a.From(row, k), panels.From(0, j), c.From(row, first + j), height, length, count, sum}
              .Multiply();
        }
      });
    }
  }
}

// Each result is a dot product along two rows, whose lanes are summed at the end.
template <class P, int Rows>
void MultiplyDots(RowList<const P> a, const P* b, RowList<P> c, int64_t depth, int64_t columns) {
  constexpr int kWidth = 4;
  const P* right[kWidth];
  for (int j = 0; j < kWidth; ++j) right[j] = b + std::min<int64_t>(j, columns - 1) * depth;
  constexpr int kCount = CeilDiv(Rows * kWidth, kLanes<P>) * kLanes<P>;
  Sums<P, kCount> sums;
  sums.Reset();
  ForEachVector<P>(depth, [&](int64_t k, auto lanes) LN_ALWAYS_INLINE {
    Vec<P> weights[kWidth];
    LN_UNROLL
    for (int j = 0; j < kWidth; ++j) weights[j] = lanes.Load(right[j] + k);
    LN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vec<P> value = lanes.Load(a[r] + k);
      LN_UNROLL
      for (int j = 0; j < kWidth; ++j) sums[r * kWidth + j] += value * weights[j];
    }
  });
  P totals[kCount];
  LN_UNROLL
  for (int i = 0; i < kCount; i += kLanes<P>) kPadded.Store(totals + i, SumEach<P>(sums.v + i));
  for (int r = 0; r < Rows; ++r) {
    std::copy_n(totals + r * kWidth, std::min<int64_t>(kWidth, columns), c[r]);
  }
}

}  // namespace

template <class P>
void MultiplyByRows(RowList<const P> a, const P* b, RowList<P> c, int64_t rows, int64_t depth,
                    int64_t columns) {
  constexpr decltype(&MultiplyDots<P, 1>) kOfHeight[] = {MultiplyDots<P, 1>, MultiplyDots<P, 2>,
                                                         MultiplyDots<P, 3>, MultiplyDots<P, 4>};
  ForEachShare(rows, 32, [&](int64_t top, int64_t block) {
    for (int64_t j = 0; j < columns; j += 4) {
      ForEachShare(block, kRegisters / 8, [&](int64_t row, int64_t height) {
        kOfHeight[height - 1](a.From(top + row, 0), b + j * depth, c.From(top + row, j), depth,
                              columns - j);
      });
    }
  });
}

template <class P>
void MultiplyUnpacked(RowList<const P> a, const P* b, int64_t b_stride, RowList<P> c, int64_t rows,
                      int64_t depth, int64_t columns) {
  if (rows == 1) return MultiplyRow(a[0], b, b_stride, c[0], depth, columns);
  const auto multiply = rows <= kTileRows ? MultiplyInPlace<P> : MultiplyByBlocks<P>;
  multiply(a, b, b_stride, c, rows, depth, columns);
}

#define LN_INSTANTIATE(P)                                                                  \
  template void MultiplyUnpacked(RowList<const P>, const P*, int64_t, RowList<P>, int64_t, \
                                 int64_t, int64_t);                                        \
  template void MultiplyByRows(RowList<const P>, const P*, RowList<P>, int64_t, int64_t, int64_t)
LN_INSTANTIATE(float);
LN_INSTANTIATE(double);

}  // namespace ln::LN_TARGET
