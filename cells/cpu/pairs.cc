#include "cells/cpu/pairs.h"

#include "cells/cpu/pack.h"

namespace ln::LN_TARGET {
namespace {

// Up to two tiles by two. Tiles 0 to 3 are the sums, 4 and 5 are of a, and 6 and 7 of b.
template <bool kTall, bool kWide>
void MultiplyTiles(Tiles& tiles, const float* a, int64_t a_stride, const float* b,
                   const float* b_next, int64_t b_stride, int64_t words, float (&c)[32][32]) {
  tiles.Zero<0>(), tiles.Zero<1>(), tiles.Zero<2>(), tiles.Zero<3>();
  for (int64_t k = 0; k < words; k += 16) {
    tiles.Load<4>(a + k, a_stride), tiles.Load<6>(b + k * b_stride, b_stride);
    tiles.Multiply<0, 4, 6>();
    if (kWide) tiles.Load<7>(b_next + k * b_stride, b_stride), tiles.Multiply<1, 4, 7>();
    if (kTall) tiles.Load<5>(a + 16 * a_stride + k, a_stride), tiles.Multiply<2, 5, 6>();
    if (kTall && kWide) tiles.Multiply<3, 5, 7>();
  }
  tiles.Store<0>(&c[0][0], 32);
  if (kWide) tiles.Store<1>(&c[0][16], 32);
  if (kTall) tiles.Store<2>(&c[16][0], 32);
  if (kTall && kWide) tiles.Store<3>(&c[16][16], 32);
}

// Rows and columns past the ends hold anything, and their sums are dropped.
[[maybe_unused]] void MultiplyOnAmx(const Scratch<float>& a, const Panels<float>& b,
                                    RowList<float> c, int64_t rows, int64_t words, int64_t columns,
                                    Sum sum) {
  Tiles tiles;
  alignas(64) float sums[32][32];
  const auto column = [&](int64_t j) { return b.From(0, j).data + j % kPanel<float>; };
  for (int64_t j = 0; j < columns; j += 32) {
    for (int64_t i = 0; i < rows; i += 32) {
      const int64_t height = std::min<int64_t>(32, rows - i),
                    width = std::min<int64_t>(32, columns - j);
      const auto multiply =
          height > 16 ? (width > 16 ? MultiplyTiles<true, true> : MultiplyTiles<true, false>)
                      : (width > 16 ? MultiplyTiles<false, true> : MultiplyTiles<false, false>);
      multiply(tiles, a[i], a.stride(), column(j), column(j + 16 * (width > 16)), b.row_stride,
               words, sums);
      for (int64_t r = 0; r < height; ++r) {
        float* const to = c[i + r] + j;
        sum == Sum::kStart ? Convert(sums[r], width, to) : Add(to, sums[r], width, to);
      }
    }
  }
}

// Rounds to bfloat16, with `low` in the even places.
LN_INLINE Vec<float> Paired(Vec<float> low, Vec<float> high) {
  using F = Format<BFloat16>;
  return BitCast<Vec<float>>(F::InHighHalves(low) >> 16 | (F::InHighHalves(high) & 0xffff0000));
}

}  // namespace

void PairRows(Strided<float> from, int64_t rows, float* to, int64_t to_stride) {
  for (int64_t k = 0, words = PairWords(rows); k < words; ++k) {
    const auto load = [&](int64_t row, int64_t j, auto lanes) LN_ALWAYS_INLINE {
      return row < rows ? lanes.Load(from.data + row * from.stride + j) : Vec<float>{};
    };
    ForEachVector<float>(from.columns, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      kPadded.Store(to + k * to_stride + j,
                    Paired(load(2 * k, j, lanes), load(2 * k + 1, j, lanes)));
    });
  }
}

// The extra line keeps rows of a power-of-two length out of one another's cache sets.
PairedRows::PairedRows(RowList<const float> a, int64_t rows, int64_t depth)
    : rows_(rows), words_(PairWords(depth)), data_(Padded(rows), words_ + 16) {
  for (int64_t row = 0; row < rows; ++row) {
    const float* const from = a[row];
    if (words_ > CeilDiv(depth, 2)) Clear(data_[row] + words_ - 16, 16);
    ForEachVector<float>(depth, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
      kPadded.Store(reinterpret_cast<BFloat16*>(data_[row]) + i, lanes.Load(from + i));
    });
  }
}

PairedRows::PairedRows(Strided<float> a, int64_t depth)
    : rows_(a.columns), words_(PairWords(depth)), data_(Padded(rows_), words_ + 16) {
  const Scratch<float> paired(words_, rows_);
  PairRows(a, depth, paired[0], paired.stride());
  Transpose([&](int64_t k) { return paired[k]; }, words_, rows_, data_[0], data_.stride());
}

void PairedRows::Multiply(const Panels<float>& b, RowList<float> c, int64_t columns,
                          Sum sum) const {
#ifdef LN_EMULATE_PAIRS
  // For the tests of the first-use check: units from this one up lose the last column.
  static const char* const broken = std::getenv("LN_EMULATE_FAULT");
  if (broken && static_cast<int>(ChosenPairUnit()) >= std::atoi(broken)) --columns;
#endif
  if constexpr (kMayHaveAmx) {
    if (ChosenPairUnit() == PairUnit::kAmx) {
      return MultiplyOnAmx(data_, b, c, rows_, words_, columns, sum);
    }
  }
  ForEachShare(rows_, kTileRows, [&](int64_t row, int64_t height) {
    const float* starts[kTileRows];
    for (int i = 0; i < height; ++i) starts[i] = data_[row + i];
    Tile<float>{{starts}, b, c.From(row, 0), height, words_, columns, sum, {}, 0, true}.Multiply();
  });
}

}  // namespace ln::LN_TARGET
