// The row logic of each direction, by name.
#ifndef LN_CELLS_CUDA_VISITS_CUH_
#define LN_CELLS_CUDA_VISITS_CUH_

#include "cells/cuda/visit_backward.cuh"
#include "cells/cuda/visit_forward.cuh"

namespace ln::cuda {

template <class Cell, Direction kDirection, class Index = uint64_t>
using VisitOf = std::conditional_t<kDirection == kForward, ForwardVisit<Cell, Index>,
                                   BackwardVisit<Cell, Index>>;

// How many numbers a visit keeps for each unit.
inline int FieldCount(const LnCellProblem& p, Direction direction) {
  return WithKind(p.kind, [&](auto kind) {
    using Any = Cell<decltype(kind)::value, float>;
    return direction == kForward ? VisitOf<Any, kForward>::kFields
                                 : VisitOf<Any, kBackward>::kFields;
  });
}

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_VISITS_CUH_
