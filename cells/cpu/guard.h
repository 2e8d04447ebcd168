// The bound that `max_gradient_growth` puts on each row's state gradient.
#ifndef LN_CELLS_CPU_GUARD_H_
#define LN_CELLS_CPU_GUARD_H_

#include <vector>

#include "cells/kinds.h"
#include "ops/cpu/loops.h"

namespace ln::LN_TARGET {

template <class P>
class GradientGuard {
 public:
  GradientGuard(const LnCellProblem& p, int64_t rows)
      : growth_(p.max_gradient_growth),
        h_width_(OutputWidth(p)),
        c_width_(KindOf(p).states > 1 ? p.units : 0),
        largest_(growth_ ? rows : 0) {}

  // Notes a gradient that enters the row from outside. `dc` may be null.
  LN_INLINE void Admit(int64_t row, const P* dh, const P* dc) {
    if (growth_) largest_[row] = std::max(largest_[row], Norm(dh, dc));
  }

  LN_INLINE void Limit(int64_t row, P* dh, P* dc) const {
    if (!growth_) return;
    const double norm = Norm(dh, dc), bound = growth_ * largest_[row];
    if (!(norm > bound && std::isfinite(norm))) return;
    Scale(dh, h_width_, bound / norm);
    Scale(dc, c_width_, bound / norm);
  }

 private:
  // Its square, and the reciprocal of that, are the edges of where P sums squares accurately.
  static constexpr P kEdge = sizeof(P) == 4 ? 0x1p40 : 0x1p360;

  LN_INLINE P Squares(const P* dh, const P* dc, P scale) const {
    const auto sum = [&](const P* values, int64_t n) LN_ALWAYS_INLINE {
      return Reduce<P, 1>(n, [&](int64_t i, auto lanes, auto& sums) LN_ALWAYS_INLINE {
        const Vec<P> value = lanes.Load(values + i) * scale;
        sums[0] += value * value;
      })[0];
    };
    return SumLanes<P>(c_width_ && dc ? sum(dh, h_width_) + sum(dc, c_width_) : sum(dh, h_width_));
  }

  // The bound is a ratio, so it must hold at any scale of the loss.
  double Norm(const P* dh, const P* dc) const {
    constexpr P kFar = kEdge * kEdge;
    const P squares = Squares(dh, dc, 1);
    if (squares >= 1 / kFar && squares <= kFar) return std::sqrt(squares);
    const P scale = squares < 1 ? kFar : 1 / kFar;
    return double{std::sqrt(Squares(dh, dc, scale))} / scale;
  }

  static void Scale(P* values, int64_t n, P factor) {
    ForEachVector<P>(n, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
      lanes.Store(values + i, lanes.Load(values + i) * factor);
    });
  }

  const double growth_;
  const int64_t h_width_, c_width_;
  std::vector<double> largest_;
};

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_GUARD_H_
