#include "cells/cpu/product.h"

#include "cells/cpu/pack.h"
#include "cells/cpu/pairs.h"

namespace ln::LN_TARGET {
namespace {

// Packing costs about as much as several steps of a few rows, and makes each a little faster.
bool WorthPacking(const LnCellProblem& p) { return p.steps * std::max<int64_t>(p.batch, 4) > 64; }

}  // namespace

template <class P>
RecurrentMatrix<P>::RecurrentMatrix(const LnCellProblem& p, const void* kernel, int64_t rows,
                                    int64_t columns, bool transpose, const LnRuntime& context)
    : depth_(transpose ? columns : rows),
      columns_(transpose ? rows : columns),
      pairs_(p.dtype == LN_BFLOAT16 && HasPairs()),
      words_(pairs_ ? CeilDiv(depth_, 2) : depth_),
      unpacked_(transpose || WorthPacking(p) || (p.dtype != LN_FLOAT32 && p.dtype != LN_FLOAT64)
                    ? nullptr
                    : static_cast<const P*>(kernel)),
      packed_(!unpacked_, panels() * PanelStride<P>(words_)) {
  if (unpacked_) return;
  const auto pack = [&](int64_t begin, int64_t end, P* to) {
    WithDtype(p.dtype, [&](auto type) {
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
        PairRows(wide[0], depth_, kPanel<P>, width, panel(i));
      }
    }
  });
}

template <class P>
void RecurrentMatrix<P>::Prepare([[maybe_unused]] P* row) const {
  if constexpr (std::is_same_v<P, float>) PairNeighbours(row, depth_);
}

template <class P>
void RecurrentMatrix<P>::Multiply(RowList<const P> a, RowList<P> c, int64_t rows, int part,
                                  int parts, bool descending) const {
  const int64_t begin = panels() * part / parts * kPanel<P>;
  const int64_t end = std::min(panels() * (part + 1) / parts * kPanel<P>, columns_);
  if (rows == 0 || begin >= end) return;
  if (unpacked_) {
    return MultiplyUnpacked(a, unpacked_ + begin, columns_, c.From(0, begin), rows, depth_,
                            end - begin);
  }
  const Panels<P> all{packed_[0], kPanel<P>, PanelStride<P>(words_)};
  const int64_t width = TileColumns<P>(rows), count = CeilDiv(end - begin, width);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t j = begin + (descending ? count - 1 - i : i) * width;
    const int64_t columns = std::min(width, CeilDiv(end - j, kLanes<P>) * kLanes<P>);
    ForEachTileOfRows(rows, [&](int64_t row, int64_t height) {
      const Tile<P> tile{a.From(row, 0), all.From(0, j), c.From(row, j), height,
                         words_,         columns,        Sum::kStart};
      pairs_ ? tile.MultiplyPairs() : tile.Multiply();
    });
  }
}

template class RecurrentMatrix<float>;
template class RecurrentMatrix<double>;

}  // namespace ln::LN_TARGET
