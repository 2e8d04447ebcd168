#include "cells/cpu/matrix.h"

#include "cells/cpu/pack.h"
#include "cells/cpu/pairs.h"
#include "cells/cpu/unpacked.h"

namespace ln::LN_TARGET {
namespace {

// This many rows of the left factor, this deep, stay in the L2 cache while the panels go by.
constexpr int64_t kBlockRows = 96, kBand = 512;
constexpr int64_t kShallow = 32;

// Packing costs about as much as several uses of a few rows, and makes each a little faster. A
// single use packs small blocks as it goes.
bool WorthPacking(int32_t dtype, int64_t uses, int64_t height) {
  if (dtype != LN_FLOAT32 && dtype != LN_FLOAT64) return true;
  return uses > 1 ? uses * std::max<int64_t>(height, 4) > 64 : height > 256;
}

}  // namespace

template <class P>
Matrix<P>::Matrix(int32_t dtype, const void* kernel, int64_t rows, int64_t columns, bool transpose,
                  int64_t uses, int64_t height, const LnRuntime& context, Int8Weights int8)
    : depth_(transpose ? columns : rows),
      columns_(transpose ? rows : columns),
      transposed_(transpose),
      int8_(int8),
      pairs_(UsesPairs(dtype)),
      words_(pairs_ ? PairWords(depth_) : depth_),
      unpacked_(WorthPacking(dtype, uses, height) ? nullptr : static_cast<const P*>(kernel)),
      packed_(!unpacked_ && !int8.codes, panels() * PanelStride<P>(words_)) {
  if (unpacked_ || int8.codes) return;
  const auto pack = [&](int64_t begin, int64_t end, P* to) {
    WithDtype(dtype, [&](auto type) {
      using T = decltype(type);
      if constexpr (std::is_same_v<Wide<T>, P>) {
        const int64_t first = begin * kPanel<P>, stride = columns;
        const T* corner = static_cast<const T*>(kernel) + (transpose ? first * stride : first);
        Pack([&](int64_t i) { return corner + i * stride; }, depth_,
             std::min(end * kPanel<P>, columns_) - first, transpose, to);
      }
    });
  };
  const auto panel = [&](int64_t i) { return packed_[0] + i * PanelStride<P>(words_); };
  ParallelFor(context, panels(), 1.0 * depth_ * columns_, [&](int64_t begin, int64_t end) {
    if (!pairs_) return pack(begin, end, panel(begin));
    if constexpr (std::is_same_v<P, float>) {
      const Scratch<P> wide(1, PanelStride<P>(depth_));
      for (int64_t i = begin; i < end; ++i) {
        pack(i, i + 1, wide[0]);
        const int64_t width = std::min<int64_t>(kPanel<P>, columns_ - i * kPanel<P>);
        PairRows({wide[0], kPanel<P>, width}, depth_, panel(i), kPanel<P>);
      }
    }
  });
}

template <class P>
void Matrix<P>::Multiply(RowList<const P> a, RowList<P> c, int64_t rows, Part part,
                         bool descending) const {
  const int64_t begin = part.Begin(panels()) * kPanel<P>;
  const int64_t end = std::min(part.End(panels()) * kPanel<P>, columns_);
  if (rows == 0 || begin >= end) return;
  if (depth_ == 0) {
    for (int64_t row = 0; row < rows; ++row) Clear(c[row] + begin, end - begin);
    return;
  }
  if constexpr (std::is_same_v<P, float>) {
    if (int8_.codes) {
      return Int8Product{a, int8_, c, rows, depth_, begin, end, descending}.Multiply(
          ChosenByteUnit());
    }
  }
  if (unpacked_ && transposed_) {
    return MultiplyByRows(a, unpacked_ + begin * depth_, c.From(0, begin), rows, depth_,
                          end - begin);
  }
  if (unpacked_) {
    return MultiplyUnpacked(a, unpacked_ + begin, columns_, c.From(0, begin), rows, depth_,
                            end - begin);
  }
  const Panels<P> all{packed_[0], kPanel<P>, PanelStride<P>(words_)};
  const int64_t width = TileColumns<P>(rows), count = CeilDiv(end - begin, width);
  const auto for_each_panel = [&](auto body) LN_ALWAYS_INLINE {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t j = begin + (descending ? count - 1 - i : i) * width;
      body(j, std::min(width, end - j));
    }
  };
  ForEachShare(rows, kBlockRows, [&](int64_t top, int64_t block) {
    if constexpr (std::is_same_v<P, float>) {
      if (pairs_) {
        const PairedRows left(a.From(top, 0), block, depth_);
        return for_each_panel([&](int64_t j, int64_t columns) {
          left.Multiply(all.From(0, j), c.From(top, j), columns, Sum::kStart);
        });
      }
    }
    // With few rows, the panels are read once, and best in the order in which they lie.
    ForEachShare(depth_, block > 3 * kTileRows ? kBand : depth_, [&](int64_t k, int64_t depth) {
      for_each_panel([&](int64_t j, int64_t columns) LN_ALWAYS_INLINE {
        ForEachShare(block, kTileRows, [&](int64_t row, int64_t height) LN_ALWAYS_INLINE {
          const Sum sum = k ? Sum::kContinue : Sum::kStart;
          Tile<P>{a.From(top + row, k),
                  all.From(k, j),
                  c.From(top + row, j),
                  height,
                  depth,
                  columns,
                  sum}
              .Multiply();
        });
      });
    });
  });
}

template <class P>
void MultiplyColumns(int32_t dtype, Strided<P> a, Strided<P> b, int64_t rows, P* c, Sum sum,
                     Part part) {
  const bool pairs = UsesPairs(dtype);
  // A shallow product is mostly the writing of c, which is fastest along its rows.
  const int64_t most = !pairs && rows <= kShallow ? kTileRows : kBlockRows;
  // Each share is a run of pieces, which go along a block of c's rows and then to the next.
  const int64_t down = CeilDiv(a.columns, most), along = CeilDiv(b.columns, kPanel<P>);
  const int64_t first = part.Begin(down * along), last = part.End(down * along);
  const Scratch<P> packed(pairs ? 0 : most / kTileRows, rows * kTileRows + kLanes<P>);
  for (int64_t block = first / along; block * along < last; ++block) {
    const int64_t top = block * most, height = std::min(most, a.columns - top);
    P* starts[kBlockRows];
    for (int64_t i = 0; i < height; ++i) starts[i] = c + (top + i) * b.columns;
    const int64_t begin = std::max<int64_t>(first - block * along, 0) * kPanel<P>;
    const int64_t end = std::min((last - block * along) * kPanel<P>, b.columns);
    if constexpr (std::is_same_v<P, float>) {
      if (pairs) {
        const PairedRows left({a.data + top, a.stride, height}, rows);
        const Scratch<P> panel(PairWords(rows), kPanel<P>);
        for (int64_t j = begin; j < end; j += kPanel<P>) {
          const int64_t width = std::min<int64_t>(kPanel<P>, end - j);
          PairRows({b.data + j, b.stride, width}, rows, panel[0], panel.stride());
          left.Multiply({panel[0], panel.stride(), 0}, {starts, j}, width, sum);
        }
        continue;
      }
    }
    // Each tile's factors go side by side. In place, they would fill the L1 cache with mostly
    // unused lines. A copy may run past the end of a row of `a`, which has room for that.
    Tile<P> tiles[kBlockRows / kTileRows];
    const P* corners[kBlockRows / kTileRows];
    int count = 0;
    ForEachShare(height, kTileRows, [&](int64_t row, int64_t tall) {
      P* const to = packed[count];
      for (int64_t k = 0; k < rows; ++k) {
        std::memcpy(to + k * kTileRows, a.data + k * a.stride + top + row, kTileRows * sizeof(P));
      }
      corners[count] = to;
      tiles[count] = {{corners + count}, {}, {starts + row}, tall, rows, 0, sum, {}, kTileRows};
      ++count;
    });
    for (int64_t j = begin; j < end; j += kPanel<P>) {
      for (Tile<P>* tile = tiles; tile != tiles + count; ++tile) {
        tile->b = {b.data + j, b.stride, 0};
        tile->c.offset = j, tile->columns = std::min<int64_t>(kPanel<P>, end - j);
        tile->Multiply();
      }
    }
  }
}

template class Matrix<float>;
template class Matrix<double>;
template void MultiplyColumns(int32_t, Strided<float>, Strided<float>, int64_t, float*, Sum, Part);
template void MultiplyColumns(int32_t, Strided<double>, Strided<double>, int64_t, double*, Sum,
                              Part);

}  // namespace ln::LN_TARGET
