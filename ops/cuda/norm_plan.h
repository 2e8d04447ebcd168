// Chooses how a norm is spread over the GPU.
//
// A team of threads holds one segment of a row in registers. A row that fits is a single segment,
// and is read once. A wider one takes three launches: one for each segment's sums, one to merge
// them for each row, and one that reads the segments again and writes the results.
#ifndef LN_OPS_CUDA_NORM_PLAN_H_
#define LN_OPS_CUDA_NORM_PLAN_H_

#include <initializer_list>

#include "ops/cuda/team.h"

namespace ln::cuda {

// What each thread holds. There are only three, since each is a kernel to compile for every dtype,
// direction and architecture; the team's size is a run-time value.
enum class Tile {
  kScalar,  // single elements, at any alignment and any `inner`
  kSmall,   // as many elements, in 16-byte packs
  kLarge,   // twice as many
};

constexpr int ValuesPerThread(Tile tile, int wide_bytes) {
  return (tile == Tile::kLarge ? 128 : 64) / wide_bytes;
}

enum class Phase { kWholeRows, kSegmentSums, kApply };

struct NormPlan {
  int64_t rows, width, inner;
  Tile tile;
  Teams teams;
  unsigned row_groups;  // sets of teams.rows rows
  unsigned segments;    // in a row. There are fewer than 2^31 in all the row groups together
  int segment_width;
};

// Whether rows can be moved in 16-byte packs. Null pointers count as aligned.
bool CanPack(const LnNormProblem& problem, std::initializer_list<const void*> pointers = {});

NormPlan PlanForward(const LnNormProblem& problem, bool packed);
// A row is split if its accumulators for dgamma and dbeta would need more than `max_shared_bytes`.
NormPlan PlanBackward(const LnNormProblem& problem, bool packed, size_t max_shared_bytes);

size_t BackwardSharedBytes(const NormPlan& plan, int wide_bytes);

// The teams that merge a split row's segments.
inline Teams MergeTeams(const NormPlan& plan) {
  return Teams::Contiguous(PowerOfTwo(CeilDiv(plan.segments, 4), kUsualThreads));
}

}  // namespace ln::cuda

#endif  // LN_OPS_CUDA_NORM_PLAN_H_
