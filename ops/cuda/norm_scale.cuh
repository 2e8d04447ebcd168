// The rare path of the norm kernels: a row whose squares overflow or underflow.
//
// The threads that hold such a row multiply it by a power of two, in their registers, and go on as
// usual. One factor suits every large row and another every small one, so there is no search.
#ifndef LN_OPS_CUDA_NORM_SCALE_CUH_
#define LN_OPS_CUDA_NORM_SCALE_CUH_

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/cuda/reduce.cuh"
#include "ops/extreme.h"

namespace ln::cuda {

// No square of a float16 is out of float's range.
template <class T>
constexpr bool kMayNeedScale = !std::is_same_v<T, __half>;

template <class P>
LN_DEVICE bool IsExtreme(P rstd) {
  return !(rstd >= 1 / kOrdinaryRstd<P> && rstd < kOrdinaryRstd<P>);
}

// Each leaves an extreme row's deviations with room for their squares, and for the sum of those.
template <class P>
constexpr P kScaleDown = static_cast<P>(sizeof(P) == 4 ? 0x1p-88 : 0x1p-704);
template <class P>
constexpr P kScaleUp = static_cast<P>(sizeof(P) == 4 ? 0x1p96 : 0x1p768);

// For an extreme row. Scaling up could overflow one whose mean is far from 0, and there is no need:
// its deviations are 0, or at least a rounding unit of that mean.
template <class P>
LN_DEVICE P ChooseScale(P mean, P rstd) {
  constexpr P kNearZero = static_cast<P>(sizeof(P) == 4 ? 0x1p-32 : 0x1p-256);
  if (!(rstd > 1)) return kScaleDown<P>;
  return mean < kNearZero && mean > -kNearZero ? kScaleUp<P> : 1;
}

// 1 / scale, without a division.
template <class P>
LN_DEVICE P Unscale(P scale) {
  return scale < 1 ? 1 / kScaleDown<P> : scale > 1 ? 1 / kScaleUp<P> : 1;
}

template <class T, int V, int N>
LN_DEVICE void Scale(Pack<T, V> (&packs)[N], Wide<T> scale) {
#pragma unroll
  for (int k = 0; k < N; ++k) {
#pragma unroll
    for (int i = 0; i < V; ++i) packs[k].at[i] = Narrow<T>(Widen(packs[k].at[i]) * scale);
  }
}

// The moments of a row times `scale`.
template <class P>
struct ScaledMoments {
  Moments<P> moments;
  P scale;
  P stored_rstd;  // the row's own, as `stats` holds it

  static LN_DEVICE ScaledMoments Unscaled(const Moments<P>& m) { return {m, 1, m.rstd}; }

  // Backward's view of an extreme row's `stats`. It finds the correction itself.
  static LN_DEVICE ScaledMoments FromStats(P mean, P stored) {
    const P scale = stored < 0 ? kScaleUp<P> : ChooseScale(mean, stored);
    return {{mean * scale, 0, stored < 0 ? -stored : stored * Unscale(scale)}, scale, stored};
  }

  LN_DEVICE P Mean() const { return (moments.centre + moments.correction) * Unscale(scale); }
};

// Epsilon at each scale. It is scaled before it is rounded, since it may itself be out of P's
// range.
template <class P>
class Epsilons {
  using Limits = std::numeric_limits<P>;
  static constexpr P kLeast = Limits::min(), kLargest = Limits::max();

 public:
  explicit Epsilons(double epsilon)
      : plain_(epsilon > 0 ? std::max<P>(epsilon, Limits::denorm_min()) : 0),
        down_(epsilon * kScaleDown<P> * kScaleDown<P>),
        up_(epsilon * kScaleUp<P> * kScaleUp<P>),
        constant_rstd_(epsilon > 0 ? std::min<double>(1 / std::sqrt(epsilon), kLargest)
                                   : INFINITY) {}

  LN_DEVICE P plain() const { return plain_; }

  // As Moments::From, with the centre and sums of the row times `scale`.
  LN_DEVICE ScaledMoments<P> Finish(P scale, P centre, P sum, P squares, P count) const {
    P epsilon = scale < 1 ? down_ : scale > 1 ? up_ : plain_;
    // A subnormal one is too coarse for a constant row, and too small to matter to any other.
    if (epsilon < kLeast) epsilon = 0;
    if (squares > kLargest) squares = NAN;  // The row holds an infinity.
    const Moments<P> m = Moments<P>::From(centre, sum, squares, count, epsilon);
    // Only a constant row has neither a variance nor an epsilon left. Its deviations are all 0.
    if (m.rstd > kLargest) return {{m.centre, m.correction, constant_rstd_}, scale, constant_rstd_};
    const P rstd = m.rstd * scale;
    return {m, scale, rstd > kLargest ? -m.rstd : rstd};
  }

 private:
  P plain_, down_, up_, constant_rstd_;
};

}  // namespace ln::cuda

#endif  // LN_OPS_CUDA_NORM_SCALE_CUH_
