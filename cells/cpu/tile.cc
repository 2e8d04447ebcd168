#include "cells/cpu/tile.h"

#include <array>

#include "cells/cpu/pairs.h"

namespace ln::LN_TARGET {
namespace {

enum Left { kRows, kColumns, kPairs };

template <class P, Left kLeft, int Rows, int Vectors>
void MultiplyInRegisters(const Tile<P>& t) {
  constexpr int kStep = kLanes<P>;
  Vec<P> sums[Rows][Vectors];
  const P* a[Rows];
  LN_UNROLL
  for (int r = 0; r < Rows; ++r) {
    a[r] = t.a[kLeft == kColumns ? 0 : r];
    LN_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      sums[r][v] = t.sum == Sum::kContinue ? kPadded.Load(t.c[r] + v * kStep) : Vec<P>{};
      __builtin_prefetch(t.c[r] + v * kStep, 1);
    }
  }
  const P* b = t.b.data;
  const int64_t depth = t.depth, row_stride = t.b.row_stride, panel_stride = t.b.panel_stride;
  const int64_t a_stride = t.a_stride;
  const auto step = [&](int64_t k) LN_ALWAYS_INLINE {
    Vec<P> weights[Vectors];
    LN_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      weights[v] = kPadded.Load(b + v / kPanelVectors * panel_stride + v % kPanelVectors * kStep);
    }
    LN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      if constexpr (kLeft == kPairs) {
        uint32_t pair;
        std::memcpy(&pair, a[r] + k, sizeof pair);
        LN_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          sums[r][v] = AddPairProducts(sums[r][v], Splat(pair), weights[v]);
        }
      } else {
        const Vec<P> value = Splat(kLeft == kColumns ? a[0][r] : a[r][k]);
        LN_UNROLL
        for (int v = 0; v < Vectors; ++v) sums[r][v] += value * weights[v];
      }
    }
    b += row_stride;
    if (kLeft == kColumns) a[0] += a_stride;
  };
  if (const Upcoming<P> upcoming = t.upcoming; kLeft == kRows && upcoming.columns) {
    for (int64_t k = 0; k < depth; ++k) {
      const P *line = upcoming.rows[k], *end = line + upcoming.columns;
      for (; line < end; line += 64 / sizeof(P)) __builtin_prefetch(line, 0, /*as far as L2*/ 2);
      step(k);
    }
  } else {
#if defined(__clang__) && defined(__aarch64__)
#pragma nounroll  // Unrolled, clang runs out of registers for the sums.
#else
#pragma GCC unroll 2
#endif
    for (int64_t k = 0; k < depth; ++k) {
      if (kLeft != kColumns) Prefetch(b, 1024);
      step(k);
    }
  }
  const bool add = t.sum == Sum::kAdd;
  LN_UNROLL
  for (int r = 0; r < Rows; ++r) {
    P* const c = t.c[r];
    LN_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      kPadded.Store(c + v * kStep, add ? sums[r][v] + kPadded.Load(c + v * kStep) : sums[r][v]);
    }
  }
}

template <class P>
using Multiplier = void (*)(const Tile<P>&);

template <class P, Left kLeft, int Rows, int Vectors>
constexpr Multiplier<P> Choose() {
  if constexpr (Vectors * kLanes<P> <= TileColumns<P>(Rows)) {
    return MultiplyInRegisters<P, kLeft, Rows, Vectors>;
  } else {
    return nullptr;
  }
}

template <class P, Left kLeft, int... I>
constexpr std::array<Multiplier<P>, sizeof...(I)> Table(std::integer_sequence<int, I...>) {
  return {Choose<P, kLeft, I / 4 + 1, I % 4 + 1>()...};
}

template <class P, Left kLeft>
constexpr auto kMultipliers = Table<P, kLeft>(std::make_integer_sequence<int, 4 * kTileRows>());

// Where the columns end inside a vector, c goes through a padded copy.
template <class P>
void MultiplyRagged(Tile<P> tile) {
  P padded[kTileRows][4 * kLanes<P>] = {};
  P* starts[kTileRows];
  const RowList<P> c = tile.c;
  const int64_t columns = tile.columns;
  for (int64_t r = 0; r < tile.rows; ++r) {
    starts[r] = padded[r];
    if (tile.sum != Sum::kStart) Convert(c[r], columns, padded[r]);
  }
  tile.c = {starts};
  tile.columns = CeilDiv(columns, kLanes<P>) * kLanes<P>;
  tile.Multiply();
  for (int64_t r = 0; r < tile.rows; ++r) Convert(padded[r], columns, c[r]);
}

}  // namespace

template <class P>
void Tile<P>::Multiply() const {
  if (columns % kLanes<P>) return MultiplyRagged(*this);
  const int64_t shape = 4 * (rows - 1) + columns / kLanes<P> - 1;
  if constexpr (kMayHavePairs && std::is_same_v<P, float>) {
    if (pairs) return kMultipliers<P, kPairs>[shape](*this);
  }
  (a_stride ? kMultipliers<P, kColumns> : kMultipliers<P, kRows>)[shape](*this);
}

template struct Tile<float>;
template struct Tile<double>;

}  // namespace ln::LN_TARGET
