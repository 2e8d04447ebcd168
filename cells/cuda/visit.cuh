// One visit to a row (see Job): where its data is, and what the mask says of it.
//
// A visit reaches the products through a link:
//
//   link.Fetch(as, visit, unit, parts, part)   may start to load the last product's result
//   link.Receive<parts>(visit, share, field)   leaves that result in the fields that Fetch filled
//   link.Send<parts>(visit, share, field)      gives the next product its factor
//
// Every visit but the first receives, masked or not, and passes a barrier before it sends.
#ifndef LN_CELLS_CUDA_VISIT_CUH_
#define LN_CELLS_CUDA_VISIT_CUH_

#include "cells/cuda/gru.cuh"
#include "cells/cuda/lstm.cuh"

namespace ln::cuda {

// As loaded: comparing them would wait for the loads.
struct Flags {
  uint32_t live = 0, reset = 0;
};

// What a row's visits hand on besides its fields.
template <class P>
struct RowNotes {
  int first_live = INT_MAX;
  Flags flags;  // of the last visit
  P largest = 0;
};

// All of this is the same for the whole team.
template <class P>
class Visit {
 public:
  // `turn` counts a row's visits from 0. A row that `stays` is the team's only one, so its state
  // and notes need not leave for memory between visits.
  LN_DEVICE Visit(const Job& job, Direction direction, int row, int turn, bool stays,
                  RowNotes<P>& notes)
      : job(job),
        row(row),
        step(direction == kBackward ? job.steps - 1 - turn : turn - !job.single),
        first_(turn == 0),
        last_(job.single || turn == job.steps),
        arrives_(first_ || !stays),
        leaves_(last_ || !stays),
        input_(job.input.At(row, step)),
        output_(job.output.At(row, step)),
        notes_(notes) {}

  // Starts to load a unit's element of row `at` of a tensor, whose rows have `parts` for each unit.
  template <class As, class Unit>
  LN_DEVICE P Fetch(As, const void* tensor, int at, Unit unit, int parts = 1,
                    int part = 0) const {
    const auto* const from = Address<const typename As::T>(tensor, at, unit, parts, part);
    return unit.present ? As::Fetch(from, 0, 0) : 0;
  }

  // Writes kParts fields of each unit to row `at` of a tensor, if there is one.
  template <int kParts, class As, class Share>
  LN_DEVICE void Put(As, Share& share, int field, void* tensor, int at) const {
    if (!tensor) return;
    using T = typename As::T;
    share.ForEach([&, this](auto unit) LN_INLINED {
      LN_UNROLLED(i, kParts) {
        T* const to = Address<T>(tensor, at, unit, kParts, i);
        const T value = Narrow<T>(unit[field + i]);
        if (unit.present) *to = value;
      }
    });
  }

  const Job& job;
  const int row, step;

 protected:
  template <class T, class Void, class Unit>
  LN_DEVICE T* Address(Void* tensor, int at, Unit unit, int parts, int part) const {
    T* const start = PastInGlobal(Past(static_cast<T*>(tensor), at, parts * job.units), unit.first);
    return (part ? PastInGlobal(start, job.units, part) : start) + unit.offset;
  }

  // Calls body(storage) for the caller's tensors of state i. The others' storage is `as`.
  template <class As, class Body>
  LN_DEVICE void WithState(As as, int i, Body body) const {
    if (As::kNarrow && i == 1 && job.p.wide_state) {
      body(Storage<P>{});
    } else {
      body(as);
    }
  }

  // A row that arrives loads its dropout, and its states or their gradients: at first `given`.
  template <class Cell, class As, class Share, class Given>
  LN_DEVICE void FetchRow(As as, Share& share, int field, const Given& given) const {
    if (!arrives_) return;
    share.ForEach([&, this](auto unit) LN_INLINED {
      // Loads come first: the compiler would not move one past a store to a field in memory.
      P got[Cell::kStates];
      LN_UNROLLED(i, Cell::kStates) {
        if (first_) {
          WithState(as, i, [&](auto state) LN_INLINED { got[i] = Fetch(state, given[i], row, unit); });
        } else {
          got[i] = Fetch(Storage<P>{}, job.running[i], row, unit);
        }
      }
      unit[Cell::kDropout] = job.t.dropout ? Fetch(as, job.t.dropout, row, unit) : 0;
      LN_UNROLLED(i, Cell::kStates) unit[field + i] = got[i];
    });
  }
  template <class Cell, class As, class Share>
  LN_DEVICE void UnpackRow(As as, Share& share, int field) const {
    if (!arrives_) return;
    share.ForEach([&, this](auto unit) LN_INLINED {
      unit[Cell::kDropout] = job.t.dropout ? As::Value(unit[Cell::kDropout]) : 1;
      if (!first_) return;
      LN_UNROLLED(i, Cell::kStates) {
        WithState(as, i, [&](auto state) LN_INLINED { unit[field + i] = state.Value(unit[field + i]); });
      }
    });
  }
  // One that leaves stores them: at last in `wanted`.
  template <class Cell, class As, class Share, class Wanted>
  LN_DEVICE void PutRow(As as, Share& share, int field, const Wanted& wanted) const {
    if (!leaves_) return;
    LN_UNROLLED(i, Cell::kStates) {
      if (last_) {
        WithState(as, i, [&](auto state) LN_INLINED { Put<1>(state, share, field + i, wanted[i], row); });
      } else {
        Put<1>(Storage<P>{}, share, field + i, job.running[i], row);
      }
    }
  }

  // Brings row `at` of a tensor into L2, a line for each of the team's first threads.
  template <class As, class Share>
  LN_DEVICE void Foresee(As, Share& share, const void* tensor, int at, int parts) const {
    constexpr int kLine = 128 / sizeof(typename As::T);
    const auto* const start = Past(static_cast<const typename As::T*>(tensor), at, parts * job.units);
    share.ForEach([&, this](auto unit) LN_INLINED {
      const int line = unit.first + unit.offset;
      if (line * kLine < parts * job.units) Prefetch(Past(start, line, kLine));
    });
  }

  LN_DEVICE bool HasOutput() const {
    return job.p.return_sequences ? step >= 0 : step == job.steps - 1;
  }

  LN_DEVICE Flags FetchFlags(int at) const {
    return {job.t.mask ? job.t.mask[at] : 1u, job.t.reset ? job.t.reset[at] : 0u};
  }

  LN_DEVICE void FetchMask() {
    if (step >= 0) flags_ = FetchFlags(input_);
    if (!arrives_ || !job.t.mask || job.p.zero_masked_output) return;
    // Every thread stores what it will later load, so no barrier is needed.
    if (first_) job.first_live[row] = FindFirstLive();
    notes_.first_live = job.first_live[row];
  }

  // A masked step's previous output is the state h, once the row has had a live step.
  LN_DEVICE bool OutputIsState() const { return flags_.live || step > notes_.first_live; }

  template <class As, class Share>
  LN_DEVICE void FetchZoneout(As as, Share& share, int field) const {
    share.ForEach([&](auto unit) LN_INLINED { unit[field] = 0; });
    if (job.p.zoneout == LN_ZONEOUT_NONE || step < 0) return;
    share.ForEach([&, this](auto unit) LN_INLINED {
      unit[field] = job.p.zoneout == LN_ZONEOUT_SCALAR ? As::Fetch(job.t.zoneout, 0, 0)
                                                       : Fetch(as, job.t.zoneout, input_, unit);
    });
  }

  // How many steps ahead a row that stays is foreseen: enough for a trip to the card's memory.
  static constexpr int kAhead = 2;

  const bool first_, last_, arrives_, leaves_;
  const int input_, output_;  // rows of the tensors that are like xw, and like y
  Flags flags_;
  RowNotes<P>& notes_;

 private:
  LN_DEVICE int FindFirstLive() const {
    int s = threadIdx.x % kWarp;
#pragma unroll 1
    while (s < job.steps && !job.t.mask[job.input.At(row, s)]) s += kWarp;
#pragma unroll 1
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      const int other = __shfl_xor_sync(0xffffffff, s, distance);
      s = other < s ? other : s;
    }
    return s;
  }
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_VISIT_CUH_
