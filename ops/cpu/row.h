// The inner loops of layer norm over one contiguous row, and the formulas between them.
//
// Sums are taken about a rough mean, from the start of the row. The pass that sums the squared
// deviations also sums the deviations, and that remainder is taken off as well. This is nearly one
// pass, yet accurate on 1e4 + noise, where even a correctly rounded float32 mean is too coarse.
// The formulas take V as a scalar, or as a vector holding one row per lane.
#ifndef LN_OPS_CPU_ROW_H_
#define LN_OPS_CPU_ROW_H_

#include "ops/cpu/output.h"

namespace ln::LN_TARGET {

// Maps x to (x - mean - remainder) rstd.
template <class V>
struct Standardizer {
  V mean, rstd, shift;  // shift is -remainder rstd

  template <class X>
  LN_INLINE X operator()(X x) const {
    return (x - mean) * rstd + shift;
  }
};

// `share` is 1 / width, and `centring` is that too, or 0 for RMS norm.
template <class P>
struct Averages {
  P share, centring, epsilon;
  double exact_epsilon;

  Averages(int64_t width, bool rms, double epsilon)
      : share(1.0 / width), centring(rms ? 0 : share), epsilon(epsilon), exact_epsilon(epsilon) {}
};

// From the sums of d and d², where d = x - mean.
template <class P, class V>
LN_INLINE Standardizer<V> MakeStandardizer(const Averages<P>& a, V mean, V sum, V squares) {
  const V remainder = sum * a.centring;
  const V variance = squares * a.share - remainder * remainder;
  const V padded = (variance < 0 ? V{} : variance) + a.epsilon;  // This way round keeps a NaN.
  V rstd;
  if constexpr (std::is_floating_point_v<V>) {
    rstd = 1 / std::sqrt(padded);
  } else {
    rstd = 1 / Sqrt<P>(padded);
  }
  return {mean, rstd, -remainder * rstd};
}

// Maps g = dy gamma, and the standardised x, to dx.
template <class V>
struct Backpropagator {
  Standardizer<V> standardize;
  V mean_g, mean_g_unit;

  template <class X>
  LN_INLINE X operator()(X g, X unit) const {
    return (g - mean_g - unit * mean_g_unit) * standardize.rstd;
  }
};

// From the sums of d, g and g d.
template <class P, class V>
LN_INLINE Backpropagator<V> MakeBackpropagator(const Averages<P>& a, V mean, V rstd, V sum_d,
                                               V sum_g, V sum_gd) {
  const V remainder = sum_d * a.centring, mean_g = sum_g * a.centring;
  return {{mean, rstd, -remainder * rstd}, mean_g, (sum_gd * a.share - remainder * mean_g) * rstd};
}

// gamma or beta. A missing one reads one constant vector over and over, which spares a branch.
template <class P>
class Parameter {
 public:
  static Parameter OrOnes(const void* given) { return {given, kOnes}; }
  static Parameter OrZeros(const void* given) { return {given, kZeros}; }

  LN_INLINE const P* operator+(int64_t i) const { return data_ + (i & mask_); }
  LN_INLINE Parameter From(int64_t i) const { return {mask_ ? data_ + i : nullptr, data_}; }

 private:
  static constexpr P kOnes[16] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1}, kZeros[16] = {};

  Parameter(const void* given, const P* fallback)
      : data_(given ? static_cast<const P*>(given) : fallback), mask_(given ? -1 : 0) {}

  const P* data_;
  int64_t mask_;
};

// How many leading elements give the rough mean. The mean of any k of n values lies within
// sqrt(n / k) deviations of the true one, so the variance loses at most four bits to cancellation.
LN_INLINE int64_t SampleSize(int64_t n) { return n <= 16 ? 1 : Padded(CeilDiv(n, 16)); }

// The sum of x - pivot. With the row's first element as the pivot, a constant row's mean is exact.
template <class T, class P>
LN_INLINE Vec<P> SumAbout(const T* x, int64_t n, P pivot) {
  return Reduce<P, 1>(n, [&](int64_t i, auto lanes, auto& sums) LN_ALWAYS_INLINE {
    sums[0] += lanes.Keep(lanes.Load(x + i) - pivot);
  })[0];
}

// The sums of d and d².
template <class T, class P>
LN_INLINE Sums<P, 2> SumDeviations(const T* x, int64_t n, P mean) {
  return Reduce<P, 2>(n, [&](int64_t i, auto lanes, auto& sums) LN_ALWAYS_INLINE {
    const Vec<P> d = lanes.Keep(lanes.Load(x + i) - mean);
    sums[0] += d;
    sums[1] += d * d;
  });
}

template <class T, class P>
LN_INLINE P RoughMean(const T* x, int64_t n, const Averages<P>& a) {
  if (!a.centring) return 0;
  const P pivot = LoadOne(x);
  const int64_t sample = SampleSize(n);
  return sample == 1 ? pivot : pivot + SumLanes<P>(SumAbout(x, sample, pivot)) * (P{1} / sample);
}

template <class T, class P>
Standardizer<P> MeasureRow(const T* x, int64_t n, const Averages<P>& a) {
  const P mean = RoughMean(x, n, a);
  const Sums<P, 2> sums = SumDeviations(x, n, mean);
  return MakeStandardizer(a, mean, SumLanes<P>(sums[0]), SumLanes<P>(sums[1]));
}

// The writing passes fetch the input that lies `ahead` bytes on. Only the first pass over a row
// reads memory, so without this the memory bus would idle through the others.
template <class T, class P>
LN_INLINE void WriteNormalized(const T* x, int64_t n, Standardizer<P> standardize,
                               Parameter<P> gamma, Parameter<P> beta, Output<T> y, int64_t ahead) {
  const auto fetch = [&](int64_t i) LN_ALWAYS_INLINE {
    Prefetch(x + i, ahead);
    y.Fetch(i);
  };
  ForEachLine<T>(n, fetch, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
    const Vec<P> unit = standardize(lanes.Load(x + i));
    y.Store(lanes, i, unit * lanes.Load(gamma + i) + lanes.Load(beta + i));
  });
}

// The sums of d, g and g d.
template <class T, class P>
LN_INLINE Sums<P, 3> SumGradients(const T* dy, const T* x, int64_t n, P mean, Parameter<P> gamma) {
  return Reduce<P, 3>(n, [&](int64_t i, auto lanes, auto& sums) LN_ALWAYS_INLINE {
    const Vec<P> d = lanes.Keep(lanes.Load(x + i) - mean);
    const Vec<P> g = lanes.Load(dy + i) * lanes.Load(gamma + i);
    sums[0] += d;
    sums[1] += g;
    sums[2] += g * d;
  });
}

// Writes dx, and adds this row's share to dgamma and dbeta, which are padded scratch.
template <class T, class P>
LN_INLINE void WriteGradients(const T* dy, const T* x, int64_t n, Backpropagator<P> backpropagate,
                              Parameter<P> gamma, Output<T> dx, P* dgamma, P* dbeta,
                              int64_t ahead) {
  const auto fetch = [&](int64_t i) LN_ALWAYS_INLINE {
    Prefetch(x + i, ahead);
    Prefetch(dy + i, ahead);
    dx.Fetch(i);
  };
  ForEachLine<T>(n, fetch, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
    const Vec<P> upstream = lanes.Load(dy + i), scale = lanes.Load(gamma + i);
    const Vec<P> unit = backpropagate.standardize(lanes.Load(x + i));
    kPadded.Store(dgamma + i, kPadded.Load(dgamma + i) + upstream * unit);
    kPadded.Store(dbeta + i, kPadded.Load(dbeta + i) + upstream);
    dx.Store(lanes, i, backpropagate(upstream * scale, unit));
  });
}

}  // namespace ln::LN_TARGET

#endif  // LN_OPS_CPU_ROW_H_
