// One visit to a row (see Job): where its data is, and what the mask says of it.
//
// Each direction splits a visit into Fetch, which only starts loads, and Run. They reach the
// products through a link:
//
//   link.Fetch(as, visit, unit, parts, part)   may start to load the last product's result
//   link.Receive<parts>(visit, share, field)   leaves that result in the fields that Fetch filled
//   link.Send<parts>(as, visit, share, field)   gives the next product its factor
//
// Every visit but the first receives, masked or not, and passes a barrier before it sends.
#ifndef LN_CELLS_CUDA_VISIT_CUH_
#define LN_CELLS_CUDA_VISIT_CUH_

#include "cells/cuda/gru.cuh"
#include "cells/cuda/lstm.cuh"

namespace ln::cuda {

// All of this is the same for the whole block.
template <class P>
class Visit {
 public:
  LN_DEVICE Visit(const Job& job, int64_t row, int64_t step, bool first)
      : job(job),
        units(job.p.units),
        row(row),
        step(step),
        first(first),
        input_(job.input.origin + row * job.input.row + step * job.input.step),
        output_(row * job.output.row + step * job.output.step) {}

  // A unit that is not present loads the last one's data, which costs less than a branch. It may
  // be stale, but reaches no sum and no store.
  template <class Unit>
  LN_DEVICE int Clamped(Unit unit) const {
    return unit.present ? unit.index : units - 1;
  }

  // Starts to load a unit's element of row `at` of a tensor, whose rows have `parts` for each unit.
  template <class As, class Unit>
  LN_DEVICE P Fetch(As, const void* tensor, int64_t at, Unit unit, int parts = 1,
                    int part = 0) const {
    return As::Fetch(tensor, at * units * parts, part * units + Clamped(unit));
  }

  // Writes kParts fields of each unit to row `at` of a tensor, if there is one.
  template <int kParts, class As, class Share>
  LN_DEVICE void Put(As, Share& share, int field, void* tensor, int64_t at) const {
    if (!tensor) return;
    using T = typename As::T;
    T* const start = static_cast<T*>(tensor) + at * units * kParts;
    share.ForEach([&](auto unit) LN_INLINED {
      LN_UNROLLED(i, kParts) {
        if (unit.present) start[i * units + unit.index] = Narrow<T>(unit[field + i]);
      }
    });
  }

  const Job& job;
  const int units;
  const int64_t row, step;
  const bool first;  // in this direction

 protected:
  LN_DEVICE bool HasOutput() const {
    return job.p.return_sequences ? step >= 0 : step == job.p.steps - 1;
  }

  // As loaded: comparing them would wait for the loads.
  struct Flags {
    uint32_t live = 0, reset = 0;
  };
  LN_DEVICE Flags FetchFlags(int64_t at) const {
    return {job.t.mask ? job.t.mask[at] : 1u, job.t.reset ? job.t.reset[at] : 0u};
  }

  LN_DEVICE void FetchMask() {
    if (step >= 0) flags_ = FetchFlags(input_);
    if (!job.t.mask || job.p.zero_masked_output) return;
    // Every thread stores what it will later load, so no barrier is needed.
    if (first) job.first_live[row] = FindFirstLive();
    first_live_ = job.first_live[row];
  }

  // A masked step's previous output is the state h, once the row has had a live step.
  LN_DEVICE bool OutputIsState() const { return flags_.live || step > first_live_; }

  template <class As, class Unit>
  LN_DEVICE P FetchZoneout(As as, Unit unit) const {
    if (job.p.zoneout == LN_ZONEOUT_NONE || step < 0) return 0;
    if (job.p.zoneout == LN_ZONEOUT_SCALAR) return As::Fetch(job.t.zoneout, 0, 0);
    return Fetch(as, job.t.zoneout, input_, unit);
  }

  // Adds the input's offset to the kGates fields from `field`.
  template <int kGates, class Share>
  LN_DEVICE void AddOffset(Share& share, int field) const {
    const P* const offset = static_cast<const P*>(job.t.input_offset);
    if (!offset) return;
    share.ForEach([&, this](auto unit) LN_INLINED {
      LN_UNROLLED(g, kGates) unit[field + g] += __ldg(offset + g * units + Clamped(unit));
    });
  }

  const int64_t input_, output_;  // rows of the tensors that are like xw, and like y
  Flags flags_;

 private:
  LN_DEVICE int64_t FindFirstLive() const {
    long long s = threadIdx.x % kWarp;
    while (s < job.p.steps && !job.t.mask[input_ + (s - step) * job.input.step]) s += kWarp;
#pragma unroll 1
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      const long long other = __shfl_xor_sync(0xffffffff, s, distance);
      s = other < s ? other : s;
    }
    return s;
  }

  int64_t first_live_ = INT64_MAX;
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_VISIT_CUH_
