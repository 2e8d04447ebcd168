// A row's step going back, for every kind of cell and both loops. It recomputes the forward step.
//
// The gradient of a step's old state is only whole once its product is, so the next visit finishes
// it and applies the guard.
#ifndef LN_CELLS_CUDA_VISIT_BACKWARD_CUH_
#define LN_CELLS_CUDA_VISIT_BACKWARD_CUH_

#include "cells/cuda/guard.cuh"
#include "cells/cuda/visit.cuh"

namespace ln::cuda {

template <class Cell, class Index, class P = typename Cell::P>
class BackwardVisit : public Visit<P, Index> {
  using Base = Visit<P, Index>;
  using Base::Has, Base::input_, Base::output_;
  static constexpr int kGates = Cell::kGates, kStates = Cell::kStates, kXw = Cell::kXw,
                       kHu = Cell::kHu, kState = Cell::kState, kZoneout = Cell::kZoneout,
                       kDropout = Cell::kDropout, kGradient = Cell::kGradient;
  static constexpr int kDy = kGradient + kStates, kProduct = kDy + 1, kOutgoing = kProduct + 1;

 public:
  using Base::job, Base::row;
  static constexpr int kFields = kOutgoing + 1;

  template <class Share>
  LN_DEVICE BackwardVisit(const Job& job, Share& share, int row, int turn, int count)
      : Base(job, kBackward, row, turn, count),
        measured_(Base::first_ ? job.steps : job.measured[row]),
        largest_(Base::first_ ? 0 : static_cast<const P*>(job.largest)[row]) {
    Base::template FetchRow<Cell>(share, kGradient, job.t.dnew_states);
  }

  // Starts to load what a visit reads.
  template <class Share, class Link>
  LN_DEVICE void Start(Share& share, const Link& link) const {
    const LnCellTensors& t = job.t;
    // The extra visit loads a step that it does not use, which costs the others less than a test.
    const int input = Has(Base::kStep) ? input_ : job.input.At(row, 0);
    if (Link::kMayProject && job.steps == 0) {
      return share.ForEach([](auto unit) LN_INLINED { unit[kDy] = 0; });
    }
    WithStorageSize<P>(job.p.dtype, [&, this](auto as) LN_INLINED {
      share.ForEach([&, this](auto unit) LN_INLINED {
        // Loads come first: the compiler would not move one past a store to a field in memory.
        P got[kZoneout];
        const P product = link.Fetch(as, *this, unit, 1, 0);
        LN_UNROLLED(g, kGates) {
          got[kXw + g] = Base::Fetch(as, t.xw, input, unit, kGates, g);
          got[kHu + g] = Base::Fetch(as, t.saved_products, input, unit, kGates, g);
        }
        LN_UNROLLED(i, kStates) {
          Base::WithState(as, i, [&, this](auto state) LN_INLINED {
            got[kState + i] = Base::Fetch(state, t.saved_states[i], input, unit);
          });
        }
        unit[kDy] = Has(Base::kIsState) ? Base::Fetch(as, t.dy, output_, unit) : 0;
        unit[kProduct] = product;
        LN_UNROLLED(i, kZoneout) unit[i] = got[i];
      });
    });
  }

  // Once for each stay, before its first Run.
  template <class Share>
  LN_DEVICE void Settle(Share& share) const {
    Base::template UnpackRow<Cell>(share, kGradient);
  }

  // Whatever does not need the later step's product comes before it, or after the next factor.
  template <class Share, class Link>
  LN_DEVICE void Run(Share& share, Cell cell, const Link& link) {
    WithStorage<P>(job.p.dtype, [&, this](auto as) LN_INLINED { Unpack(as, share); });
    if (LN_USUALLY(Has(Base::kLive))) {
      share.ForEach([&](auto unit) LN_INLINED {
        LN_UNROLLED(g, kGates) unit[kXw + g] += unit.Parameter(Cell::kParameters + g);
      });
      if (LN_RARELY(Has(Base::kZonedOut))) Base::LoadZoneout(share, kZoneout);
      cell.Recompute(share, job);
      if constexpr (Link::kMayProject) RecomputeOutput(share, cell);
      TakeIn(share, link);
      ThroughCell(share, cell);
      link.template Send<kGates>(*this, share, kHu);
      Conclude(share, cell);
    } else {
      TakeIn(share, link);
      share.Any(false);  // In place of the sums' barriers.
      if (!Has(Base::kStep)) return;
      // These become the masked step's results.
      share.ForEach([&](auto unit) LN_INLINED { LN_UNROLLED(i, kState) unit[i] = 0; });
      link.template Send<kGates>(*this, share, kHu);
    }
    WithStorage<P>(job.p.dtype, [&, this](auto as) LN_INLINED {
      Base::template Put<kGates>(as, share, kXw, job.t.dxw, input_, true);
      Base::template Put<kGates>(as, share, kHu, job.t.dhu, input_, true);
    });
  }

  template <class Share>
  LN_DEVICE void Leave(Share& share) const {
    Base::template PutRow<Cell>(share, kGradient, job.t.dstates);
    // All threads store the same numbers, and a barrier has followed every load of the last.
    if (Base::last_) return;
    job.measured[row] = measured_;
    static_cast<P*>(job.largest)[row] = largest_;
  }

 private:
  // Turns what was fetched into values. h_in is written at once, which frees an LSTM's h.
  template <class As, class Share>
  LN_DEVICE void Unpack(As as, Share& share) const {
    share.ForEach([&, this](auto unit) LN_INLINED {
      LN_UNROLLED(i, kState) unit[i] = As::Value(unit[i]);
      LN_UNROLLED(i, kStates) {
        Base::WithState(as, i, [&](auto state) LN_INLINED {
          unit[kState + i] = state.Value(unit[kState + i]);
        });
      }
      unit[kDy] = As::Value(unit[kDy]);
      unit[kOutgoing] = Has(Base::kLive) ? unit[kState] * unit[kDropout] : 0;
    });
    Base::template Put<1>(as, share, kOutgoing, job.t.h_in, input_, Has(Base::kSaves));
  }

  template <class Share>
  LN_DEVICE void RecomputeOutput(Share& share, const Cell& cell) const {
    if (!job.projected) return;
    share.ForEach([&, this](auto unit) LN_INLINED {
      P next[kStates];
      cell.Advance(unit, job, next);
      unit[kOutgoing] = next[0];
    });
    WithStorage<P>(job.p.dtype, [&, this](auto as) LN_INLINED {
      Base::template Put<1>(as, share, kOutgoing, job.t.h_in, input_, true);
    });
  }

  // Finishes the later step, and adds this one's dy.
  template <class Share, class Link>
  LN_DEVICE void TakeIn(Share& share, const Link& link) {
    const Numbers<P>& numbers = job.template numbers<P>();
    // If no element exceeds its even share of the bound, the norm is within it, and needs no sum.
    const P even_share = Has(Base::kLaterFlows) ? numbers.growth_each * largest_ : P{INFINITY};
    bool doubtful = Has(Base::kFirst);
    link.template Receive<1>(share, kProduct, Has(Base::kLaterFlows));
    share.ForEach([&](auto unit) LN_INLINED {
      unit[kGradient] += unit[kProduct] * unit[kDropout];
      LN_UNROLLED(i, kStates) doubtful |= unit.present & (fabs(unit[kGradient + i]) > even_share);
    });
    if (Has(Base::kGuarded) && LN_RARELY(share.Any(doubtful))) Guard(share);
    share.ForEach([&](auto unit) LN_INLINED { unit[kGradient] += unit[kDy]; });
  }

  // The bound only rises, so the later steps' dy are measured only now that it is in doubt.
  template <class Share>
  LN_DEVICE void Guard(Share& share) {
    const P length = Length<P, kStates>(share, kGradient);
    const P growth = job.template numbers<P>().growth;
    if (Has(Base::kFirst) && length > largest_) largest_ = length;
#pragma unroll 1
    while (Uniform(measured_ - 1 > Base::step_)) {
      if (!Uniform(Base::OutputIsState(--measured_))) continue;
      WithStorage<P>(job.p.dtype, [&, this](auto as) LN_INLINED {
        share.ForEach([&, this](auto unit) LN_INLINED {
          unit[kProduct] = as.Value(Base::Fetch(as, job.t.dy, job.output.At(row, measured_), unit));
        });
      });
      const P entering = Length<P, 1>(share, kProduct);
      if (entering > largest_) largest_ = entering;
    }
    Limit<kStates>(share, kGradient, length, growth * largest_);
  }

  // dy's field takes the gradient that zoneout leads past the cell.
  template <class Share>
  LN_DEVICE void ThroughCell(Share& share, Cell& cell) const {
    share.ForEach([&, this](auto unit) LN_INLINED {
      unit[kDy] = Has(Base::kZonedOut) ? unit[kGradient] * unit[kZoneout] : 0;
      unit[kGradient] *= 1 - unit[kZoneout];
    });
    cell.Differentiate(share, job);
  }

  // What a live step has left once dhu is on its way.
  template <class Share>
  LN_DEVICE void Conclude(Share& share, const Cell& cell) const {
    cell.Conclude(share, job);
    share.ForEach([&, this](auto unit) LN_INLINED {
      unit[kGradient] += unit[kDy];
      LN_UNROLLED(i, kStates) unit[kGradient + i] = Has(Base::kReset) ? 0 : unit[kGradient + i];
    });
  }

  int measured_;  // See Job.
  P largest_;
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_VISIT_BACKWARD_CUH_
