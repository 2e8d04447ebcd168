// Sums over some of a block's warps. A recurrence waits for each, so unlike Member's these are made
// for latency: no loop, and one shuffle a level for all the values together.
#ifndef LN_CELLS_CUDA_ROW_TEAM_CUH_
#define LN_CELLS_CUDA_ROW_TEAM_CUH_

#include "cells/cuda/ptx.cuh"
#include "cells/cuda/row_team.h"
#include "cells/cuda/storage.cuh"

namespace ln::cuda {

class RowTeam {
  static constexpr int kBuffer = kMaxSums * kMostWarps;

 public:
  LN_DEVICE RowTeam(int thread, int threads, int barrier, uint4* shared)
      : thread_(thread),
        threads_(Pinned(threads)),
        barrier_(barrier),
        entries_(reinterpret_cast<float*>(shared)) {
    // Warps that the team lacks count as zeros.
#pragma unroll 1
    for (int i = thread; i < 2 * kBuffer; i += threads) {
      if (i % kMostWarps * kWarp >= threads) entries_[i] = 0;
    }
  }

  // Replaces each of 1, 2 or 4 values by its sum over the team.
  template <int K>
  LN_DEVICE void Sum(float (&values)[K]) {
    constexpr int kLanes = kWarp / K;  // that end up with each value
    const unsigned lane = thread_ % kWarp;
    LN_UNROLLED(level, 5) {
      const int distance = kWarp / 2 >> level, kept = K / 2 >> level;
      if (kept == 0) values[0] += __shfl_xor_sync(0xffffffff, values[0], distance);
      // Each half of the lanes hands half of its values to the other.
      LN_UNROLLED(k, kept) {
        const float low = values[k], high = values[k + kept];
        const bool upper = lane & distance;
        values[k] =
            (upper ? high : low) + __shfl_xor_sync(0xffffffff, upper ? low : high, distance);
      }
    }
    // Two buffers take turns, so one barrier is enough: a buffer is not written again until every
    // thread has passed the next sum's barrier, and so has finished reading.
    float* const entries = entries_ + buffer_ + lane / kLanes * kMostWarps;
    buffer_ ^= kBuffer;
    if (lane % kLanes == 0) entries[thread_ / kWarp] = values[0];
    Synchronise(barrier_, threads_);
    // Even lanes add up the first eight warps, and odd lanes the rest.
    const auto [x] = reinterpret_cast<const Pack<float, kMostWarps / 2>*>(entries)[lane % 2];
    const float half = ((x[0] + x[1]) + (x[2] + x[3])) + ((x[4] + x[5]) + (x[6] + x[7]));
    LN_UNROLLED(k, K) {
      values[k] =
          __shfl_sync(0xffffffff, half, k * kLanes) + __shfl_sync(0xffffffff, half, k * kLanes + 1);
    }
  }

  LN_DEVICE bool Any(bool flag) const { return SynchroniseAny(barrier_, threads_, flag); }

 private:
  const unsigned thread_;
  const int threads_, barrier_;
  float* const entries_;
  int buffer_ = 0;
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_ROW_TEAM_CUH_
