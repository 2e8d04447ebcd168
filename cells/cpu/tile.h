// The register tile that every matrix product here is made of.
//
// Each element of the result is one chain of multiply-adds in the order of depth. So its bits do
// not depend on how rows, columns or depth are cut up, or on whether `b` was packed.
#ifndef LN_CELLS_CPU_TILE_H_
#define LN_CELLS_CPU_TILE_H_

#include "ops/cpu/loops.h"

namespace ln::LN_TARGET {

// With six rows, a panel's sums fill three quarters of the registers.
constexpr int kTileRows = 6, kPanelVectors = kRegisters / 8;
template <class P>
constexpr int kPanel = kPanelVectors * kLanes<P>;

// One or two rows need four vectors of sums to hide the latency of the FMA.
template <class P>
constexpr int64_t TileColumns(int64_t rows) {
  return rows <= 2 ? 4 * kLanes<P> : kPanel<P>;
}

// The cycles to tell the thread pool of. A product of some tens of microseconds is one of several
// small ops in a call, and the threads that it woke would spin while the others run.
constexpr double WorthSharing(double cycles) { return cycles < 200e3 ? 0 : cycles; }

// Rows anywhere in memory, so that masked ones cost nothing. Each starts at starts[i] + offset.
template <class P>
struct RowList {
  P* const* starts;
  int64_t offset = 0;

  RowList From(int64_t row, int64_t column) const { return {starts + row, offset + column}; }
  LN_INLINE P* operator[](int64_t row) const { return starts[row] + offset; }
};

// The right factor. It is read in whole vectors.
template <class P>
struct Panels {
  const P* data;
  int64_t row_stride, panel_stride;

  // `column` is the first of a panel.
  Panels From(int64_t row, int64_t column) const {
    return {data + row * row_stride + column / kPanel<P> * panel_stride, row_stride, panel_stride};
  }
};

enum class Sum {
  kStart,     // c = a b
  kContinue,  // the chains go on from c
  kAdd,       // c += a b, which keeps the rounding of a very deep product small
};

// The start of each of a tile's `depth` rows of memory that will be needed later. The tile fetches
// them between its multiplications: a core drops prefetches that come in a burst.
template <class P>
struct Upcoming {
  RowList<const P> rows = {};
  int64_t columns = 0;

  // Splits off at most `lines` cache lines of each row.
  Upcoming Take(int64_t lines) {
    const Upcoming taken{rows, std::min<int64_t>(columns, lines * 64 / sizeof(P))};
    *this = {rows.From(0, taken.columns), columns - taken.columns};
    return taken;
  }
};

template <class P>
struct Tile {
  RowList<const P> a;
  Panels<P> b;
  RowList<P> c;
  int64_t rows, depth, columns;  // at most kTileRows and TileColumns(rows)
  Sum sum;
  Upcoming<P> upcoming = {};
  // If not 0, the left factor is transposed: its element (r, k) is a[0][k * a_stride + r].
  int64_t a_stride = 0;
  bool pairs = false;  // whether both factors hold the pairs of pairs.h, which `depth` then counts

  void Multiply() const;
};

// body(first, count) for nearly equal runs of at most `most`: 16 by 6 is 6, 5, 5 and not 6, 6, 4.
template <class Body>
LN_INLINE void ForEachShare(int64_t total, int64_t most, Body body) {
  if (total <= most) return total ? body(int64_t{0}, total) : void();
  const int64_t runs = CeilDiv(total, most), length = total / runs, longer = total % runs;
  for (int64_t i = 0; i < runs; ++i) body(i * length + std::min(i, longer), length + (i < longer));
}

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_TILE_H_
