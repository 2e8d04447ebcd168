// The norms inside a cell.
#ifndef LN_CELLS_CUDA_ROW_NORM_CUH_
#define LN_CELLS_CUDA_ROW_NORM_CUH_

#include "cells/cuda/share.cuh"

namespace ln::cuda {

// A sum of squares between 1 / kFar and kFar is accurate in P. Outside, scaling the values by one
// of those two powers of two brings it back.
template <class P>
constexpr P kFar = static_cast<P>(sizeof(P) == 4 ? 0x1p80 : 0x1p600);

// For a number that is not subnormal.
LN_DEVICE float OrdinaryRsqrt(float x) { return Rsqrt(x); }
LN_DEVICE double OrdinaryRsqrt(double x) { return rsqrt(x); }

// The mean of kParts numbers a unit, from their sum.
template <int kParts, class P>
LN_DEVICE P MeanOf(const Job& job, P sum) {
  return sum * (job.numbers<P>().per_unit * (P{1} / kParts));
}

// What the gradient needs of a norm.
template <class P>
struct RowNorm {
  P slope = 1;  // 1 / sqrt(variance + epsilon)

  // The gradient of the norm's argument, given that of its result, `unit`.
  LN_DEVICE P Gradient(P dunit, P unit, P mean_dunit, P mean_dunit_unit) const {
    return (dunit - mean_dunit - unit * mean_dunit_unit) * slope;
  }
};

// Finds the `gain` and `shift` that normalise a row, from the means of its values and of their
// squares. If those are too inaccurate, it first asks for a scale or a centre, each at most once.
template <class P>
class Standardiser {
  // Scaling down any smaller row could take its variance to zero.
  static constexpr P kLargestSquare = static_cast<P>(sizeof(P) == 4 ? 0x1p110 : 0x1p1000);

 public:
  // Returns whether the row is ordinary: in range, and with a mean smaller than its deviation.
  LN_DEVICE bool TryOrdinary(P mean, P square, P epsilon) {
    slope = gain = OrdinaryRsqrt(square - mean * mean + epsilon);
    shift = -mean * gain;
    return InRange(square, epsilon) & (2 * mean * mean < square);
  }

  // For any row. The caller replaces x by x factor - centre, and measures again if this says so.
  LN_DEVICE bool Adjust(P mean, P square, P epsilon, P& factor, P& centre) {
    factor = 1, centre = 0;
    if (scale_ == 1 && !centred_ && !InRange(square, epsilon)) {
      factor = scale_ = square < 1 ? kFar<P> : 1 / kFar<P>;
      return true;
    }
    // For a row like 1e4 + noise, the first mean's rounding error is a visible share of the noise.
    const bool again = !centred_ && 2 * mean * mean > square;
    const P variance = square - mean * mean;
    centre = mean, centred_ = true;
    // A constant row has only epsilon, which scaling could take to zero.
    gain = rsqrt(variance <= 0 ? epsilon : variance + epsilon * scale_ * scale_);
    slope = variance <= 0 ? gain : gain * scale_;
    shift = 0;
    return again;
  }

  P gain, shift, slope;

 private:
  static LN_DEVICE bool InRange(P square, P epsilon) {
    return (square <= kLargestSquare) & (square + epsilon >= 1 / kFar<P>);
  }

  P scale_ = 1;
  bool centred_ = false;
};

// Normalises K rows at once and in place, each made of kParts fields a unit, from `field` on. An
// ordinary row takes one sum: a team waits for each.
template <int kParts, class Share, class P, int K>
LN_DEVICE void Standardise(Share& share, const Job& job, int field, RowNorm<P> (&norms)[K]) {
  const P epsilon = job.numbers<P>().epsilon;
  const auto for_each = [&](auto unit, auto body) LN_INLINED {
    LN_UNROLLED(k, K) LN_UNROLLED(i, kParts) body(k, unit[field + k * kParts + i]);
  };
  P sums[2 * K];
  const auto measure = [&]() LN_INLINED {
    SumOverRow(share, sums, [&](auto unit, P* terms) LN_INLINED {
      for_each(unit, [&](int k, P x) LN_INLINED { terms[2 * k] += x, terms[2 * k + 1] += x * x; });
    });
  };
  measure();
  Standardiser<P> rows[K];
  bool ordinary = true;
  LN_UNROLLED(k, K) {
    ordinary &= rows[k].TryOrdinary(MeanOf<kParts>(job, sums[2 * k]),
                                    MeanOf<kParts>(job, sums[2 * k + 1]), epsilon);
  }
#pragma unroll 1
  while (LN_RARELY(!ordinary)) {
    const P count = kParts * job.numbers<P>().units;
    P factors[K], centres[K];
    bool again = false;
    LN_UNROLLED(k, K) {
      again |= rows[k].Adjust(Divide(sums[2 * k], count), Divide(sums[2 * k + 1], count), epsilon,
                              factors[k], centres[k]);
    }
    share.ForEach([&](auto unit) LN_INLINED {
      for_each(unit, [&](int k, P& x) LN_INLINED { x = x * factors[k] - centres[k]; });
    });
    if (!again) break;
    measure();
  }
  share.ForEach([&](auto unit) LN_INLINED {
    for_each(unit, [&](int k, P& x) LN_INLINED { x = x * rows[k].gain + rows[k].shift; });
  });
  LN_UNROLLED(k, K) norms[k] = {rows[k].slope};
}

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_ROW_NORM_CUH_
