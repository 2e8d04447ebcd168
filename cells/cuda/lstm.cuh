#ifndef LN_CELLS_CUDA_LSTM_CUH_
#define LN_CELLS_CUDA_LSTM_CUH_

#include "cells/cuda/cell.cuh"

namespace ln::cuda {

template <int kKind, class P>
class Cell<kKind, P, Family::kLstm> : public CellBase<Cell<kKind, P>, kKind, P, 6> {
  using Base = CellBase<Cell, kKind, P, 6>;
  using Norms = typename Base::Norms;
  using Gates = LstmGates<Math, P>;
  // The four from kGate hold the gates, and then their arguments' gradients.
  static constexpr int kGate = Base::kOwn, kRaw = kGate + 4, kSquashed = kRaw + 1;
  static constexpr int kC = Base::kState + 1, kDh = Base::kGradient, kDc = kDh + 1;
  static constexpr int kStateGamma = StartOf(kKind, "state_gamma"),
                       kStateBeta = StartOf(kKind, "state_beta");
  static_assert(kStateBeta == kStateGamma + 1);

 public:
  template <class Share>
  LN_DEVICE void Gate(Share& share, const LnCellProblem& p) {
    share.ForEach([&](auto unit) LN_INLINED {
      P z[4];
      LN_UNROLLED(g, 4) z[g] = Norms::Input(unit, g) + Norms::Recurrent(unit, g);
      const Gates gates = Gates::Activate(z[0], z[1], z[2], z[3]);
      unit[kRaw] = gates.Raw(unit[kC]);
      Keep(unit, gates);
    });
    Measure<1>(share, p, kRaw, state_);
    share.ForEach([&](auto unit) LN_INLINED {
      unit[kSquashed] = Math::Tanh(Clip<Math>(Norm(unit), Bound(p)));
    });
  }

  template <class Unit>
  LN_DEVICE void Advance(Unit unit, const Job& job, P (&next)[2]) const {
    next[0] = Kept(unit).Output(unit[kSquashed]);
    next[1] = CarriesNorm(job) ? Clip<Math>(Norm(unit), Bound(job.p)) : unit[kRaw];
  }

  template <class Share>
  LN_DEVICE void Differentiate(Share& share, const Job& job) {
    const LnCellProblem& p = job.p;
    P means[2];
    SumOverRow(share, means, [&](auto unit, P* terms) LN_INLINED {
      P dnorm =
          Kept(unit).NormGradient(unit[kSquashed], unit[kDh]) + (CarriesNorm(job) ? unit[kDc] : 0);
      if (p.cell_clip != 0) dnorm = ClipGradient<Math>(Norm(unit), Bound(p), dnorm);
      const P normalised = state_[0].Normalise(unit[kRaw]);
      terms[0] = RoundedProduct(dnorm, unit.Parameter(kStateGamma));
      terms[1] = terms[0] * normalised;
      const P dparameters[] = {dnorm * normalised, dnorm};
      unit.AddGradients(kStateGamma, dparameters);
      // Only this product of the two is still needed, which frees a register across the sum.
      unit[kSquashed] *= unit[kDh];
      unit[kDh] = terms[0];
    });
    LN_UNROLLED(i, 2) means[i] = Divide(means[i], static_cast<P>(static_cast<int>(p.units)));
    share.ForEach([&](auto unit) LN_INLINED {
      const P draw =
          state_[0].Gradient(unit[kDh], state_[0].Normalise(unit[kRaw]), means[0], means[1]) +
          (CarriesNorm(job) ? 0 : unit[kDc]);
      const Gates gates = Kept(unit);
      Keep(unit, gates.Backward(unit[kC], unit[kSquashed], 1, draw));
      unit[kDh] = 0;
      unit[kDc] = draw * gates.f;
    });
    Base::norms_.template Differentiate<Cell>(share, p);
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
  static LN_DEVICE bool CarriesNorm(const Job& job) {
    return job.t.carry ? *static_cast<const P*>(job.t.carry) > P{0.5} : job.p.normalize_carry;
  }

  static LN_DEVICE P Bound(const LnCellProblem& p) {
    return p.cell_clip != 0 ? static_cast<P>(p.cell_clip) : P{INFINITY};
  }

  template <class Unit>
  LN_DEVICE P Norm(Unit unit) const {
    return state_[0].Normalise(unit[kRaw]) * unit.Parameter(kStateGamma) +
           unit.Parameter(kStateBeta);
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
