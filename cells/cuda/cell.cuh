// What a kind of cell supplies to the row logic, which does its loads and the loop's options.
//
// Going forward:
//   Prepare(share, p)          does what it can with xw, while hu is still on its way
//   Activate(share, p)         computes the gates from xw and hu, into its own fields
//   Advance(unit, job, next)   then gives a unit's new states, before zoneout
// Going back:
//   Recompute(share, p)        is Prepare and Activate in one
//   Differentiate(share, job)  turns the kGradient fields from the new states' into the old ones',
//                              and hu into its gradient
//   Conclude(share, p)         turns xw into its gradient, once hu's is on its way
#ifndef LN_CELLS_CUDA_CELL_CUH_
#define LN_CELLS_CUDA_CELL_CUH_

#include "cells/cuda/gate_norms.cuh"
#include "cells/cuda/job.h"
#include "cells/equations.h"

namespace ln::cuda {

// The full-precision exp and tanh: the fast ones' errors would build up along a sequence. The
// division is within 2 ulp, and unlike `/` calls no subroutine.
struct Math {
  static LN_DEVICE float Sigmoid(float x) { return __fdividef(1, 1 + exp(-x)); }
  static LN_DEVICE double Sigmoid(double x) { return 1 / (1 + exp(-x)); }
  template <class P>
  static LN_DEVICE P Tanh(P x) {
    return tanh(x);
  }
};

// Each family's file specialises this.
template <int kKind, class P, Family = kKinds[kKind].family>
class Cell;

// `Derived` has Gate(share, p), which follows the gates' norms.
template <class Derived, int kRow, class Wide, int kOwnFields>
class CellBase {
 public:
  using P = Wide;
  static constexpr int kKind = kRow, kGates = kKinds[kKind].gates, kStates = kKinds[kKind].states;
  static constexpr int kParameters = kKinds[kKind].PartsBefore(kKinds[kKind].params);

  // A unit's fields. The cell sees xw with its offset, hu and the old states. Each direction adds
  // fields of its own, and backward's start with the states' gradients.
  static constexpr int kXw = 0, kHu = kGates, kState = 2 * kGates, kZoneout = kState + kStates,
                       kDropout = kZoneout + 1, kOwn = kDropout + 1,
                       kCommonFields = kOwn + kOwnFields, kGradient = kCommonFields;

  template <class Share>
  LN_DEVICE void Prepare(Share& share, const LnCellProblem& p) {
    norms_.Prepare(share, p);
  }
  template <class Share>
  LN_DEVICE void Activate(Share& share, const LnCellProblem& p) {
    norms_.Normalise(share, p);
    static_cast<Derived*>(this)->Gate(share, p);
  }
  template <class Share>
  LN_DEVICE void Recompute(Share& share, const LnCellProblem& p) {
    norms_.Recompute(share, p);
    static_cast<Derived*>(this)->Gate(share, p);
  }
  template <class Share>
  LN_DEVICE void Conclude(Share& share, const LnCellProblem& p) const {
    norms_.template Conclude<Derived>(share, p);
  }

 protected:
  using Norms = GateNorms<kKind, P>;
  Norms norms_;
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_CELL_CUH_
