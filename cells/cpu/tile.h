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

  void Multiply() const;
  // For factors in the pairs of pairs.h, which `depth` then counts, and whole vectors of columns.
  void MultiplyPairs() const;
};

// body(first, count) for tiles of nearly equal height: 16 rows run as 6, 5, 5 and not as 6, 6, 4.
template <class Body>
LN_INLINE void ForEachTileOfRows(int64_t rows, Body body) {
  const int64_t tiles = CeilDiv(rows, kTileRows);
  if (tiles == 0) return;
  const int64_t height = rows / tiles, taller = rows % tiles;
  for (int64_t i = 0; i < tiles; ++i) body(i * height + std::min(i, taller), height + (i < taller));
}

// c = a b, for `columns` columns of a row-major `b` where it lies. With few rows, that is faster
// than packing all of it first.
template <class P>
void MultiplyUnpacked(RowList<const P> a, const P* b, int64_t b_stride, RowList<P> c, int64_t rows,
                      int64_t depth, int64_t columns);

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_TILE_H_
