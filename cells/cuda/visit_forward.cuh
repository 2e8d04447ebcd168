// A row's step going forward, for every kind of cell and both loops.
#ifndef LN_CELLS_CUDA_VISIT_FORWARD_CUH_
#define LN_CELLS_CUDA_VISIT_FORWARD_CUH_

#include "cells/cuda/visit.cuh"

namespace ln::cuda {

template <class Cell, class P = typename Cell::P>
class ForwardVisit : public Visit<P> {
  using Base = Visit<P>;
  using Base::flags_;
  static constexpr int kGates = Cell::kGates, kStates = Cell::kStates, kXw = Cell::kXw,
                       kHu = Cell::kHu, kState = Cell::kState, kDropout = Cell::kDropout;
  // hu before its norm, kept so that storing it does not delay the next product.
  static constexpr int kSaved = Cell::kCommonFields;

 public:
  using Base::job, Base::storage, Base::row, Base::step, Base::first;
  static constexpr int kFields = kSaved + kGates;

  // `turn` counts a row's visits from 0.
  LN_DEVICE ForwardVisit(const Job& job, int64_t row, int64_t turn)
      : Base(job, row, job.single ? 0 : turn - 1, turn == 0) {}

  template <class Share, class Link>
  LN_DEVICE void Fetch(Share& share, const Link& link) {
    const LnCellTensors& t = job.t;
    Base::FetchMask();
    const void* const states[] = {first ? t.h : t.new_h, first ? t.c : t.new_c};
    share.ForEach([&, this](auto unit) LN_INLINED {
      // Loads come first: the compiler would not move one past a store to a field in memory.
      P got[Cell::kOwn] = {};
      if (step >= 0) {
        LN_UNROLLED(g, kGates) {
          got[kXw + g] = Base::Fetch(t.xw, Base::Input(step), unit, kGates, g);
          got[kHu + g] = link.Fetch(*this, kGates, g, unit);
        }
      }
      LN_UNROLLED(i, kStates) got[kState + i] = Base::Fetch(states[i], row, unit);
      got[Cell::kZoneout] = Base::FetchZoneout(unit);
      got[kDropout] = Base::Fetch(t.dropout, row, unit);
      LN_UNROLLED(i, Cell::kOwn) unit[i] = got[i];
    });
  }

  template <class Share, class Link>
  LN_DEVICE void Run(Share& share, Link& link) {
    const bool live = flags_.live, reset = live && flags_.reset;
    share.ForEach([&, this](auto unit) LN_INLINED {
      LN_UNROLLED(g, kGates) unit[kXw + g] = storage.Value(unit[kXw + g]);
      LN_UNROLLED(i, kStates) unit[kState + i] = reset ? 0 : storage.Value(unit[kState + i]);
      unit[Cell::kZoneout] = storage.Value(unit[Cell::kZoneout]);
      unit[kDropout] = storage.Value(unit[kDropout]);
    });
    // Whatever does not need hu comes before it.
    RowNorm<P> input[1];
    if (live && job.p.normalize_input) Measure<kGates>(share, job.p, kXw, input);
    if (step >= 0) SaveState(share);
    if (step >= 0) link.template Receive<kGates>(*this, share, kHu);
    // Rounded, as backward will see it. A reset drops the product that the old state gave.
    share.ForEach([&, this](auto unit) LN_INLINED {
      LN_UNROLLED(g, kGates) {
        unit[kSaved + g] = unit[kHu + g] = live && !reset ? storage.Round(unit[kHu + g]) : 0;
      }
    });
    if (live) {
      Advance(share, input[0]);
    } else {
      __syncthreads();  // In place of the sums' barriers.
    }
    share.ForEach([&, this](auto unit)
                      LN_INLINED { unit[kDropout] = Base::Dropped(unit[kState], unit[kDropout]); });
    link.template Send<1>(*this, share, kDropout);
    if (step >= 0) {
      Base::template Put<kGates>(share, kSaved, job.t.saved_products, Base::Input(step));
    }
    Emit(share);
  }

 private:
  template <class Share>
  LN_DEVICE void SaveState(Share& share) const {
    const int64_t at = Base::Input(step);
    void* const states[] = {job.t.saved_h, job.t.saved_c};
    LN_UNROLLED(i, kStates) Base::template Put<1>(share, kState + i, states[i], at);
  }

  template <class Share>
  LN_DEVICE void Advance(Share& share, const RowNorm<P>& input) const {
    RowNorm<P> recurrent[1];
    Measure<kGates>(share, job.p, kHu, recurrent);
    share.ForEach([&, this](auto unit) LN_INLINED {
      LN_UNROLLED(g, kGates) {
        unit[kXw + g] = input.Normalise(unit[kXw + g]);
        unit[kHu + g] = recurrent[0].Normalise(unit[kHu + g]);
      }
    });
    Cell cell;
    cell.Activate(share, job.p);
    share.ForEach([&, this](auto unit) LN_INLINED {
      P next[kStates];
      cell.Advance(unit, job.p, next);
      if (job.p.zoneout) next[0] = Zoneout<Math>(unit[Cell::kZoneout], unit[kState], next[0]);
      LN_UNROLLED(i, kStates) unit[kState + i] = storage.Round(next[i]);
    });
  }

  template <class Share>
  LN_DEVICE void Emit(Share& share) const {
    void* const states[] = {job.t.new_h, job.t.new_c};
    LN_UNROLLED(i, kStates) Base::template Put<1>(share, kState + i, states[i], row);
    if (!Base::HasOutput()) return;
    if (!Base::OutputIsState())
      share.ForEach([&, this](auto unit) LN_INLINED { unit[kState] = 0; });
    Base::template Put<1>(share, kState, job.t.y, Base::Output());
  }
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_VISIT_FORWARD_CUH_
