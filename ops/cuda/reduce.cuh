// Sums over a team, in a fixed order, and the statistics that are made from them.
#ifndef LN_OPS_CUDA_REDUCE_CUH_
#define LN_OPS_CUDA_REDUCE_CUH_

#include "ops/cuda/elements.cuh"
#include "ops/cuda/team.h"

namespace ln::cuda {

extern __shared__ uint4 shared_memory[];

// One thread's place in its team.
template <class P>
class Member {
  using Entry = Pack<P, kMaxSums>;

 public:
  LN_DEVICE explicit Member(const Teams& teams) : teams_(teams) {
    const unsigned period = teams.interleaved ? teams.rows : teams.lanes;
    const int major = threadIdx.x / period, minor = threadIdx.x % period;
    lane = teams.interleaved ? major : minor;
    row = teams.interleaved ? minor : major;
  }

  // Replaces each value by its sum over the team. Every thread of the block must call it.
  template <int K>
  LN_DEVICE void Sum(P (&values)[K]) {
    static_assert(K <= kMaxSums);
#pragma unroll
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      if (!(teams_.shuffles & distance)) continue;
#pragma unroll
      for (int k = 0; k < K; ++k) values[k] += __shfl_xor_sync(0xffffffff, values[k], distance);
    }
    if (teams_.warps == 1) return;

    const Entry* entries = Exchange(values);
    entries += teams_.interleaved ? row : row * teams_.warps;
#pragma unroll
    for (int k = 0; k < K; ++k) values[k] = 0;
#pragma unroll 2
    for (int warp = 0; warp < teams_.warps; ++warp) {
#pragma unroll
      for (int k = 0; k < K; ++k) values[k] += entries[warp * teams_.per_warp].at[k];
    }
  }

  // `flag` is the same throughout a team. Returns whether it is set for any team that must call Sum
  // together with this one, so the result can guard a Sum. Every thread of the block must call it.
  LN_DEVICE bool Any(bool flag) {
    if (teams_.rows == 1) return flag;
    P count[1] = {static_cast<P>(flag)};
    if (teams_.warps == 1 || teams_.interleaved) {
      // This warp has a member of each of those teams.
      if (teams_.shuffles == kWarp - 1) return flag;
#pragma unroll
      for (int distance = kWarp / 2; distance > 0; distance /= 2) {
        if (teams_.shuffles & distance) continue;
        count[0] += __shfl_xor_sync(0xffffffff, count[0], distance);
      }
    } else {
      const Entry* entries = Exchange(count);
#pragma unroll 1
      for (int team = 0; team < teams_.rows; ++team) count[0] += entries[team * teams_.warps].at[0];
    }
    return count[0] > 0;
  }

  // The shared memory after Teams::SharedBytes. It is 16-byte aligned.
  LN_DEVICE P* SpareShared() const {
    const int used = teams_.warps == 1 ? 0 : 2 * EntryCount() * kMaxSums;
    return reinterpret_cast<P*>(shared_memory) + used;
  }

  int lane;  // within the team
  int row;   // within the block

 private:
  LN_DEVICE int EntryCount() const { return blockDim.x / kWarp * teams_.per_warp; }

  // Returns every warp's values, with an entry for each of its teams.
  template <int K>
  LN_DEVICE const Entry* Exchange(const P (&values)[K]) {
    // Two buffers take turns, so one barrier is enough: a buffer is not written again until every
    // thread has passed the next sum's barrier, and so has finished reading.
    Entry* entries = reinterpret_cast<Entry*>(shared_memory) + turn_ * EntryCount();
    turn_ ^= 1;
    const int in_warp = threadIdx.x % kWarp;
    if (in_warp < teams_.per_warp) {
      Entry& mine = entries[threadIdx.x / kWarp * teams_.per_warp + in_warp];
#pragma unroll
      for (int k = 0; k < K; ++k) mine.at[k] = values[k];
    }
    __syncthreads();
    return entries;
  }

  const Teams& teams_;
  int turn_ = 0;
};

// For means. Float's `/` calls a subroutine, and the registers that it reserves would make the
// largest tiles spill. Adding back the remainder keeps the mean of equal values exact.
LN_DEVICE float Divide(float sum, float count) {
  const float reciprocal = __fdividef(1, count), mean = sum * reciprocal;
  return fmaf(fmaf(-mean, count, sum), reciprocal, mean);
}
LN_DEVICE double Divide(double sum, double count) { return sum / count; }

// A product that is never fused into a later subtraction. Its mean is made of rounded products, so
// an unrounded one would not cancel at width 1, and 1 / sqrt(epsilon) would magnify what is left.
LN_DEVICE float RoundedProduct(float a, float b) { return __fmul_rn(a, b); }
LN_DEVICE double RoundedProduct(double a, double b) { return __dmul_rn(a, b); }

// A row's statistics. Its mean is kept in two parts, because for a row like 1e4 + noise the
// rounding error of a single number is a visible share of the noise.
template <class P>
struct Moments {
  P centre;      // close to the mean
  P correction;  // mean(x - centre)
  P rstd;

  // From the sums of x - centre and of its square.
  static LN_DEVICE Moments From(P centre, P sum, P squares, P count, P epsilon) {
    const P correction = Divide(sum, count);
    const P variance = Divide(squares, count) - correction * correction;
    // Not fmax, which would swallow a NaN.
    return {centre, correction, rsqrt((variance < 0 ? 0 : variance) + epsilon)};
  }

  LN_DEVICE P Normalise(P x) const { return (x - centre - correction) * rstd; }
};

// The gradient of Normalise's argument, given that of its result, `unit`.
template <class P>
LN_DEVICE P NormInputGradient(P dunit, P unit, P mean_dunit, P mean_dunit_unit, P rstd) {
  return (dunit - mean_dunit - unit * mean_dunit_unit) * rstd;
}

}  // namespace ln::cuda

#endif  // LN_OPS_CUDA_REDUCE_CUH_
