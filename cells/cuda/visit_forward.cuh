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
                       kHu = Cell::kHu, kState = Cell::kState;
  // hu before its norm, kept so that storing it does not delay the next product.
  static constexpr int kSaved = Cell::kCommonFields;
  static constexpr int kOutgoing = kXw;  // which is free once the cell has run

 public:
  using Base::Base, Base::job, Base::row, Base::step;
  static constexpr int kFields = kSaved + kGates;

  // Whatever does not need hu comes before it, and the stores come after the next factor.
  template <class Share, class Link>
  LN_DEVICE void Run(Share& share, Cell cell, const Link& link) {
    Base::FetchMask();
    WithStorageSize<P>(job.p.dtype, [&, this](auto as) LN_INLINED { Fetch(as, share, link); });
    WithStorage<P>(job.p.dtype, [&, this](auto as) LN_INLINED { Unpack(as, share); });
    if (flags_.live) cell.Prepare(share, job);
    if (step >= 0) link.template Receive<kGates>(*this, share, kHu);
    // A reset drops the product that the old state gave.
    const bool counts = flags_.live && !flags_.reset;
    share.ForEach([&](auto unit) LN_INLINED {
      LN_UNROLLED(g, kGates) unit[kSaved + g] = unit[kHu + g] = counts ? unit[kHu + g] : 0;
    });
    if (flags_.live) {
      Advance(share, cell);
    } else {
      share.Any(false);  // In place of the sums' barriers.
    }
    share.ForEach([&](auto unit) LN_INLINED { unit[kOutgoing] = unit[kState] * unit[Cell::kDropout]; });
    link.template Send<1>(*this, share, kOutgoing);
    WithStorage<P>(job.p.dtype, [&, this](auto as) LN_INLINED { Emit(as, share); });
  }

 private:
  template <class As, class Share, class Link>
  LN_DEVICE void Fetch(As as, Share& share, const Link& link) const {
    share.ForEach([&, this](auto unit) LN_INLINED {
      // Loads come first: the compiler would not move one past a store to a field in memory.
      P got[kState] = {};
      unit.present &= step >= 0;
      LN_UNROLLED(g, kGates) {
        got[kXw + g] = Base::Fetch(as, job.t.xw, input_, unit, kGates, g);
        got[kHu + g] = link.Fetch(as, *this, unit, kGates, g);
      }
      LN_UNROLLED(i, kState) unit[i] = got[i];
    });
    Base::FetchZoneout(as, share, Cell::kZoneout);
    Base::template FetchRow<Cell>(as, share, kState, job.t.states);
    if (Link::kResident && step + Base::kAhead < job.steps) {
      Base::Foresee(as, share, job.t.xw, input_ + Base::kAhead * job.input.step, kGates);
    }
  }

  // Turns what was fetched into values, and saves the state that the step starts from.
  template <class As, class Share>
  LN_DEVICE void Unpack(As as, Share& share) const {
    Base::template UnpackRow<Cell>(as, share, kState);
    const bool reset = flags_.live && flags_.reset;
    share.ForEach([&](auto unit) LN_INLINED {
      LN_UNROLLED(g, kGates) {
        unit[kXw + g] = As::Value(unit[kXw + g]) + unit.Parameter(Cell::kParameters + g);
      }
      LN_UNROLLED(i, kStates) unit[kState + i] = reset ? 0 : unit[kState + i];
      unit[Cell::kZoneout] = As::Value(unit[Cell::kZoneout]);
    });
    if (step < 0) return;
    LN_UNROLLED(i, kStates) {
      Base::WithState(as, i, [&, this](auto state) LN_INLINED {
        Base::template Put<1>(state, share, kState + i, job.t.saved_states[i], input_);
      });
    }
  }

  template <class Share>
  LN_DEVICE void Advance(Share& share, Cell& cell) const {
    cell.Activate(share, job);
    share.ForEach([&, this](auto unit) LN_INLINED {
      P next[kStates];
      cell.Advance(unit, job, next);
      if (job.p.zoneout) next[0] = Zoneout<Math>(unit[Cell::kZoneout], unit[kState], next[0]);
      LN_UNROLLED(i, kStates) unit[kState + i] = next[i];
    });
  }

  template <class As, class Share>
  LN_DEVICE void Emit(As as, Share& share) const {
    if (step >= 0) Base::template Put<kGates>(as, share, kSaved, job.t.saved_products, input_);
    Base::template PutRow<Cell>(as, share, kState, job.t.new_states);
    if (!Base::HasOutput()) return;
    const bool is_state = Base::OutputIsState();
    share.ForEach([&](auto unit) LN_INLINED { unit[kOutgoing] = is_state ? unit[kState] : 0; });
    Base::template Put<1>(as, share, kOutgoing, job.t.y, output_);
  }
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_VISIT_FORWARD_CUH_
