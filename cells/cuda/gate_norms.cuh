// What turns x W and h U into a cell's gates: one class for each placement of the norm. They work
// in place on a unit's first fields, which hold xw and then hu, at the points that cell.cuh names.
//
// Input(unit, g) and Recurrent(unit, g) add up to gate g. Going back, the cell's DInput and
// DRecurrent give their gradients.
#ifndef LN_CELLS_CUDA_GATE_NORMS_CUH_
#define LN_CELLS_CUDA_GATE_NORMS_CUH_

#include "cells/cuda/row_norm.cuh"

namespace ln::cuda {

// Where a parameter starts among a unit's.
constexpr int StartOf(int kind, std::string_view name) {
  return kKinds[kind].PartsBefore(kKinds[kind].Param(name));
}

// LN(xw) and LN(hu). The bias has a row for each, or one row for their sum.
template <int kKind, class P>
class ProductNorms {
  static constexpr int kGates = kKinds[kKind].gates, kXw = 0, kHu = kGates;
  static constexpr int kRecurrentGamma = StartOf(kKind, "recurrent_gamma"),
                       kBias = StartOf(kKind, "bias"),
                       kBiasRows = kKinds[kKind].Parts(kKinds[kKind].Param("bias")) / kGates;
  static_assert(StartOf(kKind, "input_gamma") == 0 && kBias == 2 * kGates);

 public:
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

  template <class Share>
  LN_DEVICE void Prepare(Share& share, const LnCellProblem& p) const {
    if (p.normalize_input) NormaliseOne(share, p, kXw);
  }
  template <class Share>
  LN_DEVICE void Normalise(Share& share, const LnCellProblem& p) const {
    NormaliseOne(share, p, kHu);
  }
  template <class Share>
  LN_DEVICE void Recompute(Share& share, const LnCellProblem& p) {
    Measure<kGates>(share, p, kXw, norms_);
    if (!p.normalize_input) norms_[0] = {};
    Standardise<kGates>(share, kXw, norms_);
  }

  template <class Cell, class Share>
  LN_DEVICE void Differentiate(Share& share, const LnCellProblem& p) {
    SumOverRow(share, means_, [&](auto unit, P* terms) LN_INLINED {
      P dparameters[kBias + kBiasRows * kGates];
      LN_UNROLLED(g, kGates) {
        const P dinput = Cell::DInput(unit, g), drecurrent = Cell::DRecurrent(unit, g);
        dparameters[g] = dinput * unit[kXw + g];
        dparameters[kRecurrentGamma + g] = drecurrent * unit[kHu + g];
        dparameters[kBias + g] = dinput;
        if constexpr (kBiasRows == 2) dparameters[kBias + kGates + g] = drecurrent;
        terms[0] += DXw<Cell>(unit, g);
        terms[1] += DXw<Cell>(unit, g) * unit[kXw + g];
        terms[2] += DHu<Cell>(unit, g);
        terms[3] += DHu<Cell>(unit, g) * unit[kHu + g];
      }
      unit.AddGradients(0, dparameters);
    });
    const P count = kGates * static_cast<int>(p.units);
    LN_UNROLLED(i, 4) means_[i] = Divide(means_[i], count);
    share.ForEach([&, this](auto unit) LN_INLINED {
      LN_UNROLLED(g, kGates) {
        unit[kHu + g] = norms_[1].Gradient(DHu<Cell>(unit, g), unit[kHu + g], means_[2], means_[3]);
      }
    });
  }

  template <class Cell, class Share>
  LN_DEVICE void Conclude(Share& share, const LnCellProblem& p) const {
    share.ForEach([&, this](auto unit) LN_INLINED {
      LN_UNROLLED(g, kGates) {
        const P d = DXw<Cell>(unit, g);
        unit[kXw + g] =
            p.normalize_input ? norms_[0].Gradient(d, unit[kXw + g], means_[0], means_[1]) : d;
      }
    });
  }

 private:
  template <class Share>
  static LN_DEVICE void NormaliseOne(Share& share, const LnCellProblem& p, int field) {
    RowNorm<P> norm[1];
    Measure<kGates>(share, p, field, norm);
    Standardise<kGates>(share, field, norm);
  }

  // The gradients of the normalised xw and hu.
  template <class Cell, class Unit>
  static LN_DEVICE P DXw(Unit unit, int g) {
    return Cell::DInput(unit, g) * unit.Parameter(g);
  }
  template <class Cell, class Unit>
  static LN_DEVICE P DHu(Unit unit, int g) {
    return Cell::DRecurrent(unit, g) * unit.Parameter(kRecurrentGamma + g);
  }

  RowNorm<P> norms_[2];
  P means_[4] = {};
};

template <int kKind, class P>
using GateNorms = ProductNorms<kKind, P>;

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_GATE_NORMS_CUH_
