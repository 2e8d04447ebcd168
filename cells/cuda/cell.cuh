// What a kind of cell supplies to the row logic, which does its loads, product norms and options:
//
//   Activate(share, p)       computes the gates from Input and Recurrent, into its own fields
//   Advance(unit, p, next)   then gives a unit's new states, before zoneout
//   Differentiate(share, p)  or turns the kGradient fields from the new states' into the old ones'
//   DInput, DRecurrent       and then gives the gradients of Input and Recurrent
#ifndef LN_CELLS_CUDA_CELL_CUH_
#define LN_CELLS_CUDA_CELL_CUH_

#include "cells/cuda/row_norm.cuh"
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

// Each kind's file specialises this.
template <int kKind, class P>
class Cell;

template <int kKind, class Wide, int kOwnFields>
struct CellBase {
  using P = Wide;
  static constexpr int kGates = kKinds[kKind].gates, kStates = kKinds[kKind].states,
                       kBiasRows = kKinds[kKind].bias_rows;

  static constexpr int kRecurrentGamma = ParameterLayout(kKinds[kKind]).recurrent_gamma,
                       kBias = ParameterLayout(kKinds[kKind]).bias,
                       kStateGamma = ParameterLayout(kKinds[kKind]).state_gamma,
                       kStateBeta = ParameterLayout(kKinds[kKind]).state_beta,
                       kParameters = ParameterLayout(kKinds[kKind]).size;

  // A unit's fields. The cell sees xw and hu normalised, and the old states. Each direction adds
  // fields of its own, and backward's start with the states' gradients.
  static constexpr int kXw = 0, kHu = kGates, kState = 2 * kGates, kZoneout = kState + kStates,
                       kDropout = kZoneout + 1, kOwn = kDropout + 1,
                       kCommonFields = kOwn + kOwnFields, kGradient = kCommonFields;

  // The two sides of gate g, after gamma and bias.
  template <class Unit>
  static LN_DEVICE P Input(Unit unit, int g) {
    return unit[kXw + g] * unit.Parameter(g) + unit.Parameter(kBias + g);
  }
  template <class Unit>
  static LN_DEVICE P Recurrent(Unit unit, int g) {
    const P scaled = unit[kHu + g] * unit.Parameter(kRecurrentGamma + g);
    if constexpr (kBiasRows == 2) {
      return scaled + unit.Parameter(kBias + kGates + g);
    } else {
      return scaled;
    }
  }
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_CELL_CUH_
