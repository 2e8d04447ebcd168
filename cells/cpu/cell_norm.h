// The norms inside a cell.
#ifndef LN_CELLS_CPU_CELL_NORM_H_
#define LN_CELLS_CPU_CELL_NORM_H_

#include <vector>

#include "ops/cpu/extreme_row.h"

namespace ln::LN_TARGET {

// A norm that is turned off passes its input through.
template <class P>
class CellNorm {
 public:
  CellNorm(int64_t width, double epsilon, const void* gamma)
      : width_(width),
        enabled_(gamma),
        averages_(width, false, epsilon),
        gamma_(Parameter<P>::OrOnes(gamma)) {}

  // The normalised row without its offset, a vector at a time.
  struct View {
    const P* x;
    const P* source;  // x, or a standardised copy of an extreme row
    Standardizer<P> standardize;
    Parameter<P> gamma;

    template <class Lanes>
    LN_INLINE Vec<P> operator()(int64_t i, Lanes lanes) const {
      return standardize(lanes.Load(source + i)) * lanes.Load(gamma + i);
    }
  };

  // The view lasts until the next call.
  View Measure(const P* x) const {
    if (!enabled_) return {x, x, kIdentity, gamma_};
    const Standardizer<P> standardize = MeasureRow(x, width_, averages_);
    if (IsExtreme(standardize.rstd)) return {x, StandardizeExtreme(x), kIdentity, gamma_};
    return {x, x, standardize, gamma_};
  }

  void Backward(const View& row, const P* dy, P* dx, P* dgamma, P* dbeta) const {
    if (row.source != row.x) return BackwardExtreme(row.x, dy, dx, dgamma, dbeta);
    if (enabled_) {
      const Standardizer<P>& s = row.standardize;
      const Sums<P, 3> sums = SumGradients(dy, row.x, width_, s.mean, gamma_);
      const auto backpropagate = MakeBackpropagator(averages_, s.mean, s.rstd, SumLanes<P>(sums[0]),
                                                    SumLanes<P>(sums[1]), SumLanes<P>(sums[2]));
      WriteGradients(dy, row.x, width_, backpropagate, gamma_, Output(dx), dgamma, dbeta, 0);
      return;
    }
    ForEachVector<P>(width_, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
      lanes.Store(dbeta + i, lanes.Load(dbeta + i) + lanes.Load(dy + i));
      lanes.Store(dx + i, lanes.Load(dy + i));
    });
  }

 private:
  static constexpr Standardizer<P> kIdentity{0, 1, 0};

  LN_RARE const P* StandardizeExtreme(const P* x) const {
    copy_.resize(width_);
    ExtremeRow<P>(x, width_, 1, averages_)
        .Forward(Parameter<P>::OrOnes(nullptr), Parameter<P>::OrZeros(nullptr), copy_.data());
    return copy_.data();
  }

  LN_RARE void BackwardExtreme(const P* x, const P* dy, P* dx, P* dgamma, P* dbeta) const {
    ExtremeRow<P>(x, width_, 1, averages_).Backward(dy, gamma_, dx, dgamma, dbeta);
  }

  const int64_t width_;
  const bool enabled_;
  const Averages<P> averages_;
  const Parameter<P> gamma_;
  mutable std::vector<P> copy_;
};

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_CELL_NORM_H_
