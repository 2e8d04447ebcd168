// A row's visits (see Job): where its data is, and what the mask says of it.
//
// A row arrives at a team, has up to kLongestStay visits there, and leaves. Meanwhile its state
// stays in the team's fields. The visits reach the products through a link:
//
//   link.Fetch(as, visit, unit, parts, part)   may start to load the last product's result
//   link.Receive<parts>(share, field, wanted)  leaves it in the fields, or zeros if not wanted
//   link.Send<parts>(visit, share, field)      gives the next product its factor
//
// Every visit receives, masked or not, and passes a barrier before it sends.
#ifndef LN_CELLS_CUDA_VISIT_CUH_
#define LN_CELLS_CUDA_VISIT_CUH_

#include "cells/cuda/gru.cuh"
#include "cells/cuda/lstm.cuh"

namespace ln::cuda {

// Each lane works out what one visit has to do, so that a visit only tests bits.
constexpr int kLongestStay = kWarp;

// All of this is the same for the whole team. `Index` counts the elements of any tensor.
template <class P, class Index>
class Visit {
 public:
  // `turn` counts a row's visits from 0. This one is the first of `count`.
  LN_DEVICE Visit(const Job& job, Direction direction, int row, int turn, int count)
      : job(job),
        row(row),
        first_(turn == 0),
        last_(job.single || turn + count > job.steps),
        onward_(direction == kForward ? 1 : -1),
        step_(direction == kForward ? turn - !job.single : job.steps - 1 - turn),
        input_(job.input.At(row, step_)),
        output_(job.output.At(row, step_)) {
    if (first_ && RepeatsOutputs()) FindFirstLive();
    const int later = count > 1 ? threadIdx.x % kWarp : 0;
    tasks_ = all_tasks_ = TasksAt(step_ + onward_ * later, turn + later == 0);
  }

  // A stay of several visits calls these, with the number of each.
  LN_DEVICE void MoveTo(int i) { tasks_ = __shfl_sync(0xffffffff, all_tasks_, i % kWarp); }
  LN_DEVICE void MoveOn(int i) {
    MoveTo(i);
    step_ += onward_;
    input_ += onward_ * job.input.step;
    output_ += onward_ * job.output.step;
  }

  // Starts to load a unit's element of row `at` of a tensor, whose rows have `parts` for each unit.
  template <class As, class Unit>
  LN_DEVICE P Fetch(As, const void* tensor, int at, Unit unit, int parts = 1, int part = 0) const {
    return As::Fetch(Address<const typename As::T>(tensor, at, unit.nearest, parts, part), 0, 0);
  }

  // Writes kParts fields of each unit to row `at` of a tensor, if that is `wanted`.
  template <int kParts, class As, class Share>
  LN_DEVICE void Put(As, Share& share, int field, void* tensor, int at, bool wanted) const {
    using T = typename As::T;
    share.ForEach([&, this](auto unit) LN_INLINED {
      if (!(wanted & unit.present)) return;
      LN_UNROLLED(i, kParts)
      Address<T>(tensor, at, unit.first, kParts, i)[unit.offset] = Narrow<T>(unit[field + i]);
    });
  }

  const Job& job;
  const int row;

 protected:
  enum Task : uint32_t {
    kStep = 1,  // the visit is not the extra one
    kLive = 2,
    kReset = 4,     // of a live step
    kOutput = 8,    // y has a place for this step
    kIsState = 16,  // and holds h there, not zeros
    kZonedOut = 32,
    kWideState = 64,
    kSaves = 2048,       // the step has a place in saved_products, or going back in h_in
    kSavesState = 4096,  // and in saved_states[0]. The next bit is for the next state
    // Going back:
    kFirst = 128,
    kLaterFlows = 256,  // the step after this one used its state
    kLaterReset = 512,
    kGuarded = 1024,
  };
  LN_DEVICE bool Has(uint32_t tasks) const { return (tasks_ & tasks) == tasks; }

  template <class T, class Void>
  LN_DEVICE T* Address(Void* tensor, unsigned at, unsigned index, int parts, int part) const {
    const Index units = static_cast<unsigned>(job.units);
    return static_cast<T*>(tensor) + ((at * parts + part) * units + index);
  }

  // Calls body(storage) for the caller's tensors of state i. The others' storage is `as`.
  template <class As, class Body>
  LN_DEVICE void WithState(As as, int i, Body body) const {
    if (As::kNarrow && i == 1 && Has(kWideState)) {
      body(Storage<P>{});
    } else {
      body(as);
    }
  }

  // On arrival: the dropout, and the states or their gradients, which at first are `given`.
  template <class Cell, class Share, class Given>
  LN_DEVICE void FetchRow(Share& share, int field, const Given& given) const {
    WithStorageSize<P>(job.p.dtype, [&, this](auto as) LN_INLINED {
      share.ForEach([&, this](auto unit) LN_INLINED {
        // Loads come first: the compiler would not move one past a store to a field in memory.
        P got[Cell::kStates];
        LN_UNROLLED(i, Cell::kStates) {
          if (IsWide(i)) {
            got[i] = Fetch(Storage<P>{}, first_ ? given[i] : job.running[i], row, unit);
          } else {
            got[i] = Fetch(as, given[i], row, unit);
          }
        }
        unit[Cell::kDropout] = job.t.dropout ? Fetch(as, job.t.dropout, row, unit) : 0;
        unit[Cell::kZoneout] = 0;
        LN_UNROLLED(i, Cell::kStates) unit[field + i] = got[i];
      });
    });
  }
  // Turns what that fetched into values.
  template <class Cell, class Share>
  LN_DEVICE void UnpackRow(Share& share, int field) const {
    WithStorage<P>(job.p.dtype, [&, this](auto as) LN_INLINED {
      share.ForEach([&, this](auto unit) LN_INLINED {
        unit[Cell::kDropout] = job.t.dropout ? as.Value(unit[Cell::kDropout]) : 1;
        LN_UNROLLED(i, Cell::kStates) {
          if (!IsWide(i)) unit[field + i] = as.Value(unit[field + i]);
        }
      });
    });
  }
  // On leaving: the states or their gradients, which at last go to `results`.
  template <class Cell, class Share, class Results>
  LN_DEVICE void PutRow(Share& share, int field, const Results& results) const {
    if (!last_) {
      LN_UNROLLED(i, Cell::kStates)
      Put<1>(Storage<P>{}, share, field + i, job.running[i], row, true);
      return;
    }
    LN_UNROLLED(i, Cell::kStates) {
      const bool wide = i == 1 && job.p.wide_state;
      WithStorage<P>(wide ? LN_FLOAT32 : job.p.dtype, [&, this](auto as) LN_INLINED {
        Put<1>(as, share, field + i, results[i], row, results[i]);
      });
    }
  }

  template <class Share>
  LN_DEVICE void LoadZoneout(Share& share, int field) const {
    WithStorage<P>(job.p.dtype, [&, this](auto as) LN_INLINED {
      share.ForEach([&, this](auto unit) LN_INLINED {
        const bool scalar = job.p.zoneout == LN_ZONEOUT_SCALAR;
        unit[field] = as.Value(scalar ? as.Fetch(job.t.zoneout, 0, 0)
                                      : Fetch(as, job.t.zoneout, input_, unit));
      });
    });
  }

  LN_DEVICE bool OutputIsState(int step) const {
    return OutputTasks(step, FlagsAt(step)) & kIsState;
  }

  const bool first_, last_;  // of the row's stays
  const int onward_;
  int step_;
  int input_, output_;  // rows of the tensors that are like xw, and like y

 private:
  LN_DEVICE bool IsWide(int state) const { return !first_ || (state == 1 && job.p.wide_state); }

  // kStep, kLive and kReset.
  LN_DEVICE uint32_t FlagsAt(int step) const {
    if (step < 0 || step >= job.steps) return 0;
    const int at = job.input.At(row, step);
    const uint32_t live = job.t.mask ? job.t.mask[at] : 1,
                   reset = job.t.reset ? job.t.reset[at] : 0;
    return kStep | (live ? kLive : 0u) | (live && reset ? kReset : 0u);
  }

  LN_DEVICE uint32_t TasksAt(int step, bool first) const {
    uint32_t tasks = FlagsAt(step);
    const uint32_t later = onward_ < 0 ? FlagsAt(step + 1) : 0;
    if (tasks && (onward_ > 0 ? job.t.saved_products : job.t.h_in)) tasks |= kSaves;
    if (tasks && onward_ > 0) {
      LN_UNROLLED(i, 2) tasks |= job.t.saved_states[i] ? kSavesState << i : 0u;
    }
    tasks |= OutputTasks(step, tasks);
    if (later & kLive) tasks |= later & kReset ? kLaterReset : kLaterFlows;
    if (first) tasks |= kFirst;
    if (job.p.zoneout) tasks |= kZonedOut;
    if (job.p.wide_state) tasks |= kWideState;
    if (job.numbers<P>().growth != 0) tasks |= kGuarded;
    return tasks;
  }

  // kOutput and kIsState. A masked step's previous output is the state h, once the row has had a
  // live step.
  LN_DEVICE uint32_t OutputTasks(int step, uint32_t flags) const {
    const int first_live = RepeatsOutputs() ? job.first_live[row] : INT_MAX;
    if (!(onward_ > 0 ? job.t.y : job.t.dy)) return 0;
    // With no steps, the extra visit writes the last output.
    if (job.p.return_sequences ? !(flags & kStep) : step != job.steps - 1) return 0;
    return kOutput | (flags & kLive || step > first_live ? kIsState : 0u);
  }

  LN_DEVICE bool RepeatsOutputs() const { return job.t.mask && !job.p.zero_masked_output; }

  LN_DEVICE void FindFirstLive() const {
    int s = threadIdx.x % kWarp;
#pragma unroll 1
    while (s < job.steps && !job.t.mask[job.input.At(row, s)]) s += kWarp;
#pragma unroll 1
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      const int other = __shfl_xor_sync(0xffffffff, s, distance);
      s = other < s ? other : s;
    }
    // Every thread stores what it will later load, so no barrier is needed.
    job.first_live[row] = s;
  }

  uint32_t tasks_, all_tasks_;
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_VISIT_CUH_
