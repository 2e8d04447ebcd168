// A norm inside a cell, over a group of rows.
//
// A pass over each row leaves its sums in a vector. One horizontal sum, one root and one division
// then serve the whole group, with a row in each lane. No row's bits depend on the others.
#ifndef LN_CELLS_CPU_GROUP_NORM_H_
#define LN_CELLS_CPU_GROUP_NORM_H_

#include <vector>

#include "ops/cpu/extreme_row.h"

namespace ln::LN_TARGET {

// With no gamma, the norm is turned off, and passes its input through.
template <class P>
class GroupNorm {
  using V = Vec<P>;

 public:
  GroupNorm(int64_t width, double epsilon, const void* gamma)
      : width_(width),
        enabled_(gamma),
        averages_(width, false, epsilon),
        ones_(enabled_ ? 0 : width, 1),
        gamma_(enabled_ ? static_cast<const P*>(gamma) : ones_.data()) {}

  // One row, a vector at a time.
  struct View {
    const P *source, *gamma;
    P scale, shift;

    template <class Lanes>
    LN_INLINE V Unit(int64_t i, Lanes lanes) const {
      return lanes.Load(source + i) * scale + shift;
    }
    // The norm's result, without its beta.
    template <class Lanes>
    LN_INLINE V operator()(int64_t i, Lanes lanes) const {
      return Unit(i, lanes) * lanes.Load(gamma + i);
    }
    // Takes that result's gradient, which must be zero past the row's end. Adds to dgamma, which is
    // padded scratch, and to the row's `slopes`, and leaves in `dx` what Propagate needs.
    template <class Lanes>
    LN_INLINE void Absorb(int64_t i, Lanes lanes, V dy, P* dx, P* dgamma,
                          Sums<P, 2>& slopes) const {
      const V unit = Unit(i, lanes), g = dy * lanes.Load(gamma + i);
      kPadded.Store(dgamma + i, kPadded.Load(dgamma + i) + dy * unit);
      lanes.Store(dx + i, g);
      slopes[0] += g;
      slopes[1] += g * unit;
    }
  };

  LN_INLINE View operator[](int row) const {
    return {sources_[row], gamma_, scale_[row], shift_[row]};
  }

  // Starts on the row `x`, whose vectors value(i, lanes) gives, with zeros past the end.
  template <class Value>
  LN_INLINE void Sum(int row, const P* x, Value value) {
    sources_[row] = x;
    Note(row, Reduce<P, 2>(width_, [&](int64_t i, auto lanes, auto& sums) LN_ALWAYS_INLINE {
           const V v = value(i, lanes);
           sums[0] += v;
           sums[1] += v * v;
         }));
  }

  // Once Sum has seen each row, this makes their views. They last until the next call.
  LN_INLINE void Measure(int count) {
    if (!enabled_) return;
    const V sum = SumEach<P>(sums_[0]), squares = SumEach<P>(sums_[1]);
    const Standardizer<V> found = MakeStandardizer(averages_, V{}, sum, squares);
    rstd_ = scale_ = found.rstd, shift_ = found.shift, extreme_ = 0;
    // The mean is nearly always small, and the variance then loses under two bits.
    const auto centred = sum * sum * averages_.share <= P{0.7} * squares;
    const auto doubtful = ~(centred & (rstd_ < kOrdinaryRstd<P>)&(rstd_ > 1 / kOrdinaryRstd<P>));
    if (!AnyLane(FirstLanes{count}.Keep(doubtful))) return;
    for (int row = 0; row < count; ++row) {
      if (doubtful[row]) MeasureCarefully(row);
    }
  }

  // Going back, takes the slopes that View::Absorb gathered.
  LN_INLINE void Note(int row, const Sums<P, 2>& sums) {
    sums_[0][row] = sums[0], sums_[1][row] = sums[1];
  }

  // Once each row's slopes are noted, finishes the gradient that Absorb began in dx(row).
  template <class Gradient>
  LN_INLINE void Propagate(int count, Gradient dx) const {
    if (!enabled_) return;
    const V means = SumEach<P>(sums_[0]) * averages_.share;
    const V slopes = SumEach<P>(sums_[1]) * averages_.share;
    for (int row = 0; row < count; ++row) {
      P* const g = dx(row);
      if (extreme_ >> row & 1) {
        ExtremeRow<P>(originals_[row], width_, 1, averages_)
            .Backward(g, Parameter<P>::OrOnes(nullptr), g, nullptr, nullptr);
        continue;
      }
      const View view = (*this)[row];
      const P mean = means[row], slope = slopes[row], rstd = rstd_[row];
      ForEachVector<P>(width_, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
        lanes.Store(g + i, (lanes.Load(g + i) - mean - view.Unit(i, lanes) * slope) * rstd);
      });
    }
  }

 private:
  // Replaces the row by a standardised copy.
  __attribute__((noinline)) void MeasureCarefully(int row) {
    copies_.resize(kLanes<P> * width_);
    const P* const x = originals_[row] = sources_[row];
    P* const copy = copies_.data() + row * width_;
    const Standardizer<P> standardize = MeasureRow(x, width_, averages_);
    if (IsExtreme(standardize.rstd)) {
      extreme_ |= 1 << row;
      ExtremeRow<P>(x, width_, 1, averages_)
          .Forward(Parameter<P>::OrOnes(nullptr), Parameter<P>::OrZeros(nullptr), copy);
    } else {
      ForEachVector<P>(width_, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
        lanes.Store(copy + i, standardize(lanes.Load(x + i)));
      });
    }
    sources_[row] = copy, scale_[row] = 1, shift_[row] = 0, rstd_[row] = standardize.rstd;
  }

  V sums_[2][kLanes<P>] = {};
  V scale_ = Splat<P>(1), shift_ = {}, rstd_ = {};
  const P *sources_[kLanes<P>], *originals_[kLanes<P>];
  unsigned extreme_ = 0;  // a bit for each row
  const int64_t width_;
  const bool enabled_;
  const Averages<P> averages_;
  std::vector<P> ones_, copies_;
  const P* const gamma_;
};

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_GROUP_NORM_H_
