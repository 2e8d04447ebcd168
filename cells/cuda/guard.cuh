// The bound that `max_gradient_growth` puts on a row's state gradient.
#ifndef LN_CELLS_CUDA_GUARD_CUH_
#define LN_CELLS_CUDA_GUARD_CUH_

#include "cells/cuda/row_norm.cuh"

namespace ln::cuda {

// A Euclidean norm, from squares(scale), which sums the squares of the scaled values. The bound is
// a ratio, so this must be right at any scale of the loss.
template <class P, class Squares>
LN_DEVICE P LengthFrom(Squares squares) {
  const P sum = squares(P{1});
  if (LN_USUALLY((sum >= 1 / kFar<P>)&(sum <= kFar<P>))) return sum * OrdinaryRsqrt(sum);
  const P scaled = squares(sum < 1 ? kFar<P> : 1 / kFar<P>);
  const bool has_root = scaled > 0 && scaled < P{INFINITY};
  return (has_root ? scaled * rsqrt(scaled) : scaled) * (sum < 1 ? 1 / kFar<P> : kFar<P>);
}

// That of kParts fields a unit.
template <class P, int kParts, class Share>
LN_DEVICE P Length(Share& share, int field) {
  return LengthFrom<P>([&](P scale) LN_INLINED {
    P squares[1];
    SumOverRow(share, squares, [&](auto unit, P* terms) LN_INLINED {
      LN_UNROLLED(i, kParts) terms[0] += (unit[field + i] * scale) * (unit[field + i] * scale);
    });
    return squares[0];
  });
}

// A gradient that is not finite is left as it is.
template <class P>
LN_DEVICE bool Exceeds(P length, P bound) {
  return length > bound && length < P{INFINITY};
}

// Scales the fields, whose norm is `length`, down to `bound`.
template <int kParts, class Share, class P>
LN_DEVICE void Limit(Share& share, int field, P length, P bound) {
  // Not `/`, whose subroutine would leave the compiler unsure that the warp is still together.
  const P root = rsqrt(length), factor = Exceeds(length, bound) ? bound * root * root : 1;
  share.ForEach([&](auto unit) LN_INLINED { LN_UNROLLED(i, kParts) unit[field + i] *= factor; });
}

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_GUARD_CUH_
