// How the resident kernel spreads a sequence over a card.
//
// Its warps have two roles, which meet only in the mailboxes. A block may have either or both.
//  - Multipliers keep the recurrent kernel. A group of blocks holds one copy of it, and makes the
//    products for every `groups`-th batch row. Each block has some of the columns, and going back,
//    one gate's part of the depth, so that it reads as little as it does going forward.
//  - Teams run the cell. A team has whole rows, so every norm is a sum within one block.
#ifndef LN_CELLS_CUDA_RESIDENT_PLAN_H_
#define LN_CELLS_CUDA_RESIDENT_PLAN_H_

#include "cells/cuda/row_team.h"

namespace ln::cuda {

// A block's weights are cut into patches: a tile of columns by a chunk of the depth. The warps
// take turns at them. Each keeps its first in registers, and its others in shared memory.
constexpr int kTileColumns = 32, kTileRows = 8, kChunk = 128;
constexpr int kPatchWords = kTileColumns * kChunk * 2 / 16;
// The 16-byte words of a row of a staged chunk, and of a patch's result. The padding avoids bank
// conflicts.
constexpr int kStagedRow = kChunk * 2 / 16 + 4, kPartialRow = kTileColumns / 4 + 1;
// In place of a number of units for each thread's registers.
constexpr int kInMemory = 0;
// Barrier 0 is the whole block's.
constexpr int kMultipliersBarrier = 1, kFirstTeamBarrier = 2, kMostTeams = 8;

struct ResidentPlan {
  const char* obstacle = nullptr;  // if set, why there is no plan
  int blocks = 0, threads = 0;
  size_t shared_bytes = 0;

  // The product. The units are padded to whole tiles. A row of all the gates goes tile by tile,
  // with each gate in turn. So does the result going back, with a split of the depth for each gate.
  int padded = 0, columns = 0, factor_width = 0, result_width = 0;
  int planes = 0;  // of float16 that make up a number: 2 for float32 without TF32

  // The multipliers are the first `warps` of the first groups × group_blocks blocks.
  int groups = 0, group_blocks = 0, group_rows = 0, warps = 0;
  int splits = 0;             // of the depth among a group's blocks. The team adds up their results
  int tiles = 0, chunks = 0;  // in a block
  int tile_rows = 0;          // how many rows go through together: a power of two

  // The teams are in the last `team_blocks` blocks, from their thread `first_team_thread` on.
  int team_blocks = 0, first_team_thread = 0, teams = 0, team_threads = 0, units_each = 0;

  // Whether each block is a whole group and has its teams, so the mailboxes are in shared memory.
  bool local = false;

  // Places in shared memory, in 16-byte words. The staged factor is at 0.
  int scales_at = 0, partials_at = 0, weights_at = 0, teams_at = 0, team_words = 0, mail_at = 0;

  constexpr int MailboxLetters() const { return factor_width + result_width; }
  constexpr int AllTeams() const { return team_blocks * teams; }
};

// Why no card would run this problem resident, or null.
const char* ResidentObstacle(const LnCellProblem& p);

// The split that should be fastest, with one block to a multiprocessor. A visit has `fields`
// numbers for each unit.
ResidentPlan PlanResident(const LnCellProblem& p, Direction direction, int fields,
                          int multiprocessors, size_t shared_bytes);

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_RESIDENT_PLAN_H_
