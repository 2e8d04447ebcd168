// The shared memory of a team that keeps a row in registers.
#ifndef LN_CELLS_CUDA_ROW_TEAM_H_
#define LN_CELLS_CUDA_ROW_TEAM_H_

#include "cells/cuda/job.h"
#include "ops/cuda/team.h"

namespace ln::cuda {

constexpr int kMostWarps = kMaxThreads / kWarp;
// Two buffers, with each warp's part of each sum.
constexpr int kTeamSumBytes = 2 * kMaxSums * kMostWarps * sizeof(float);

// A unit's parameters and its offset, in fours.
constexpr int ParameterQuads(const Kind& kind) {
  return CeilDiv(kind.PartsBefore(kind.params) + kind.gates, 4);
}

// Going back, registers cannot hold two units' parameters as well as their gradients. The
// parameters then wait in shared memory.
constexpr bool ParksParameters(Direction direction, int units_each) {
  return direction == kBackward && units_each > 1;
}

constexpr int TeamBytes(const Kind& kind, Direction direction, int units_each, int threads) {
  const int parked = ParksParameters(direction, units_each) ? threads * units_each : 0;
  return kTeamSumBytes + parked * ParameterQuads(kind) * 4 * sizeof(float);
}

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_ROW_TEAM_H_
