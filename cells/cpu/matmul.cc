// The products around the time loop, over the unmasked rows alone.
//
// A thread packs a block of the right factor that fits its L2 cache, and takes rows of the left
// one through it. No two threads share an element of the result, so their number changes no bit.
#include <vector>

#include "cells/cpu/pack.h"
#include "cells/cpu/target.h"
#include "ops/cpu/scratch.h"

namespace ln::LN_TARGET {
namespace {

constexpr int64_t kBlockBytes = 256 << 10;

// Reading the right factor costs as much as multiplying a few rows by it.
template <class P>
double Cycles(int64_t rows, int64_t depth, int64_t columns) {
  return WorthSharing((rows + 4.0) * depth * columns / kLanes<P>);
}

// The result as rectangles, enough of them to keep every worker busy to the end.
template <class P>
class Pieces {
 public:
  // `band` is the depth that is packed at a time.
  Pieces(int64_t rows, int64_t depth, int64_t columns, int64_t band, const LnRuntime& context)
      : context_(context),
        rows_(rows),
        columns_(columns),
        cycles_(Cycles<P>(rows, depth, columns)),
        panels_(CeilDiv(columns, kPanel<P>)) {
    const int workers = Workers(context, cycles_);
    across_ = CeilDiv(panels_, std::max<int64_t>(kBlockBytes / sizeof(P) / band / kPanel<P>, 1));
    // A shorter piece packs the right factor more often, and a narrower one reads the left one
    // more often, so the longer side is cut.
    while (Busy(workers) < 0.9) {
      const bool can_shorten = rows / down_ >= 4 * kTileRows;
      if (across_ < panels_ && (columns / across_ > rows / down_ || !can_shorten)) {
        ++across_;
      } else if (can_shorten) {
        ++down_;
      } else {
        break;
      }
    }
  }

  int64_t most_panels() const { return CeilDiv(panels_, across_); }

  // Calls work = start() in each thread, and then work(first row, rows, first column, columns).
  template <class Start>
  void Share(const Start& start) const {
    ParallelFor(context_, down_ * across_, cycles_, [&](int64_t begin, int64_t end) {
      const auto work = start();
      for (int64_t i = begin; i < end; ++i) {
        const int64_t y = i / across_, x = i % across_;
        const int64_t row = rows_ * y / down_, column = panels_ * x / across_ * kPanel<P>;
        work(row, rows_ * (y + 1) / down_ - row, column,
             std::min(panels_ * (x + 1) / across_ * kPanel<P>, columns_) - column);
      }
    });
  }

 private:
  // The share of their time in which this many workers would have a piece.
  double Busy(int workers) const {
    const int64_t pieces = down_ * across_, rounds = CeilDiv(pieces, workers);
    return rounds >= 4 ? 1.0 : 1.0 * down_ * panels_ / (rounds * workers * most_panels());
  }

  const LnRuntime& context_;
  const int64_t rows_, columns_;
  const double cycles_;
  const int64_t panels_;
  int64_t down_ = 1, across_;
};

// Each tile fetches what fetch() gives it.
template <class P, class Fetch>
void MultiplyBlock(RowList<const P> a, const Panels<P>& b, RowList<P> c, int64_t rows,
                   int64_t depth, int64_t columns, Sum sum, const Fetch& fetch) {
  ForEachTileOfRows(rows, [&](int64_t row, int64_t height) {
    const int64_t width = TileColumns<P>(height);
    for (int64_t j = 0; j < columns; j += width) {
      const int64_t count = std::min(width, columns - j);
      Tile<P>{a.From(row, 0), b.From(0, j), c.From(row, j), height, depth, count, sum, fetch()}
          .Multiply();
    }
  });
}

template <class P>
std::vector<P*> LiveRows(P* data, int64_t rows, int64_t length, const uint8_t* mask) {
  std::vector<P*> live;
  live.reserve(rows);
  for (int64_t row = 0; row < rows; ++row) {
    if (!mask || mask[row]) live.push_back(data + row * length);
  }
  return live;
}

template <class P>
void ZeroMaskedRows(P* data, int64_t rows, int64_t length, const uint8_t* mask,
                    const LnRuntime& context) {
  ParallelFor(context, rows, 0.2 * rows * length, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      if (!mask[row]) Clear(data + row * length, length);
    }
  });
}

// a b, or a bᵀ.
template <class P>
void MultiplyRows(const LnMatmulProblem& p, const P* a, const P* b, const uint8_t* mask, P* c,
                  const LnRuntime& context) {
  const int64_t depth = p.a_columns, columns = p.c_columns;
  if (depth == 0) return Clear(c, p.rows * columns);
  if (mask) ZeroMaskedRows(c, p.rows, columns, mask, context);
  const auto a_rows = LiveRows(a, p.rows, depth, mask);
  const auto c_rows = LiveRows(c, p.rows, columns, mask);
  const RowList<const P> left{a_rows.data()};
  const RowList<P> result{c_rows.data()};
  const int64_t live = a_rows.size();
  if (live == 0) return;
  const bool transpose = p.form == LN_A_BT;
  if (!transpose && live <= 4 * kTileRows) {
    const int64_t panels = CeilDiv(columns, kPanel<P>);
    const double cycles = Cycles<P>(live, depth, columns);
    const int64_t parts = std::min<int64_t>(Workers(context, cycles), panels);
    return ParallelFor(context, parts, cycles, [&](int64_t begin, int64_t end) {
      const int64_t first = panels * begin / parts * kPanel<P>;
      MultiplyUnpacked(left, b + first, columns, result.From(0, first), live, depth,
                       std::min(panels * end / parts * kPanel<P>, columns) - first);
    });
  }
  const int64_t band = CeilDiv(depth, CeilDiv(depth, 512));
  const Pieces<P> pieces(live, depth, columns, band, context);
  pieces.Share([&] {
    return [&, block = Scratch<P>(pieces.most_panels(), PanelStride<P>(band))](
               int64_t row, int64_t rows, int64_t column, int64_t width) {
      for (int64_t k = 0; k < depth; k += band) {
        const int64_t length = std::min(band, depth - k);
        const auto source = [&](int64_t i) {
          return transpose ? b + (column + i) * depth + k : b + (k + i) * columns + column;
        };
        MultiplyBlock(left.From(row, k), Pack(source, length, width, transpose, block[0]),
                      result.From(row, column), rows, length, width,
                      k ? Sum::kContinue : Sum::kStart, [] { return Upcoming<P>{}; });
      }
    };
  });
}

// aᵀ b.
template <class P>
void SumOverRows(const LnMatmulProblem& p, const P* a, const P* b, const uint8_t* mask, P* c,
                 const LnRuntime& context) {
  // Fixed, because it decides how the sums are rounded.
  constexpr int64_t kBand = 256;
  // The columns of `a` that are turned into rows at a time: whole tiles and whole lines.
  constexpr int64_t kStrip = 48;
  const auto a_rows = LiveRows(a, p.rows, p.a_columns, mask);
  const auto b_rows = LiveRows(b, p.rows, p.c_columns, mask);
  const int64_t depth = a_rows.size();
  if (depth == 0) return Clear(c, p.a_columns * p.c_columns);
  const auto c_rows = LiveRows(c, p.a_columns, p.c_columns, nullptr);
  const int64_t band = std::min(kBand, depth);
  const Pieces<P> pieces(p.a_columns, depth, p.c_columns, band, context);
  pieces.Share([&] {
    return [&, block = Scratch<P>(pieces.most_panels(), PanelStride<P>(band)),
            strip = Scratch<P>(kStrip, band + 16)](int64_t row, int64_t rows, int64_t column,
                                                   int64_t width) {
      const auto strip_rows = LiveRows<const P>(strip[0], kStrip, strip.stride(), nullptr);
      for (int64_t k = 0; k < depth; k += band) {
        const int64_t length = std::min(band, depth - k);
        const Panels<P> right =
            Pack([&](int64_t i) { return b_rows[k + i] + column; }, length, width, false, block[0]);
        // Both factors are read in short pieces of many rows, which the hardware cannot foresee.
        const bool more = k + 2 * band <= depth;
        for (int64_t first = row, end = row + rows; first < end; first += kStrip) {
          const int64_t height = std::min(kStrip, end - first);
          Upcoming<P> next_a, next_b;
          if (first + kStrip < end) {
            next_a = {{&a_rows[k], first + kStrip}, std::min(kStrip, end - first - kStrip)};
          } else if (more) {
            next_a = {{&a_rows[k + band], row}, std::min(kStrip, rows)};
          }
          if (more && first == row + std::max<int64_t>(rows / kStrip - 1, 0) * kStrip) {
            next_b = {{&b_rows[k + band], column}, width};
          }
          Transpose([&](int64_t i) { return a_rows[k + i] + first; }, length, height, strip[0],
                    strip.stride());
          MultiplyBlock<P>({strip_rows.data()}, right, {c_rows.data() + first, column}, height,
                           length, width, k ? Sum::kAdd : Sum::kStart,
                           [&] { return (next_a.columns > 0 ? next_a : next_b).Take(1); });
        }
      }
    };
  });
}

template <class P>
void Run(const LnMatmulProblem& p, const LnMatmulTensors& t, const LnRuntime& context) {
  (p.form == LN_AT_B ? SumOverRows<P> : MultiplyRows<P>)(p, static_cast<const P*>(t.a),
                                                         static_cast<const P*>(t.b), t.mask,
                                                         static_cast<P*>(t.c), context);
}

}  // namespace

void Matmul(const LnMatmulProblem& p, const LnMatmulTensors& t, const LnRuntime& context) {
  if (p.c_columns == 0 || (p.form == LN_AT_B ? p.a_columns : p.rows) == 0) return;
  (p.dtype == LN_FLOAT64 ? Run<double> : Run<float>)(p, t, context);
}

}  // namespace ln::LN_TARGET
