#ifndef LN_CELLS_CUDA_LSTM_CUH_
#define LN_CELLS_CUDA_LSTM_CUH_

#include "cells/cuda/cell.cuh"

namespace ln::cuda {

template <int kKind, class P>
class Cell<kKind, P, Family::kLstm> : public CellBase<Cell<kKind, P>, kKind, P, 6> {
  using Base = CellBase<Cell, kKind, P, 6>;
  using Base::carries_norm_;
  using Norms = typename Base::Norms;
  using Gates = LstmGates<Math, P>;
  // The four from kGate hold the gates, and then their arguments' gradients.
  static constexpr int kGate = Base::kOwn, kNormalised = kGate + 4, kSquashed = kNormalised + 1;
  static constexpr int kC = Base::kState + 1, kDh = Base::kGradient, kDc = kDh + 1;
  static constexpr int kStateGamma = StartOf(kKind, "state_gamma"),
                       kStateBeta = StartOf(kKind, "state_beta");
  static_assert(kStateBeta == kStateGamma + 1);

 public:
  using Base::Base;

  template <class Share>
  LN_DEVICE void Gate(Share& share, const Job& job) {
    share.ForEach([&](auto unit) LN_INLINED {
      P z[4];
      LN_UNROLLED(g, 4) z[g] = Norms::Input(unit, g) + Norms::Recurrent(unit, g);
      const Gates gates = Gates::Activate(z[0], z[1], z[2], z[3]);
      unit[kNormalised] = gates.Raw(unit[kC]);
      Keep(unit, gates);
    });
    Standardise<1>(share, job, kNormalised, state_);
    share.ForEach([&](auto unit) LN_INLINED {
      unit[kSquashed] = Math::Tanh(Clip<Math>(Norm(unit), job.numbers<P>().clip));
    });
  }

  template <class Unit>
  LN_DEVICE void Advance(Unit unit, const Job& job, P (&next)[2]) const {
    next[0] = Kept(unit).Output(unit[kSquashed]);
    next[1] =
        carries_norm_ ? Clip<Math>(Norm(unit), job.numbers<P>().clip) : Kept(unit).Raw(unit[kC]);
  }

  template <class Share>
  LN_DEVICE void Differentiate(Share& share, const Job& job) {
    P means[2];
    SumOverRow(share, means, [&](auto unit, P* terms) LN_INLINED {
      P dnorm =
          Kept(unit).NormGradient(unit[kSquashed], unit[kDh]) + (carries_norm_ ? unit[kDc] : 0);
      dnorm = ClipGradient<Math>(Norm(unit), job.numbers<P>().clip, dnorm);
      terms[0] = RoundedProduct(dnorm, unit.Parameter(kStateGamma));
      terms[1] = terms[0] * unit[kNormalised];
      const P dparameters[] = {dnorm * unit[kNormalised], dnorm};
      unit.AddGradients(kStateGamma, dparameters);
      // Only this product of the two is still needed, which frees a register across the sum.
      unit[kSquashed] *= unit[kDh];
      unit[kDh] = terms[0];
    });
    LN_UNROLLED(i, 2) means[i] = MeanOf<1>(job, means[i]);
    share.ForEach([&](auto unit) LN_INLINED {
      const P draw = state_[0].Gradient(unit[kDh], unit[kNormalised], means[0], means[1]) +
                     (carries_norm_ ? 0 : unit[kDc]);
      const Gates gates = Kept(unit);
      Keep(unit, gates.Backward(unit[kC], unit[kSquashed], 1, draw));
      unit[kDh] = 0;
      unit[kDc] = draw * gates.f;
    });
    Base::norms_.template Differentiate<Cell>(share, job);
  }

  template <class Unit>
  static LN_DEVICE P DInput(Unit unit, int g) {
    return unit[kGate + g];
  }
  template <class Unit>
  static LN_DEVICE P DRecurrent(Unit unit, int g) {
    return unit[kGate + g];
  }

 private:
  template <class Unit>
  LN_DEVICE P Norm(Unit unit) const {
    return unit[kNormalised] * unit.Parameter(kStateGamma) + unit.Parameter(kStateBeta);
  }

  template <class Unit>
  static LN_DEVICE void Keep(Unit unit, const Gates& gates) {
    unit[kGate] = gates.i;
    unit[kGate + 1] = gates.f;
    unit[kGate + 2] = gates.g;
    unit[kGate + 3] = gates.q;
  }
  template <class Unit>
  static LN_DEVICE Gates Kept(Unit unit) {
    return {unit[kGate], unit[kGate + 1], unit[kGate + 2], unit[kGate + 3]};
  }

  RowNorm<P> state_[1];
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_LSTM_CUH_
