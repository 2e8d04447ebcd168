// The share of share.cuh for the resident kernel's usual rows. Its kUnits units stay in registers,
// and so do their parameters and those gradients, for the whole sequence.
#ifndef LN_CELLS_CUDA_REGISTER_SHARE_CUH_
#define LN_CELLS_CUDA_REGISTER_SHARE_CUH_

#include "cells/cuda/resident_plan.h"
#include "cells/cuda/share.cuh"

namespace ln::cuda {

template <class Cell, int kFields, int kUnits>
class RegisterShare {
 public:
  struct Unit {
    RegisterShare& share;
    int slot, index;
    bool present;

    LN_DEVICE float& operator[](int field) const { return share.fields_[slot][field]; }
    LN_DEVICE float Parameter(int i) const { return share.parameters_[slot][i]; }

    template <int N>
    LN_DEVICE void AddGradients(int first, const float (&terms)[N]) const {
      LN_UNROLLED(i, N) share.gradients_[slot][first + i] += terms[i];
    }
  };

  LN_DEVICE explicit RegisterShare(const Job& job) : units_(job.p.units) {
    ForEach([&](Unit unit) LN_INLINED {
      LN_UNROLLED(i, Cell::kParameters) {
        parameters_[unit.slot][i] = ReadParameter<Cell>(job, i, unit.index);
      }
    });
  }

  template <class Body>
  LN_DEVICE void ForEach(Body body) {
    LN_UNROLLED(slot, kUnits) {
      const int index = slot * kResidentThreads + threadIdx.x;
      body(Unit{*this, slot, index, index < units_});
    }
  }

  // As Member::Sum, but with the block's size known, so that all of its loads go out together.
  template <int K>
  LN_DEVICE void Sum(float (&values)[K]) {
    using Entry = Pack<float, kMaxSums>;
    Entry mine = {};
    LN_UNROLLED(k, K) mine.at[k] = values[k];
    LN_UNROLLED(level, 5) {
      LN_UNROLLED(k, K) mine.at[k] += __shfl_xor_sync(0xffffffff, mine.at[k], 16 >> level);
    }
    Entry* const entries = reinterpret_cast<Entry*>(shared_memory) + buffer_;
    buffer_ ^= kResidentWarps;
    if (threadIdx.x % kWarp == 0) entries[threadIdx.x / kWarp] = mine;
    __syncthreads();
    LN_UNROLLED(k, K) values[k] = 0;
    LN_UNROLLED(pair, kResidentWarps / 2) {
      const Entry a = entries[2 * pair], b = entries[2 * pair + 1];
      LN_UNROLLED(k, K) values[k] += a.at[k] + b.at[k];
    }
  }

  // Tells the compiler that the last row's fields need no registers any more.
  LN_DEVICE void Forget() {
    LN_UNROLLED(slot, kUnits) LN_UNROLLED(i, kFields) fields_[slot][i] = 0;
  }

  LN_DEVICE void StoreGradients(float* sums) {
    ForEach([&](Unit unit) LN_INLINED {
      if (!unit.present) return;
      LN_UNROLLED(i, Cell::kParameters) sums[i * units_ + unit.index] = gradients_[unit.slot][i];
    });
  }

 private:
  const int units_;
  int buffer_ = 0;
  float fields_[kUnits][kFields];
  float parameters_[kUnits][Cell::kParameters], gradients_[kUnits][Cell::kParameters] = {};
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_REGISTER_SHARE_CUH_
