// A row's step going back, for every kind of cell and both loops. It recomputes the forward step.
//
// The gradient of a step's old state is only whole once its product is, so the next visit finishes
// it and applies the guard.
#ifndef LN_CELLS_CUDA_VISIT_BACKWARD_CUH_
#define LN_CELLS_CUDA_VISIT_BACKWARD_CUH_

#include "cells/cuda/guard.cuh"
#include "cells/cuda/visit.cuh"

namespace ln::cuda {

template <class Cell, class P = typename Cell::P>
class BackwardVisit : public Visit<P> {
  using Base = Visit<P>;
  using Base::flags_;
  static constexpr int kGates = Cell::kGates, kStates = Cell::kStates, kXw = Cell::kXw,
                       kHu = Cell::kHu, kState = Cell::kState, kZoneout = Cell::kZoneout,
                       kDropout = Cell::kDropout, kGradient = Cell::kGradient;
  static constexpr int kDy = kGradient + kStates, kProduct = kDy + 1;

 public:
  using Base::job, Base::storage, Base::row, Base::step, Base::first;
  static constexpr int kFields = kProduct + 1;

  // `turn` counts a row's visits from 0.
  LN_DEVICE BackwardVisit(const Job& job, int64_t row, int64_t turn)
      : Base(job, row, job.p.steps - 1 - turn, turn == 0) {}

  template <class Share, class Link>
  LN_DEVICE void Fetch(Share& share, const Link& link) {
    const LnCellTensors& t = job.t;
    Base::FetchMask();
    later_ = Base::FetchFlags(step + 1);
    largest_ = Guarded() && !first ? static_cast<const P*>(job.largest)[row] : 0;
    const void* const states[] = {t.saved_h, t.saved_c};
    const void* const gradients[] = {first ? t.dnew_h : job.gradients[0],
                                     first ? t.dnew_c : job.gradients[1]};
    share.ForEach([&, this](auto unit) LN_INLINED {
      // Loads come first: the compiler would not move one past a store to a field in memory.
      P got[kFields] = {};
      if (step >= 0) {
        const int64_t at = Base::Input(step);
        LN_UNROLLED(g, kGates) {
          got[kXw + g] = Base::Fetch(t.xw, at, unit, kGates, g);
          got[kHu + g] = Base::Fetch(t.saved_products, at, unit, kGates, g);
        }
        LN_UNROLLED(i, kStates) got[kState + i] = Base::Fetch(states[i], at, unit);
        if (Base::HasOutput()) got[kDy] = Base::Fetch(t.dy, Base::Output(), unit);
      }
      got[kZoneout] = Base::FetchZoneout(unit);
      got[kDropout] = Base::Fetch(t.dropout, row, unit);
      LN_UNROLLED(i, kStates) {
        got[kGradient + i] = Base::Fetch(GradientStorage(first), gradients[i], row, unit);
      }
      if (!first) got[kProduct] = link.Fetch(*this, 1, 0, unit);
      LN_UNROLLED(i, kFields) {
        if (i < Cell::kOwn || i >= kGradient) unit[i] = got[i];
      }
    });
  }

  template <class Share, class Link>
  LN_DEVICE void Run(Share& share, Link& link) {
    const bool live = flags_.live, has_dy = Base::OutputIsState();
    share.ForEach([&, this](auto unit) LN_INLINED {
      // A masked step's xw, hu and h become its results, which are zeros.
      LN_UNROLLED(i, kZoneout) unit[i] = live ? storage.Value(unit[i]) : 0;
      unit[kZoneout] = storage.Value(unit[kZoneout]);
      unit[kDropout] = storage.Value(unit[kDropout]);
      unit[kDy] = has_dy ? storage.Value(unit[kDy]) : 0;
      LN_UNROLLED(i, kStates) {
        unit[kGradient + i] = GradientStorage(first).Value(unit[kGradient + i]);
      }
    });
    // Whatever does not need the later step's product comes before it.
    Cell cell;
    RowNorm<P> norms[2];
    if (live) Recompute(share, cell, norms);
    const P entering = Guarded() && has_dy && Base::HasOutput() ? Length<P, 1>(share, kDy) : 0;
    if (!first) link.template Receive<1>(*this, share, kProduct);
    FinishLaterStep(share, entering);
    share.ForEach([&, this](auto unit) LN_INLINED { unit[kGradient] += unit[kDy]; });

    P means[4] = {};
    if (live) {
      ThroughCell(share, cell);
      SumForNorms(share, means);
      share.ForEach([&, this](auto unit) LN_INLINED {
        LN_UNROLLED(g, kGates) {
          unit[kHu + g] = norms[1].Gradient(DHu(unit, g), unit[kHu + g], means[2], means[3]);
        }
      });
    } else {
      __syncthreads();  // In place of the sums' barriers.
    }
    if (step >= 0) link.template Send<kGates>(*this, share, kHu);
    if (live) Conclude(share, norms[0], means);
    Emit(share);
  }

 private:
  LN_DEVICE bool Guarded() const { return job.p.max_gradient_growth != 0; }

  // Between visits the gradients stay in P.
  LN_DEVICE Storage<P> GradientStorage(bool callers) const {
    return {callers ? storage.dtype : Storage<P>::kWide};
  }

  template <class Share>
  LN_DEVICE void Recompute(Share& share, Cell& cell, RowNorm<P> (&norms)[2]) const {
    Measure<kGates>(share, job.p, kXw, norms);
    if (!job.p.normalize_input) norms[0] = {};
    share.ForEach([&, this](auto unit) LN_INLINED {
      LN_UNROLLED(g, kGates) {
        unit[kXw + g] = norms[0].Normalise(unit[kXw + g]);
        unit[kHu + g] = norms[1].Normalise(unit[kHu + g]);
      }
    });
    cell.Activate(share, job.p);
  }

  // `entering` is the norm of this step's dy, which the later step's bound does not yet include.
  template <class Share>
  LN_DEVICE void FinishLaterStep(Share& share, P entering) const {
    const bool flows = later_.live && !later_.reset;
    share.ForEach([&, this](auto unit) LN_INLINED {
      unit[kGradient] += flows ? Base::Dropped(unit[kProduct], unit[kDropout]) : 0;
    });
    if (!Guarded()) return;
    P largest = largest_;
    if (first || flows) {
      const P length = Length<P, kStates>(share, kGradient);
      if (first && length > largest) largest = length;
      Limit<kStates>(share, kGradient, length, static_cast<P>(job.p.max_gradient_growth) * largest);
    }
    // All threads store the same number. If it is new, a sum's barrier has followed every load.
    static_cast<P*>(job.largest)[row] = entering > largest ? entering : largest;
  }

  template <class Share>
  LN_DEVICE void ThroughCell(Share& share, const Cell& cell) const {
    share.ForEach([&, this](auto unit) LN_INLINED {
      const P dh = unit[kGradient], weight = unit[kZoneout];
      unit[kGradient] = dh * (1 - weight);
      unit[kZoneout] = job.p.zoneout ? dh * weight : 0;
    });
    cell.Differentiate(share, job.p);
  }

  // The gradients of the normalised xw and hu.
  template <class Unit>
  static LN_DEVICE P DXw(Unit unit, int g) {
    return Cell::DInput(unit, g) * unit.Parameter(g);
  }
  template <class Unit>
  static LN_DEVICE P DHu(Unit unit, int g) {
    return Cell::DRecurrent(unit, g) * unit.Parameter(Cell::kRecurrentGamma + g);
  }

  // The means that the two norms' gradients need, and the gradients of their gammas and the bias.
  template <class Share>
  LN_DEVICE void SumForNorms(Share& share, P (&means)[4]) const {
    SumOverRow(share, means, [&, this](auto unit, P* terms) LN_INLINED {
      P dparameters[Cell::kStateGamma];
      LN_UNROLLED(g, kGates) {
        const P dinput = Cell::DInput(unit, g), drecurrent = Cell::DRecurrent(unit, g);
        dparameters[g] = dinput * unit[kXw + g];
        dparameters[Cell::kRecurrentGamma + g] = drecurrent * unit[kHu + g];
        dparameters[Cell::kBias + g] = dinput;
        if constexpr (Cell::kBiasRows == 2) dparameters[Cell::kBias + kGates + g] = drecurrent;
        terms[0] += DXw(unit, g);
        terms[1] += DXw(unit, g) * unit[kXw + g];
        terms[2] += DHu(unit, g);
        terms[3] += DHu(unit, g) * unit[kHu + g];
      }
      unit.AddGradients(0, dparameters);
    });
    LN_UNROLLED(i, 4) means[i] = Divide(means[i], static_cast<P>(kGates * Base::units));
  }

  // What a live step has left once dhu is on its way.
  template <class Share>
  LN_DEVICE void Conclude(Share& share, const RowNorm<P>& input, const P (&means)[4]) const {
    share.ForEach([&, this](auto unit) LN_INLINED {
      LN_UNROLLED(g, kGates) {
        const P d = DXw(unit, g);
        unit[kXw + g] =
            job.p.normalize_input ? input.Gradient(d, unit[kXw + g], means[0], means[1]) : d;
      }
      unit[kState] = Base::Dropped(unit[kState], unit[kDropout]);
      unit[kGradient] += unit[kZoneout];
      LN_UNROLLED(i, kStates) unit[kGradient + i] = flags_.reset ? 0 : unit[kGradient + i];
    });
  }

  template <class Share>
  LN_DEVICE void Emit(Share& share) const {
    const LnCellTensors& t = job.t;
    const bool last = job.single || step < 0;
    void* const gradients[] = {last ? t.dh : job.gradients[0], last ? t.dc : job.gradients[1]};
    LN_UNROLLED(i, kStates) {
      Base::template Put<1>(GradientStorage(last), share, kGradient + i, gradients[i], row);
    }
    if (step < 0) return;
    const int64_t at = Base::Input(step);
    Base::template Put<kGates>(share, kXw, t.dxw, at);
    Base::template Put<kGates>(share, kHu, t.dhu, at);
    Base::template Put<1>(share, kState, t.h_in, at);
  }

  typename Base::Flags later_;
  P largest_ = 0;
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_VISIT_BACKWARD_CUH_
