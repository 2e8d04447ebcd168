// A row's step going forward, for every kind of cell and both loops.
#ifndef LN_CELLS_CUDA_VISIT_FORWARD_CUH_
#define LN_CELLS_CUDA_VISIT_FORWARD_CUH_

#include "cells/cuda/visit.cuh"

namespace ln::cuda {

template <class Cell, class P = typename Cell::P>
class ForwardVisit : public Visit<P> {
  using Base = Visit<P>;
  using Base::flags_, Base::input_, Base::output_;
  static constexpr int kGates = Cell::kGates, kStates = Cell::kStates, kXw = Cell::kXw,
                       kHu = Cell::kHu, kState = Cell::kState, kDropout = Cell::kDropout;
  // hu before its norm, kept so that storing it does not delay the next product.
  static constexpr int kSaved = Cell::kCommonFields;

 public:
  using Base::job, Base::row, Base::step, Base::first;
  static constexpr int kFields = kSaved + kGates;

  // `turn` counts a row's visits from 0.
  LN_DEVICE ForwardVisit(const Job& job, int64_t row, int64_t turn)
      : Base(job, row, job.single ? 0 : turn - 1, turn == 0) {}

  template <class Share, class Link>
  LN_DEVICE void Fetch(Share& share, const Link& link) {
    Base::FetchMask();
    WithStorageSize<P>(job.p.dtype, [&, this](auto as) LN_INLINED { FetchUnits(as, share, link); });
  }

  template <class Share, class Link>
  LN_DEVICE void Run(Share& share, const Link& link) {
    // Whatever does not need hu comes before it, and the stores after the next factor.
    WithStorage<P>(job.p.dtype, [&, this](auto as) LN_INLINED { Unpack(as, share); });
    Cell cell;
    if (flags_.live) {
      Base::template AddOffset<kGates>(share, kXw);
      cell.Prepare(share, job.p);
    }
    if (step >= 0) link.template Receive<kGates>(*this, share, kHu);
    // A reset drops the product that the old state gave.
    const bool counts = flags_.live && !flags_.reset;
    WithStorage<P>(job.p.dtype, [&](auto as) LN_INLINED {
      share.ForEach([&](auto unit) LN_INLINED {
        // Rounded, as backward will see it.
        LN_UNROLLED(g, kGates) {
          unit[kHu + g] = counts ? as.Round(unit[kHu + g]) : 0;
          unit[kSaved + g] = unit[kHu + g];
        }
      });
    });
    if (flags_.live) {
      Advance(share, cell);
    } else {
      __syncthreads();  // In place of the sums' barriers.
    }
    WithStorage<P>(job.p.dtype, [&, this](auto as) LN_INLINED { Emit(as, share, link); });
  }

 private:
  template <class As, class Share, class Link>
  LN_DEVICE void FetchUnits(As as, Share& share, const Link& link) const {
    const LnCellTensors& t = job.t;
    share.ForEach([&, this](auto unit) LN_INLINED {
      // Loads come first: the compiler would not move one past a store to a field in memory.
      P got[Cell::kOwn] = {};
      if (step >= 0) {
        LN_UNROLLED(g, kGates) {
          got[kXw + g] = Base::Fetch(as, t.xw, input_, unit, kGates, g);
          got[kHu + g] = link.Fetch(as, *this, unit, kGates, g);
        }
      }
      LN_UNROLLED(i, kStates) {
        got[kState + i] = Base::Fetch(as, first ? t.states[i] : t.new_states[i], row, unit);
      }
      got[Cell::kZoneout] = Base::FetchZoneout(as, unit);
      if (t.dropout) got[kDropout] = Base::Fetch(as, t.dropout, row, unit);
      LN_UNROLLED(i, Cell::kOwn) unit[i] = got[i];
    });
  }

  // Turns what was fetched into values, and saves the state that the step starts from.
  template <class As, class Share>
  LN_DEVICE void Unpack(As as, Share& share) const {
    const bool reset = flags_.live && flags_.reset;
    share.ForEach([&](auto unit) LN_INLINED {
      LN_UNROLLED(g, kGates) unit[kXw + g] = As::Value(unit[kXw + g]);
      LN_UNROLLED(i, kStates) unit[kState + i] = reset ? 0 : As::Value(unit[kState + i]);
      unit[Cell::kZoneout] = As::Value(unit[Cell::kZoneout]);
      unit[kDropout] = As::Value(unit[kDropout]);
    });
    if (step < 0) return;
    LN_UNROLLED(i, kStates) {
      Base::template Put<1>(as, share, kState + i, job.t.saved_states[i], input_);
    }
  }

  template <class Share>
  LN_DEVICE void Advance(Share& share, Cell& cell) const {
    cell.Activate(share, job.p);
    share.ForEach([&, this](auto unit) LN_INLINED {
      P next[kStates];
      cell.Advance(unit, job, next);
      if (job.p.zoneout) next[0] = Zoneout<Math>(unit[Cell::kZoneout], unit[kState], next[0]);
      LN_UNROLLED(i, kStates) unit[kState + i] = next[i];
    });
  }

  template <class As, class Share, class Link>
  LN_DEVICE void Emit(As as, Share& share, const Link& link) const {
    const LnCellTensors& t = job.t;
    // From the rounded state, which is what backward will see.
    share.ForEach([&, this](auto unit) LN_INLINED {
      unit[kDropout] = t.dropout ? As::Round(unit[kState]) * unit[kDropout] : unit[kState];
    });
    link.template Send<1>(as, *this, share, kDropout);
    if (step >= 0) Base::template Put<kGates>(as, share, kSaved, t.saved_products, input_);
    LN_UNROLLED(i, kStates) Base::template Put<1>(as, share, kState + i, t.new_states[i], row);
    if (!Base::HasOutput()) return;
    const bool is_state = Base::OutputIsState();
    share.ForEach([&](auto unit) LN_INLINED { unit[kState] = is_state ? unit[kState] : 0; });
    Base::template Put<1>(as, share, kState, t.y, output_);
  }
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_VISIT_FORWARD_CUH_
