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
  LN_DEVICE void Prepare(Share& share, const Job& job) const {
    if (job.p.normalize_input) NormaliseOne(share, job, kXw);
  }
  template <class Share>
  LN_DEVICE void Normalise(Share& share, const Job& job) const {
    NormaliseOne(share, job, kHu);
  }
  template <class Share>
  LN_DEVICE void Recompute(Share& share, const Job& job) {
    if (job.p.normalize_input) return Standardise<kGates>(share, job, kXw, norms_);
    norms_[1] = NormaliseOne(share, job, kHu);
  }

  template <class Cell, class Share>
  LN_DEVICE void Differentiate(Share& share, const Job& job) {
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
    LN_UNROLLED(i, 4) means_[i] = MeanOf<kGates>(job, means_[i]);
    share.ForEach([&, this](auto unit) LN_INLINED {
      LN_UNROLLED(g, kGates) {
        unit[kHu + g] = norms_[1].Gradient(DHu<Cell>(unit, g), unit[kHu + g], means_[2], means_[3]);
      }
    });
  }

  template <class Cell, class Share>
  LN_DEVICE void Conclude(Share& share, const Job& job) const {
    share.ForEach([&, this](auto unit) LN_INLINED {
      LN_UNROLLED(g, kGates) {
        const P d = DXw<Cell>(unit, g);
        unit[kXw + g] =
            job.p.normalize_input ? norms_[0].Gradient(d, unit[kXw + g], means_[0], means_[1]) : d;
      }
    });
  }

 private:
  template <class Share>
  static LN_DEVICE RowNorm<P> NormaliseOne(Share& share, const Job& job, int field) {
    RowNorm<P> norm[1];
    Standardise<kGates>(share, job, field, norm);
    return norm[0];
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

// LN(xw + hu), over all the gates or over each. It counts as the recurrent side.
template <int kKind, class P>
class SumNorms {
  static constexpr int kGates = kKinds[kKind].gates, kXw = 0, kHu = kGates;
  static constexpr int kGamma = StartOf(kKind, "gate_gamma"), kBias = StartOf(kKind, "bias");
  // A norm spans kParts gates. One sum over the team serves a batch of kAtOnce norms.
  static constexpr int kGroups = kKinds[kKind].Norms(), kParts = kGates / kGroups,
                       kAtOnce = kGroups == 1 ? 1 : kMaxSums / 2, kBatches = kGroups / kAtOnce,
                       kBatchGates = kAtOnce * kParts;

 public:
  // Unlike zero, adding this compiles to nothing.
  template <class Unit>
  static LN_DEVICE P Input(Unit, int) {
    return -P{0};
  }
  template <class Unit>
  static LN_DEVICE P Recurrent(Unit unit, int g) {
    return unit[kHu + g] * unit.Parameter(kGamma + g) + unit.Parameter(kBias + g);
  }

  template <class Share>
  LN_DEVICE void Prepare(Share&, const Job&) const {}
  template <class Share>
  LN_DEVICE void Normalise(Share& share, const Job& job) {
    share.ForEach([&](auto unit) LN_INLINED {
      LN_UNROLLED(g, kGates) unit[kHu + g] += unit[kXw + g];
    });
    LN_UNROLLED(b, kBatches) Standardise<kParts>(share, job, kHu + b * kBatchGates, norms_[b]);
  }
  template <class Share>
  LN_DEVICE void Recompute(Share& share, const Job& job) {
    Normalise(share, job);
  }

  template <class Cell, class Share>
  LN_DEVICE void Differentiate(Share& share, const Job& job) const {
    const auto dunit = [](auto unit, int g) LN_INLINED {
      return RoundedProduct(Cell::DRecurrent(unit, g), unit.Parameter(kGamma + g));
    };
    LN_UNROLLED(b, kBatches) {
      const int first = b * kBatchGates;
      P means[2 * kAtOnce];
      SumOverRow(share, means, [&](auto unit, P* terms) LN_INLINED {
        P dgamma[kBatchGates], dbias[kBatchGates];
        LN_UNROLLED(i, kBatchGates) {
          dbias[i] = Cell::DRecurrent(unit, first + i);
          dgamma[i] = dbias[i] * unit[kHu + first + i];
          terms[i / kParts * 2] += dunit(unit, first + i);
          terms[i / kParts * 2 + 1] += dunit(unit, first + i) * unit[kHu + first + i];
        }
        unit.AddGradients(kGamma + first, dgamma);
        unit.AddGradients(kBias + first, dbias);
      });
      LN_UNROLLED(i, 2 * kAtOnce) means[i] = MeanOf<kParts>(job, means[i]);
      share.ForEach([&, this](auto unit) LN_INLINED {
        LN_UNROLLED(i, kBatchGates) {
          const int k = i / kParts, g = first + i;
          unit[kHu + g] =
              norms_[b][k].Gradient(dunit(unit, g), unit[kHu + g], means[2 * k], means[2 * k + 1]);
        }
      });
    }
  }

  template <class Cell, class Share>
  LN_DEVICE void Conclude(Share& share, const Job&) const {
    share.ForEach([&](auto unit) LN_INLINED {
      LN_UNROLLED(g, kGates) unit[kXw + g] = unit[kHu + g];
    });
  }

 private:
  RowNorm<P> norms_[kBatches][kAtOnce];
};

template <int kKind, class P>
using GateNorms = std::conditional_t<kKinds[kKind].placement == Placement::kProducts,
                                     ProductNorms<kKind, P>, SumNorms<kKind, P>>;

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_GATE_NORMS_CUH_
