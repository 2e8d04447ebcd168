#ifndef LN_CELLS_CUDA_GRU_CUH_
#define LN_CELLS_CUDA_GRU_CUH_

#include "cells/cuda/cell.cuh"

namespace ln::cuda {

template <int kKind, class P>
class Cell<kKind, P, Family::kGru> : public CellBase<Cell<kKind, P>, kKind, P, 4> {
  using Base = CellBase<Cell, kKind, P, 4>;
  using Norms = typename Base::Norms;
  using Gates = GruGates<Math, P>;
  // z, r, n and the recurrent side of n, and then the gradients of Gates::Activate's arguments.
  static constexpr int kGate = Base::kOwn, kRecurrentN = kGate + 3;

 public:
  using Base::Base;

  template <class Share>
  LN_DEVICE void Gate(Share& share, const Job&) {
    share.ForEach([&](auto unit) LN_INLINED {
      const P recurrent_n = Norms::Recurrent(unit, 2);
      const Gates gates = Gates::Activate(Norms::Input(unit, 0) + Norms::Recurrent(unit, 0),
                                          Norms::Input(unit, 1) + Norms::Recurrent(unit, 1),
                                          Norms::Input(unit, 2), recurrent_n);
      Keep(unit, gates.z, gates.r, gates.n, recurrent_n);
    });
  }

  template <class Unit>
  LN_DEVICE void Advance(Unit unit, const Job&, P (&next)[1]) const {
    next[0] = Kept(unit).Output(unit[Base::kState]);
  }

  template <class Share>
  LN_DEVICE void Differentiate(Share& share, const Job& job) {
    share.ForEach([&](auto unit) LN_INLINED {
      const auto d =
          Kept(unit).Backward(unit[Base::kState], unit[kRecurrentN], unit[Base::kGradient]);
      Keep(unit, d.z, d.r, d.input_n, d.recurrent_n);
      unit[Base::kGradient] = d.h;
    });
    Base::norms_.template Differentiate<Cell>(share, job);
  }

  template <class Unit>
  static LN_DEVICE P DInput(Unit unit, int g) {
    return unit[kGate + g];
  }
  template <class Unit>
  static LN_DEVICE P DRecurrent(Unit unit, int g) {
    return unit[g == 2 ? kRecurrentN : kGate + g];
  }

 private:
  template <class Unit>
  static LN_DEVICE void Keep(Unit unit, P z, P r, P n, P recurrent_n) {
    unit[kGate] = z;
    unit[kGate + 1] = r;
    unit[kGate + 2] = n;
    unit[kRecurrentN] = recurrent_n;
  }
  template <class Unit>
  static LN_DEVICE Gates Kept(Unit unit) {
    return {unit[kGate], unit[kGate + 1], unit[kGate + 2]};
  }
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_GRU_CUH_
