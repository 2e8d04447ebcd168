// The bound that `max_gradient_growth` puts on a row's state gradient.
#ifndef LN_CELLS_CUDA_GUARD_CUH_
#define LN_CELLS_CUDA_GUARD_CUH_

#include "cells/cuda/row_norm.cuh"

namespace ln::cuda {

// The Euclidean norm of kParts fields a unit. The bound is a ratio, so this must be right at any
// scale of the loss.
template <class P, int kParts, class Share>
LN_DEVICE P Length(Share& share, int field) {
  P scale = 1, unscale = 1, squares[1];
#pragma unroll 1
  for (;;) {
    SumOverRow(share, squares, [&](auto unit, P* terms) LN_INLINED {
      LN_UNROLLED(i, kParts) terms[0] += (unit[field + i] * scale) * (unit[field + i] * scale);
    });
    if (scale != 1 || (squares[0] >= 1 / kFar<P> && squares[0] <= kFar<P>)) break;
    scale = squares[0] < 1 ? kFar<P> : 1 / kFar<P>;
    unscale = squares[0] < 1 ? 1 / kFar<P> : kFar<P>;
  }
  return sqrt(squares[0]) * unscale;
}

// Scales the fields, whose norm is `length`, down to `bound`, unless they are not finite.
template <int kParts, class Share, class P>
LN_DEVICE void Limit(Share& share, int field, P length, P bound) {
  if (!(length > bound && length < P{INFINITY})) return;
  const P factor = bound / length;
  share.ForEach([&](auto unit) LN_INLINED { LN_UNROLLED(i, kParts) unit[field + i] *= factor; });
}

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_GUARD_CUH_
