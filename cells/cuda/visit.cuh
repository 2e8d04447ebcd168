// One visit to a row (see Job): where its data is, and what the mask says of it.
//
// Each direction splits a visit into Fetch, which only starts loads, and Run. Run reaches the
// products through a link:
//
//   link.Fetch(visit, parts, part, unit)     may start to load the last product's result
//   link.Receive<parts>(visit, share, field) leaves that result in the fields that Fetch filled
//   link.Send<parts>(visit, share, field)    gives the next product its factor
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
      : job(job), storage{job.p.dtype}, units(job.p.units), row(row), step(step), first(first) {}

  // Starts to load element `part` of a unit from row `at` of a tensor, or gives zero.
  template <class Unit>
  LN_DEVICE P Fetch(const void* tensor, int64_t at, Unit unit, int parts = 1, int part = 0) const {
    return Fetch(storage, tensor, at, unit, parts, part);
  }
  template <class Unit>
  LN_DEVICE P Fetch(Storage<P> from, const void* tensor, int64_t at, Unit unit, int parts = 1,
                    int part = 0) const {
    if (!tensor || !unit.present) return 0;
    return from.Fetch(from.At(tensor, at * (parts * units)), part * units + unit.index);
  }

  // Writes kParts fields of each unit to row `at` of a tensor, if there is one.
  template <int kParts, class Share>
  LN_DEVICE void Put(Share& share, int field, void* tensor, int64_t at) const {
    Put<kParts>(storage, share, field, tensor, at);
  }
  template <int kParts, class Share>
  LN_DEVICE void Put(Storage<P> to, Share& share, int field, void* tensor, int64_t at) const {
    if (!tensor) return;
    void* const start = to.At(tensor, at * (kParts * units));
    share.ForEach([&](auto unit) LN_INLINED {
      if (!unit.present) return;
      LN_UNROLLED(i, kParts) to.Put(start, i * units + unit.index, unit[field + i]);
    });
  }

  const Job& job;
  const Storage<P> storage;
  const int units;
  int64_t row;
  const int64_t step;
  const bool first;  // in this direction

 protected:
  LN_DEVICE int64_t Index(int64_t time) const {
    return job.p.time_major ? time * job.p.batch + row : row * job.p.steps + time;
  }
  LN_DEVICE int64_t Input(int64_t s) const {
    return Index(job.p.reverse ? job.p.steps - 1 - s : s);
  }
  LN_DEVICE int64_t Output() const { return job.p.return_sequences ? Index(step) : row; }
  LN_DEVICE bool HasOutput() const {
    return job.p.return_sequences ? step >= 0 : step == job.p.steps - 1;
  }

  // As loaded: comparing them would wait for the loads.
  struct Flags {
    uint32_t live = 0, reset = 0;
  };
  LN_DEVICE Flags FetchFlags(int64_t s) const {
    if (s < 0 || s >= job.p.steps) return {};
    return {job.t.mask ? job.t.mask[Input(s)] : 1u, job.t.reset ? job.t.reset[Input(s)] : 0u};
  }

  LN_DEVICE void FetchMask() {
    flags_ = FetchFlags(step);
    if (!job.t.mask || job.p.zero_masked_output) return;
    // Every thread stores what it will later load, so no barrier is needed.
    if (first) job.first_live[row] = FindFirstLive();
    first_live_ = job.first_live[row];
  }

  // A masked step's previous output is the state h, once the row has had a live step.
  LN_DEVICE bool OutputIsState() const { return flags_.live || step > first_live_; }

  template <class Unit>
  LN_DEVICE P FetchZoneout(Unit unit) const {
    if (job.p.zoneout == LN_ZONEOUT_NONE || step < 0) return 0;
    if (job.p.zoneout == LN_ZONEOUT_SCALAR) return storage.Fetch(job.t.zoneout, 0);
    return Fetch(job.t.zoneout, Input(step), unit);
  }

  LN_DEVICE P Dropped(P value, P dropout) const { return job.t.dropout ? value * dropout : value; }

  Flags flags_;

 private:
  LN_DEVICE int64_t FindFirstLive() const {
    long long s = threadIdx.x % kWarp;
    while (s < job.p.steps && !job.t.mask[Input(s)]) s += kWarp;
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
