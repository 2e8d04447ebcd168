// The norms inside a cell.
#ifndef LN_CELLS_CUDA_ROW_NORM_CUH_
#define LN_CELLS_CUDA_ROW_NORM_CUH_

#include "cells/cuda/share.cuh"

namespace ln::cuda {

// A sum of squares between 1 / kFar and kFar is accurate in P. Outside, scaling the values by one
// of those two powers of two brings it back.
template <class P>
constexpr P kFar = static_cast<P>(sizeof(P) == 4 ? 0x1p80 : 0x1p600);

// The statistics of x scale. The mean is kept in two parts, because for a row like 1e4 + noise the
// rounding error of a single number is a visible share of the noise. As constructed, it is no norm.
template <class P>
struct RowNorm {
  // Scaling down any smaller row could take its variance to zero.
  static constexpr P kLargestSquare = static_cast<P>(sizeof(P) == 4 ? 0x1p110 : 0x1p1000);

  P scale = 1, centre = 0, correction = 0, rstd = 1;

  LN_DEVICE P Centred(P x) const { return x * scale - centre; }
  LN_DEVICE P Normalise(P x) const { return (Centred(x) - correction) * rstd; }

  // The gradient of Normalise's argument, given that of its result, `unit`.
  LN_DEVICE P Gradient(P dunit, P unit, P mean_dunit, P mean_dunit_unit) const {
    return (dunit - mean_dunit - unit * mean_dunit_unit) * (rstd * scale);
  }

  // Takes the means of Centred(x) and of its square. Returns false if they were too inaccurate,
  // having chosen a better scale or centre. It asks for each at most once.
  LN_DEVICE bool Accept(P mean, P square, P epsilon) {
    if (centre != 0) return true;
    if (scale == 1 && !(square <= kLargestSquare && square + epsilon >= 1 / kFar<P>)) {
      scale = square < 1 ? kFar<P> : 1 / kFar<P>;
      return false;
    }
    if (2 * mean * mean > square) centre = mean;
    return centre == 0;
  }

  // From the means that Accept accepted.
  LN_DEVICE void Finish(P mean, P square, P epsilon) {
    P variance = square - mean * mean;
    correction = mean;
    if (variance <= 0) {
      // A constant row has only epsilon, which scaling could take to zero.
      centre = (centre + mean) * (scale == 1 ? 1 : scale < 1 ? kFar<P> : 1 / kFar<P>);
      scale = 1;
      correction = variance = 0;
    }
    rstd = rsqrt(variance + epsilon * scale * scale);
  }
};

// Measures K rows at once, each made of kParts fields a unit, from `field` on. An ordinary row,
// whose mean is smaller than its deviation, takes one sum: a block waits for each.
template <int kParts, class Share, class P, int K>
LN_DEVICE void Measure(Share& share, const LnCellProblem& p, int field, RowNorm<P> (&norms)[K]) {
  const P count = kParts * static_cast<int>(p.units), epsilon = p.epsilon;
  P means[2 * K];
  bool accepted;
#pragma unroll 1
  do {
    SumOverRow(share, means, [&](auto unit, P* terms) LN_INLINED {
      LN_UNROLLED(k, K) LN_UNROLLED(i, kParts) {
        const P x = norms[k].Centred(unit[field + k * kParts + i]);
        terms[2 * k] += x;
        terms[2 * k + 1] += x * x;
      }
    });
    accepted = true;
    LN_UNROLLED(i, 2 * K) means[i] = Divide(means[i], count);
    LN_UNROLLED(k, K) accepted &= norms[k].Accept(means[2 * k], means[2 * k + 1], epsilon);
  } while (!accepted);
  LN_UNROLLED(k, K) norms[k].Finish(means[2 * k], means[2 * k + 1], epsilon);
}

// Replaces the fields that Measure measured by their normalised values.
template <int kParts, class Share, class P, int K>
LN_DEVICE void Standardise(Share& share, int field, const RowNorm<P> (&norms)[K]) {
  share.ForEach([&](auto unit) LN_INLINED {
    LN_UNROLLED(k, K) LN_UNROLLED(i, kParts) {
      unit[field + k * kParts + i] = norms[k].Normalise(unit[field + k * kParts + i]);
    }
  });
}

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_ROW_NORM_CUH_
