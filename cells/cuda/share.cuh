// A thread's share of a row. A block works on one row at a time, and a thread on all the gates of
// its units. The row logic sees only this interface, so the units may be in memory or in registers:
//
//   share.ForEach(body)       calls body(unit) for each of the thread's units
//   share.Sum(values)         replaces each value by its sum over the block
//   unit[field]               a number that lasts from one ForEach to the next
//   unit.Parameter(i)         the kind's parameters in order, each with its Kind::Parts
//   unit.AddGradients(i, d)   adds to the gradients of parameters i, i + 1, ...
//   unit.index, unit.present  every thread visits as many units, so some lie past the row's end
#ifndef LN_CELLS_CUDA_SHARE_CUH_
#define LN_CELLS_CUDA_SHARE_CUH_

#include "cells/cuda/job.h"
#include "cells/cuda/storage.cuh"
#include "ops/cuda/reduce.cuh"

namespace ln::cuda {

// Parameter i of unit j. An absent one is the input norm's gamma, and so 1.
template <class Cell, int kParam = 0, class P = typename Cell::P>
LN_DEVICE P ReadParameter(const Job& job, int i, int j) {
  constexpr int kStart = kKinds[Cell::kKind].PartsBefore(kParam);
  constexpr int kEnd = kKinds[Cell::kKind].PartsBefore(kParam + 1);
  if constexpr (kEnd < Cell::kParameters) {
    if (i >= kEnd) return ReadParameter<Cell, kParam + 1>(job, i, j);
  }
  const int units = job.p.units;
  const P* const values = static_cast<const P*>(job.t.params[kParam]);
  if (kParam == 0 && !values) return 1;
  return j < units ? __ldg(values + (i - kStart) * units + j) : P{0};
}

// Sets `totals` to the row's sums of the terms that body(unit, terms) adds up.
template <class Share, class P, int K, class Body>
LN_DEVICE void SumOverRow(Share& share, P (&totals)[K], Body body) {
  LN_UNROLLED(k, K) totals[k] = 0;
  share.ForEach([&](auto unit) LN_INLINED {
    P terms[K] = {};
    body(unit, terms);
    LN_UNROLLED(k, K) totals[k] += unit.present ? terms[k] : 0;
  });
  share.Sum(totals);
}

// For any number of units, with their fields in shared or global memory. Only a unit's own thread
// touches them, so they need no barrier.
template <class Cell>
class MemoryShare {
  using P = typename Cell::P;

 public:
  struct Unit {
    const MemoryShare& share;
    int index;
    bool present;

    LN_DEVICE P& operator[](int field) const {
      return share.fields_[field * share.padded_ + index];
    }
    LN_DEVICE P Parameter(int i) const { return ReadParameter<Cell>(share.job_, i, index); }

    template <int N>
    LN_DEVICE void AddGradients(int first, const P (&terms)[N]) const {
      if (!present) return;
      const int units = share.job_.p.units;
      P* const sums = share.sums_ + first * units + index;
      // All loads before any store, so that they cost one trip to memory.
      P old[N];
      LN_UNROLLED(i, N) old[i] = sums[i * units];
      LN_UNROLLED(i, N) sums[i * units] = old[i] + terms[i];
    }
  };

  // `fields` has `padded` numbers for each field: the units, rounded up to the block's size.
  LN_DEVICE MemoryShare(const Job& job, Member<P>& me, P* fields, int padded, P* sums)
      : job_(job), me_(me), fields_(fields), sums_(sums), padded_(padded) {}

  template <class Body>
  LN_DEVICE void ForEach(Body body) {
    // There is usually one, so unrolling would only add code.
#pragma unroll 1
    for (int j = threadIdx.x; j < padded_; j += blockDim.x) body(Unit{*this, j, j < job_.p.units});
  }

  template <int K>
  LN_DEVICE void Sum(P (&values)[K]) {
    me_.Sum(values);
  }

 private:
  const Job& job_;
  Member<P>& me_;
  P *const fields_, *const sums_;
  const int padded_;
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_SHARE_CUH_
