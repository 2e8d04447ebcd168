// The norms inside a cell.
//
// Each way is split in two, a pass that sums and what follows from the sums. A cell with several
// norms starts them all before it finishes any, so that their square roots and divisions overlap.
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
        ones_(enabled_ ? 0 : width, 1),
        gamma_(enabled_ ? static_cast<const P*>(gamma) : ones_.data()) {}

  // The normalised row without its offset, a vector at a time.
  struct View {
    const P* x;
    const P* source;  // x, or a standardised copy of an extreme row
    Standardizer<P> standardize;
    const P* gamma;

    template <class Lanes>
    LN_INLINE Vec<P> operator()(int64_t i, Lanes lanes) const {
      return standardize(lanes.Load(source + i)) * lanes.Load(gamma + i);
    }
  };

  // The sums of the values and their squares. value(i, lanes) must give zero past the end.
  template <class Value>
  LN_INLINE Sums<P, 2> Moments(Value value) const {
    return Reduce<P, 2>(width_, [&](int64_t i, auto lanes, auto& sums) LN_ALWAYS_INLINE {
      const Vec<P> x = value(i, lanes);
      sums[0] += x;
      sums[1] += x * x;
    });
  }

  LN_INLINE Sums<P, 2> MomentsOf(const P* x) const {
    return Moments([x](int64_t i, auto lanes) LN_ALWAYS_INLINE { return lanes.Load(x + i); });
  }

  // The view lasts until the next call.
  LN_INLINE View Measure(const P* x, const Sums<P, 2>& moments) const {
    if (!enabled_) return {x, x, kIdentity, gamma_};
    const P sum = SumLanes<P>(moments[0]), squares = SumLanes<P>(moments[1]);
    const Standardizer<P> standardize = MakeStandardizer(averages_, P{0}, sum, squares);
    // A product's mean is nearly always small, and the variance then loses under two bits.
    const bool centred = sum * sum * averages_.share <= P{0.7} * squares;
    if (centred && !IsExtreme(standardize.rstd)) return {x, x, standardize, gamma_};
    const Careful careful = MeasureCarefully(x);
    return {x, careful.source, careful.standardize, gamma_};
  }

  // The sums of g and g times the standardised row, where g = dy gamma.
  LN_INLINE Sums<P, 2> Slopes(const View row, const P* dy) const {
    return Reduce<P, 2>(width_, [&](int64_t i, auto lanes, auto& sums) LN_ALWAYS_INLINE {
      const Vec<P> g = lanes.Load(dy + i) * lanes.Load(row.gamma + i);
      sums[0] += g;
      sums[1] += g * lanes.Keep(row.standardize(lanes.Load(row.source + i)));
    });
  }

  // Adds to dgamma and dbeta, which are padded scratch. dx may be dy or x.
  template <bool kBeta = true>
  LN_INLINE void Backward(const View row, const Sums<P, 2>& slopes, const P* dy, P* dx, P* dgamma,
                          P* dbeta) const {
    if (row.source != row.x || !enabled_) {
      return BackwardRarely(row.x, dy, dx, dgamma, kBeta ? dbeta : nullptr);
    }
    const Backpropagator<P> backpropagate{row.standardize, SumLanes<P>(slopes[0]) * averages_.share,
                                          SumLanes<P>(slopes[1]) * averages_.share};
    ForEachVector<P>(width_, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
      const Vec<P> upstream = lanes.Load(dy + i), scale = lanes.Load(row.gamma + i);
      const Vec<P> unit = lanes.Keep(row.standardize(lanes.Load(row.x + i)));
      kPadded.Store(dgamma + i, kPadded.Load(dgamma + i) + upstream * unit);
      if (kBeta) kPadded.Store(dbeta + i, kPadded.Load(dbeta + i) + upstream);
      lanes.Store(dx + i, backpropagate(upstream * scale, unit));
    });
  }

 private:
  static constexpr Standardizer<P> kIdentity{0, 1, 0};

  struct Careful {
    const P* source;
    Standardizer<P> standardize;
  };

  __attribute__((noinline)) Careful MeasureCarefully(const P* x) const {
    const Standardizer<P> standardize = MeasureRow(x, width_, averages_);
    if (!IsExtreme(standardize.rstd)) return {x, standardize};
    copy_.resize(width_);
    ExtremeRow<P>(x, width_, 1, averages_)
        .Forward(Parameter<P>::OrOnes(nullptr), Parameter<P>::OrZeros(nullptr), copy_.data());
    return {copy_.data(), kIdentity};
  }

  __attribute__((noinline)) void BackwardRarely(const P* x, const P* dy, P* dx, P* dgamma,
                                                P* dbeta) const {
    if (enabled_) {
      return ExtremeRow<P>(x, width_, 1, averages_)
          .Backward(dy, Parameter<P>::OrOnes(gamma_), dx, dgamma, dbeta);
    }
    if (dbeta) Add(dbeta, dy, width_, dbeta);
    Convert(dy, width_, dx);
  }

  const int64_t width_;
  const bool enabled_;
  const Averages<P> averages_;
  std::vector<P> ones_;
  const P* const gamma_;
  mutable std::vector<P> copy_;
};

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_CELL_NORM_H_
