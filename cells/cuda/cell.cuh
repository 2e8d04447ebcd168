// What a kind of cell supplies to the row logic, which does its loads and the loop's options.
//
// Going forward:
//   Prepare(share, job)        does what it can with xw, while hu is still on its way
//   Activate(share, job)       computes the gates from xw and hu, into its own fields
//   Advance(unit, job, next)   then gives a unit's new states, before zoneout
// Going back:
//   Recompute(share, job)      is Prepare and Activate in one
//   Differentiate(share, job)  turns the kGradient fields from the new states' into the old ones',
//                              and hu into its gradient
//   Conclude(share, job)       turns xw into its gradient, once hu's is on its way
#ifndef LN_CELLS_CUDA_CELL_CUH_
#define LN_CELLS_CUDA_CELL_CUH_

#include "cells/cuda/gate_norms.cuh"
#include "cells/cuda/job.h"
#include "cells/equations.h"

namespace ln::cuda {

// Not the hardware's tanh, whose 11 bits would build up along a sequence.
struct Math {
  static LN_DEVICE float Sigmoid(float x) { return Reciprocal(1 + Exp2(x * -1.44269504f)); }
  static LN_DEVICE double Sigmoid(double x) { return 1 / (1 + exp(-x)); }
  template <class P>
  static LN_DEVICE P Tanh(P x) {
    return tanh(x);
  }
};

// Each family's file specialises this.
template <int kKind, class P, Family = kKinds[kKind].family>
class Cell;

// `Derived` has Gate(share, job), which follows the gates' norms.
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

  LN_DEVICE explicit CellBase(const Job& job)
      : carries_norm_(job.t.carry ? *static_cast<const P*>(job.t.carry) > P{0.5}
                                  : job.p.normalize_carry) {}

  template <class Share>
  LN_DEVICE void Prepare(Share& share, const Job& job) {
    norms_.Prepare(share, job);
  }
  template <class Share>
  LN_DEVICE void Activate(Share& share, const Job& job) {
    norms_.Normalise(share, job);
    static_cast<Derived*>(this)->Gate(share, job);
  }
  template <class Share>
  LN_DEVICE void Recompute(Share& share, const Job& job) {
    norms_.Recompute(share, job);
    static_cast<Derived*>(this)->Gate(share, job);
  }
  template <class Share>
  LN_DEVICE void Conclude(Share& share, const Job& job) const {
    norms_.template Conclude<Derived>(share, job);
  }

 protected:
  using Norms = GateNorms<kKind, P>;
  Norms norms_;
  bool carries_norm_;
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_CELL_CUH_
