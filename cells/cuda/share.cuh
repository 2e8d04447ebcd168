// A thread's share of a row. A team works on one row at a time, and a thread on all the gates of
// its units. The row logic sees only this interface, so the units may be in memory or in registers:
//
//   share.ForEach(body)       calls body(unit) for each of the thread's units
//   share.Sum(values)         replaces each value by its sum over the team
//   share.Any(flag)           whether it is set for any of the team. Like a sum, it is a barrier
//   unit[field]               a number that lasts from one ForEach to the next
//   unit.Parameter(i)         the kind's parameters, each with its Kind::Parts, then the offset
//   unit.AddGradients(i, d)   adds to the gradients of parameters i, i + 1, ...
//   unit.first + unit.offset  its place in the row: share.First(), and a whole number of warps
//   unit.present              every thread visits as many units, so some lie past the row's end
//   unit.nearest              the place that it loads from. Its data then reaches no sum or store
#ifndef LN_CELLS_CUDA_SHARE_CUH_
#define LN_CELLS_CUDA_SHARE_CUH_

#include "cells/cuda/job.h"
#include "cells/cuda/ptx.cuh"
#include "cells/cuda/storage.cuh"
#include "ops/cuda/reduce.cuh"

namespace ln::cuda {

// Parameter i of unit j. The input norm's gamma and the offset may be absent.
template <class Cell, int kParam = 0, class P = typename Cell::P>
LN_DEVICE P ReadParameter(const Job& job, int i, int j) {
  constexpr int kStart = kKinds[Cell::kKind].PartsBefore(kParam);
  const void* values = job.t.input_offset;
  if constexpr (kStart < Cell::kParameters) {
    constexpr int kEnd = kKinds[Cell::kKind].PartsBefore(kParam + 1);
    if (i >= kEnd) return ReadParameter<Cell, kParam + 1>(job, i, j);
    values = job.t.params[kParam];
  }
  if (!values || j >= job.units) return kParam == 0;
  return __ldg(static_cast<const P*>(values) + (i - kStart) * job.units + j);
}

// Sets `totals` to the row's sums of the terms that body(unit, terms) adds up.
template <class Share, class P, int K, class Body>
LN_DEVICE void SumOverRow(Share& share, P (&totals)[K], Body body) {
  // Unlike zero, adding to minus zero compiles to nothing.
  LN_UNROLLED(k, K) totals[k] = -P{0};
  share.ForEach([&](auto unit) LN_INLINED {
    P terms[K];
    LN_UNROLLED(k, K) terms[k] = -P{0};
    body(unit, terms);
    LN_UNROLLED(k, K) {
      if (unit.present) totals[k] += terms[k];
    }
  });
  share.Sum(totals);
}

// For any number of units, with their fields in shared or global memory. Only a unit's own thread
// touches them, so they need no barrier. The team is the whole block.
template <class Cell>
class MemoryShare {
 public:
  using P = typename Cell::P;

  struct Unit {
    const MemoryShare& share;
    int first, offset, nearest;
    bool present;

    LN_DEVICE P& operator[](int field) const {
      return share.fields_[field * share.padded_ + first + offset];
    }
    LN_DEVICE P Parameter(int i) const {
      return ReadParameter<Cell>(share.job_, i, first + offset);
    }

    template <int N>
    LN_DEVICE void AddGradients(int from, const P (&terms)[N]) const {
      if (!present) return;
      const int units = share.job_.units;
      P* const sums = share.sums_ + from * units + nearest;
      // All loads before any store, so that they cost one trip to memory.
      P old[N];
      LN_UNROLLED(i, N) old[i] = sums[i * units];
      LN_UNROLLED(i, N) sums[i * units] = old[i] + terms[i];
    }
  };

  // `fields` has `padded` numbers for each field: the units, rounded up to the block's size.
  LN_DEVICE MemoryShare(const Job& job, Member<P>& me, P* fields, int padded, P* sums)
      : job_(job), me_(me), fields_(fields), sums_(sums), padded_(padded) {}

  static LN_DEVICE int First() { return threadIdx.x; }

  template <class Body>
  LN_DEVICE void ForEach(Body body) {
    // There is usually one, so unrolling would only add code.
#pragma unroll 1
    for (int offset = 0; offset < padded_; offset += blockDim.x) {
      const int j = First() + offset;
      body(Unit{*this, First(), offset, std::min(j, job_.units - 1), j < job_.units});
    }
  }

  template <int K>
  LN_DEVICE void Sum(P (&values)[K]) {
    me_.Sum(values);
  }
  LN_DEVICE bool Any(bool flag) const { return SynchroniseAny(0, blockDim.x, flag); }

  // The gradients add up in `sums` itself, from zero unless they resume.
  LN_DEVICE void StartGradients(bool resume) {
    if (resume) return;
    ForEach([&, this](Unit unit) LN_INLINED {
      if (!unit.present) return;
#pragma unroll 1
      for (int i = 0; i < Cell::kParameters; ++i) sums_[i * job_.units + unit.nearest] = 0;
    });
  }
  LN_DEVICE void StoreGradients() const {}

 private:
  const Job& job_;
  Member<P>& me_;
  P *const fields_, *const sums_;
  const int padded_;
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_SHARE_CUH_
