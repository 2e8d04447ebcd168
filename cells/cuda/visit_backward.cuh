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
  using Base::flags_, Base::input_, Base::output_;
  static constexpr int kGates = Cell::kGates, kStates = Cell::kStates, kXw = Cell::kXw,
                       kHu = Cell::kHu, kState = Cell::kState, kZoneout = Cell::kZoneout,
                       kDropout = Cell::kDropout, kGradient = Cell::kGradient;
  static constexpr int kDy = kGradient + kStates, kProduct = kDy + 1;

 public:
  using Base::job, Base::row, Base::step, Base::first;
  static constexpr int kFields = kProduct + 1;

  // `turn` counts a row's visits from 0.
  LN_DEVICE BackwardVisit(const Job& job, int64_t row, int64_t turn)
      : Base(job, row, job.p.steps - 1 - turn, turn == 0) {}

  template <class Share, class Link>
  LN_DEVICE void Fetch(Share& share, const Link& link) {
    Base::FetchMask();
    if (!first) later_ = Base::FetchFlags(input_ + job.input.step);
    if (Guarded() && !first) largest_ = static_cast<const P*>(job.largest)[row];
    WithStorageSize<P>(job.p.dtype, [&, this](auto as) LN_INLINED { FetchUnits(as, share, link); });
  }

  template <class Share, class Link>
  LN_DEVICE void Run(Share& share, const Link& link) {
    const bool live = flags_.live, has_dy = Base::HasOutput() && Base::OutputIsState();
    WithStorage<P>(job.p.dtype, [&, this](auto as) LN_INLINED { Unpack(as, share, has_dy); });
    // Whatever does not need the later step's product comes before it.
    Cell cell;
    if (live) {
      Base::template AddOffset<kGates>(share, kXw);
      cell.Recompute(share, job.p);
      if constexpr (Link::kMayProject) RecomputeOutput(share, cell);
    }
    const P entering = Guarded() && has_dy ? Length<P, 1>(share, kDy) : 0;
    if (!first) link.template Receive<1>(*this, share, kProduct);
    FinishLaterStep(share, entering);
    share.ForEach([&, this](auto unit) LN_INLINED { unit[kGradient] += unit[kDy]; });

    if (live) {
      ThroughCell(share, cell);
    } else {
      __syncthreads();  // In place of the sums' barriers.
    }
    WithStorage<P>(job.p.dtype, [&, this](auto as) LN_INLINED {
      if (step >= 0) link.template Send<kGates>(as, *this, share, kHu);
    });
    if (live) Conclude(share, cell);
    WithStorage<P>(job.p.dtype, [&, this](auto as) LN_INLINED { Emit(as, share); });
  }

 private:
  LN_DEVICE bool Guarded() const { return job.p.max_gradient_growth != 0; }

  template <class As, class Share, class Link>
  LN_DEVICE void FetchUnits(As as, Share& share, const Link& link) const {
    const LnCellTensors& t = job.t;
    share.ForEach([&, this](auto unit) LN_INLINED {
      // Loads come first: the compiler would not move one past a store to a field in memory.
      P got[kFields] = {};
      if (step >= 0) {
        LN_UNROLLED(g, kGates) {
          got[kXw + g] = Base::Fetch(as, t.xw, input_, unit, kGates, g);
          got[kHu + g] = Base::Fetch(as, t.saved_products, input_, unit, kGates, g);
        }
        LN_UNROLLED(i, kStates) got[kState + i] = Base::Fetch(as, t.saved_states[i], input_, unit);
        if (t.dy && Base::HasOutput()) got[kDy] = Base::Fetch(as, t.dy, output_, unit);
      }
      got[kZoneout] = Base::FetchZoneout(as, unit);
      if (t.dropout) got[kDropout] = Base::Fetch(as, t.dropout, row, unit);
      if (first) {
        LN_UNROLLED(i, kStates) got[kGradient + i] = Base::Fetch(as, t.dnew_states[i], row, unit);
      } else {
        LN_UNROLLED(i, kStates) {
          got[kGradient + i] = Base::Fetch(Storage<P>{}, job.gradients[i], row, unit);
        }
        got[kProduct] = link.Fetch(as, *this, unit, 1, 0);
      }
      LN_UNROLLED(i, kFields) {
        if (i < Cell::kOwn || i >= kGradient) unit[i] = got[i];
      }
    });
  }

  // Turns what was fetched into values.
  template <class As, class Share>
  LN_DEVICE void Unpack(As, Share& share, bool has_dy) const {
    share.ForEach([&, this](auto unit) LN_INLINED {
      // A masked step's xw, hu and h become its results, which are zeros.
      LN_UNROLLED(i, kZoneout) unit[i] = flags_.live ? As::Value(unit[i]) : 0;
      unit[kZoneout] = As::Value(unit[kZoneout]);
      unit[kDropout] = job.t.dropout ? As::Value(unit[kDropout]) : 1;
      unit[kDy] = has_dy ? As::Value(unit[kDy]) : 0;
      LN_UNROLLED(i, kStates) {
        if (first) unit[kGradient + i] = As::Value(unit[kGradient + i]);
      }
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
    const bool flows = later_.live && !later_.reset;
    share.ForEach([&, this](auto unit) LN_INLINED {
      unit[kGradient] += flows ? unit[kProduct] * unit[kDropout] : 0;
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
    cell.Conclude(share, job.p);
    share.ForEach([&, this](auto unit) LN_INLINED {
      unit[kState] *= unit[kDropout];
      unit[kGradient] += unit[kZoneout];
      LN_UNROLLED(i, kStates) unit[kGradient + i] = flags_.reset ? 0 : unit[kGradient + i];
    });
  }

  template <class As, class Share>
  LN_DEVICE void Emit(As as, Share& share) const {
    const LnCellTensors& t = job.t;
    LN_UNROLLED(i, kStates) {
      if (job.single || step < 0) {
        Base::template Put<1>(as, share, kGradient + i, t.dstates[i], row);
      } else {
        Base::template Put<1>(Storage<P>{}, share, kGradient + i, job.gradients[i], row);
      }
    }
    if (step < 0) return;
    Base::template Put<kGates>(as, share, kXw, t.dxw, input_);
    Base::template Put<kGates>(as, share, kHu, t.dhu, input_);
    Base::template Put<1>(as, share, kState, t.h_in, input_);
  }

  typename Base::Flags later_;
  P largest_ = 0;
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_VISIT_BACKWARD_CUH_
