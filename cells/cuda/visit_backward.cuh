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
  using Base::flags_, Base::input_, Base::output_, Base::first_, Base::notes_;
  static constexpr int kGates = Cell::kGates, kStates = Cell::kStates, kXw = Cell::kXw,
                       kHu = Cell::kHu, kState = Cell::kState, kZoneout = Cell::kZoneout,
                       kDropout = Cell::kDropout, kGradient = Cell::kGradient;
  static constexpr int kDy = kGradient + kStates, kProduct = kDy + 1;

 public:
  using Base::Base, Base::job, Base::row, Base::step;
  static constexpr int kFields = kProduct + 1;

  // Whatever does not need the later step's product comes before it, or after the next factor.
  template <class Share, class Link>
  LN_DEVICE void Run(Share& share, Cell cell, const Link& link) {
    Base::FetchMask();
    if (Base::arrives_) {
      notes_.flags = first_ ? Flags{} : Base::FetchFlags(input_ + job.input.step);
      notes_.largest = first_ || !Guarded() ? 0 : static_cast<const P*>(job.largest)[row];
    }
    WithStorageSize<P>(job.p.dtype, [&, this](auto as) LN_INLINED { Fetch(as, share, link); });
    const bool live = flags_.live, has_dy = Base::HasOutput() && Base::OutputIsState();
    WithStorage<P>(job.p.dtype, [&, this](auto as) LN_INLINED { Unpack(as, share, has_dy); });
    if (live) {
      cell.Recompute(share, job);
      if constexpr (!Link::kResident) RecomputeOutput(share, cell);
    }
    const P entering = Guarded() && has_dy ? Length<P, 1>(share, kDy) : 0;
    if (!first_) link.template Receive<1>(*this, share, kProduct);
    FinishLaterStep(share, entering);
    share.ForEach([&, this](auto unit) LN_INLINED { unit[kGradient] += unit[kDy]; });

    if (live) {
      ThroughCell(share, cell);
    } else {
      share.Any(false);  // In place of the sums' barriers.
      // These become its results.
      share.ForEach([&](auto unit) LN_INLINED { LN_UNROLLED(i, kState + 1) unit[i] = 0; });
    }
    if (step >= 0) link.template Send<kGates>(*this, share, kHu);
    if (live) Conclude(share, cell);
    WithStorage<P>(job.p.dtype, [&, this](auto as) LN_INLINED { Emit(as, share); });
    notes_.flags = flags_;
    // All threads store the same number, and a barrier has followed every load of the last.
    if (Base::leaves_ && Guarded()) static_cast<P*>(job.largest)[row] = notes_.largest;
  }

 private:
  LN_DEVICE bool Guarded() const { return job.template numbers<P>().growth != 0; }

  template <class As, class Share, class Link>
  LN_DEVICE void Fetch(As as, Share& share, const Link& link) const {
    const LnCellTensors& t = job.t;
    share.ForEach([&, this](auto unit) LN_INLINED {
      // Loads come first: the compiler would not move one past a store to a field in memory.
      P got[kZoneout];
      const P product = first_ ? 0 : link.Fetch(as, *this, unit, 1, 0);
      unit.present &= step >= 0;
      LN_UNROLLED(g, kGates) {
        got[kXw + g] = Base::Fetch(as, t.xw, input_, unit, kGates, g);
        got[kHu + g] = Base::Fetch(as, t.saved_products, input_, unit, kGates, g);
      }
      LN_UNROLLED(i, kStates) {
        Base::WithState(as, i, [&, this](auto state) LN_INLINED {
          got[kState + i] = Base::Fetch(state, t.saved_states[i], input_, unit);
        });
      }
      unit.present &= t.dy && Base::HasOutput();
      unit[kDy] = Base::Fetch(as, t.dy, output_, unit);
      unit[kProduct] = product;
      LN_UNROLLED(i, kZoneout) unit[i] = got[i];
    });
    Base::FetchZoneout(as, share, kZoneout);
    Base::template FetchRow<Cell>(as, share, kGradient, t.dnew_states);
    if (Link::kResident && step >= Base::kAhead) {
      const int at = input_ - Base::kAhead * job.input.step;
      Base::Foresee(as, share, t.xw, at, kGates);
      Base::Foresee(as, share, t.saved_products, at, kGates);
      Base::Foresee(as, share, t.dy, output_ - Base::kAhead * job.output.step, 1);
      LN_UNROLLED(i, kStates) {
        Base::WithState(as, i, [&, this](auto state) LN_INLINED {
          Base::Foresee(state, share, t.saved_states[i], at, 1);
        });
      }
    }
  }

  // Turns what was fetched into values.
  template <class As, class Share>
  LN_DEVICE void Unpack(As as, Share& share, bool has_dy) const {
    Base::template UnpackRow<Cell>(as, share, kGradient);
    share.ForEach([&, this](auto unit) LN_INLINED {
      LN_UNROLLED(g, kGates) {
        unit[kXw + g] = As::Value(unit[kXw + g]) + unit.Parameter(Cell::kParameters + g);
        unit[kHu + g] = As::Value(unit[kHu + g]);
      }
      LN_UNROLLED(i, kStates) {
        Base::WithState(as, i, [&](auto state) LN_INLINED {
          unit[kState + i] = state.Value(unit[kState + i]);
        });
      }
      unit[kZoneout] = As::Value(unit[kZoneout]);
      unit[kDy] = has_dy ? As::Value(unit[kDy]) : 0;
    });
  }

  template <class Share>
  LN_DEVICE void RecomputeOutput(Share& share, const Cell& cell) const {
    if (!job.projected) return;
    share.ForEach([&, this](auto unit) LN_INLINED {
      P next[kStates];
      cell.Advance(unit, job, next);
      unit[kState] = next[0];
    });
  }

  // `entering` is the norm of this step's dy, which the later step's bound does not yet include.
  template <class Share>
  LN_DEVICE void FinishLaterStep(Share& share, P entering) const {
    const Numbers<P>& numbers = job.template numbers<P>();
    const bool flows = notes_.flags.live && !notes_.flags.reset;
    P& largest = notes_.largest;
    // If no element exceeds its even share of the bound, the norm is within it, and needs no sum.
    bool doubtful = first_;
    share.ForEach([&, this](auto unit) LN_INLINED {
      unit[kGradient] += flows ? unit[kProduct] * unit[kDropout] : 0;
      LN_UNROLLED(i, kStates) {
        doubtful |= flows & unit.present & (fabs(unit[kGradient + i]) > numbers.growth_each * largest);
      }
    });
    if (!Guarded()) return;
    if (share.Any(doubtful)) {
      const P length = Length<P, kStates>(share, kGradient);
      if (first_ && length > largest) largest = length;
      Limit<kStates>(share, kGradient, length, numbers.growth * largest);
    }
    if (entering > largest) largest = entering;
  }

  template <class Share>
  LN_DEVICE void ThroughCell(Share& share, Cell& cell) const {
    share.ForEach([&, this](auto unit) LN_INLINED {
      const P dh = unit[kGradient], weight = unit[kZoneout];
      unit[kGradient] = dh * (1 - weight);
      unit[kZoneout] = job.p.zoneout ? dh * weight : 0;
    });
    cell.Differentiate(share, job);
  }

  // What a live step has left once dhu is on its way.
  template <class Share>
  LN_DEVICE void Conclude(Share& share, const Cell& cell) const {
    cell.Conclude(share, job);
    share.ForEach([&, this](auto unit) LN_INLINED {
      unit[kState] *= unit[kDropout];
      unit[kGradient] += unit[kZoneout];
      LN_UNROLLED(i, kStates) unit[kGradient + i] = flags_.reset ? 0 : unit[kGradient + i];
    });
  }

  template <class As, class Share>
  LN_DEVICE void Emit(As as, Share& share) const {
    const LnCellTensors& t = job.t;
    Base::template PutRow<Cell>(as, share, kGradient, t.dstates);
    if (step < 0) return;
    Base::template Put<kGates>(as, share, kXw, t.dxw, input_);
    Base::template Put<kGates>(as, share, kHu, t.dhu, input_);
    Base::template Put<1>(as, share, kState, t.h_in, input_);
  }
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_VISIT_BACKWARD_CUH_
