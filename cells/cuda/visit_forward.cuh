// A row's step going forward, for every kind of cell and both loops.
#ifndef LN_CELLS_CUDA_VISIT_FORWARD_CUH_
#define LN_CELLS_CUDA_VISIT_FORWARD_CUH_

#include "cells/cuda/visit.cuh"

namespace ln::cuda {

template <class Cell, class Index, class P = typename Cell::P>
class ForwardVisit : public Visit<P, Index> {
  using Base = Visit<P, Index>;
  using Base::Has, Base::input_, Base::output_;
  static constexpr int kGates = Cell::kGates, kStates = Cell::kStates, kXw = Cell::kXw,
                       kHu = Cell::kHu, kState = Cell::kState;
  // hu before its norm, and the old states, kept so that storing them does not delay the product.
  static constexpr int kSaved = Cell::kCommonFields, kSavedState = kSaved + kGates;
  static constexpr int kOutgoing = kXw;  // which is free once the cell has run

 public:
  using Base::job;
  static constexpr int kFields = kSavedState + kStates;

  template <class Share>
  LN_DEVICE ForwardVisit(const Job& job, Share& share, int row, int turn, int count)
      : Base(job, kForward, row, turn, count) {
    Base::template FetchRow<Cell>(share, kState, job.t.states);
  }

  // Starts to load what a visit reads.
  template <class Share, class Link>
  LN_DEVICE void Start(Share& share, const Link& link) const {
    if (!Has(Base::kLive)) return;
    WithStorageSize<P>(job.p.dtype, [&, this](auto as) LN_INLINED {
      share.ForEach([&, this](auto unit) LN_INLINED {
        // Loads come first: the compiler would not move one past a store to a field in memory.
        P got[kState];
        LN_UNROLLED(g, kGates) {
          got[kXw + g] = Base::Fetch(as, job.t.xw, input_, unit, kGates, g);
          got[kHu + g] = link.Fetch(as, *this, unit, kGates, g);
        }
        LN_UNROLLED(i, kState) unit[i] = got[i];
      });
    });
  }

  // Once for each stay, before its first Run.
  template <class Share>
  LN_DEVICE void Settle(Share& share) const {
    Base::template UnpackRow<Cell>(share, kState);
  }

  // Whatever does not need hu comes before it, and the stores come after the next factor.
  template <class Share, class Link>
  LN_DEVICE void Run(Share& share, Cell cell, const Link& link) const {
    share.ForEach([&, this](auto unit) LN_INLINED {
      LN_UNROLLED(i, kStates) {
        unit[kSavedState + i] = unit[kState + i] = Has(Base::kReset) ? 0 : unit[kState + i];
      }
    });
    if (LN_USUALLY(Has(Base::kLive))) {
      WithStorage<P>(job.p.dtype, [&](auto as) LN_INLINED {
        share.ForEach([&](auto unit) LN_INLINED {
          LN_UNROLLED(g, kGates) {
            unit[kXw + g] = as.Value(unit[kXw + g]) + unit.Parameter(Cell::kParameters + g);
          }
        });
      });
      if (LN_RARELY(Has(Base::kZonedOut))) Base::LoadZoneout(share, Cell::kZoneout);
      cell.Prepare(share, job);
      // A reset drops the product that the old state gave.
      Receive(share, link, !Has(Base::kReset));
      Advance(share, cell);
    } else {
      Receive(share, link, false);
      share.Any(false);  // In place of the sums' barriers.
    }
    share.ForEach([&](auto unit)
                      LN_INLINED { unit[kOutgoing] = unit[kState] * unit[Cell::kDropout]; });
    link.template Send<1>(*this, share, kOutgoing);
    WithStorage<P>(job.p.dtype, [&, this](auto as) LN_INLINED { Emit(as, share); });
  }

  template <class Share>
  LN_DEVICE void Leave(Share& share) const {
    Base::template PutRow<Cell>(share, kState, job.t.new_states);
  }

 private:
  template <class Share, class Link>
  static LN_DEVICE void Receive(Share& share, const Link& link, bool wanted) {
    link.template Receive<kGates>(share, kHu, wanted);
    share.ForEach([&](auto unit) LN_INLINED {
      LN_UNROLLED(g, kGates) unit[kSaved + g] = unit[kHu + g];
    });
  }

  template <class Share>
  LN_DEVICE void Advance(Share& share, Cell& cell) const {
    cell.Activate(share, job);
    share.ForEach([&, this](auto unit) LN_INLINED {
      P next[kStates];
      cell.Advance(unit, job, next);
      if (Has(Base::kZonedOut))
        next[0] = Zoneout<Math>(unit[Cell::kZoneout], unit[kState], next[0]);
      LN_UNROLLED(i, kStates) unit[kState + i] = next[i];
    });
  }

  template <class As, class Share>
  LN_DEVICE void Emit(As as, Share& share) const {
    const LnCellTensors& t = job.t;
    share.ForEach([&, this](auto unit)
                      LN_INLINED { unit[kOutgoing] = Has(Base::kIsState) ? unit[kState] : 0; });
    Base::template Put<1>(as, share, kOutgoing, t.y, output_, Has(Base::kOutput));
    Base::template Put<kGates>(as, share, kSaved, t.saved_products, input_, Has(Base::kSaves));
    LN_UNROLLED(i, kStates) {
      Base::WithState(as, i, [&, this](auto state) LN_INLINED {
        Base::template Put<1>(state, share, kSavedState + i, t.saved_states[i], input_,
                              Has(Base::kSavesState << i));
      });
    }
  }
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_VISIT_FORWARD_CUH_
