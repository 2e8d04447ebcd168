// How the resident kernel spreads a sequence over a card.
//
// Blocks form groups. A group holds one copy of the recurrent kernel, split by the product's
// columns over its blocks' shared memory, and takes some of the batch rows. In a step each block
// multiplies its columns for all of those rows, and then visits the rows that it owns, so that
// every norm is a sum within one block.
#ifndef LN_CELLS_CUDA_RESIDENT_PLAN_H_
#define LN_CELLS_CUDA_RESIDENT_PLAN_H_

#include "cells/cuda/job.h"
#include "ops/cuda/team.h"

namespace ln::cuda {

constexpr int kResidentThreads = 256, kResidentWarps = kResidentThreads / kWarp;
// Rows with more units than this many a thread are not kept in registers.
constexpr int kMostUnitsInRegisters = 4;
// One matrix instruction takes this many columns, batch rows, and 32-bit words of depth: a slice.
constexpr int kTileColumns = 16, kTileRows = 8, kSliceWords = 8;
// How many slices of the factor a warp waits for at once.
constexpr int kSlicesInFlight = 8;

// Shared memory holds the row sums' buffers, then each warp's result for each tile, then the
// weights, in 16-byte fragments.
constexpr int kSumFragments = 2 * kResidentWarps;

// A product's sizes, which the problem alone decides.
struct ProductShape {
  ProductShape(const LnCellProblem& p, Direction direction);

  int per_word;  // elements
  int padded;    // the units, rounded up to whole slices. Each part of the factor is this long
  int words;     // in a row of the factor
  int columns;   // of the result
};

struct ResidentPlan {
  const char* obstacle = nullptr;  // if set, why there is no plan
  int tiles = 0;                   // of columns, for each block
  int group_blocks = 0, group_rows = 0;
  int blocks = 0;
  size_t shared_bytes = 0;
};

// Why no card would run this problem resident, or null.
const char* ResidentObstacle(const LnCellProblem& p);

// The split that should be fastest, with one block to a multiprocessor.
ResidentPlan PlanResident(const LnCellProblem& p, Direction direction, int multiprocessors,
                          size_t shared_bytes);

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_RESIDENT_PLAN_H_
