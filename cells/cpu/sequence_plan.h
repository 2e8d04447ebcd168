// How threads share a sequence. No plan changes a bit of the results.
//
// Batch rows never interact, so blocks of them go through the steps independently. But each block
// reads all the weights at every step. Where that would take longer than its arithmetic, or there
// are fewer rows than threads, a team shares the block: each member multiplies its own columns, and
// then runs the cell on its own rows.
#ifndef LN_CELLS_CPU_SEQUENCE_PLAN_H_
#define LN_CELLS_CPU_SEQUENCE_PLAN_H_

#include <algorithm>
#include <cstdint>

namespace ln {

// Rows that share one partial sum of the parameter gradients, and so always go to one thread.
inline int64_t ChunkRows(int64_t batch) { return std::clamp<int64_t>(batch / 16, 1, 4); }

struct SequenceCosts {
  int64_t batch, steps;
  int64_t panels;        // the most shares that the columns can be cut into
  double weight_bytes;   // of the recurrent kernel
  double product_bytes;  // of one row of the product
  double row_cycles;     // of the cell, for one row
  int vector_bytes;
};

struct SequencePlan {
  int64_t blocks;
  int team;  // threads for each block
};

// Roughly, for `groups` teams side by side.
inline double StepCycles(const SequenceCosts& c, int64_t groups, int team) {
  constexpr double kMeetingCycles = 4000, kMemberCycles = 300, kSharedBytesPerCycle = 2;
  const auto share = [](int64_t whole, int64_t parts) { return (whole + parts - 1) / parts; };
  const int64_t chunks = share(share(c.batch, ChunkRows(c.batch)), groups);
  const int64_t rows = std::min(chunks * ChunkRows(c.batch), c.batch);
  const int64_t own_rows = std::min(share(chunks, team) * ChunkRows(c.batch), rows);
  const double bytes = c.weight_bytes * share(c.panels, team) / c.panels;
  // From a core's L2 cache, the shared cache or memory, at sizes that most processors have.
  constexpr double kFromMemory = 6;
  const double bytes_per_cycle = bytes <= 512 << 10           ? 32
                                 : c.weight_bytes <= 16 << 20 ? 14
                                                              : kFromMemory;
  // The first step finds them in memory whatever their size.
  const double cold = 1.0 / std::max<int64_t>(c.steps, 1);
  const double reading = bytes * (cold / kFromMemory + (1 - cold) / bytes_per_cycle);
  // The first tile of rows waits for the weights, and the others find them near.
  const double row = bytes / c.vector_bytes, first = std::min<int64_t>(rows, 6) * row;
  const double product = rows * row + std::max(reading - first, 0.0);
  const double meetings =
      kMeetingCycles + team * kMemberCycles + rows * c.product_bytes / kSharedBytesPerCycle;
  return product + own_rows * c.row_cycles + (team > 1 ? meetings : 0);
}

inline SequencePlan PlanSequence(const SequenceCosts& c, int workers) {
  // More rows than this in a block would push its operands out of the L2 cache.
  constexpr int64_t kMostRows = 64;
  const int64_t chunks = (c.batch + ChunkRows(c.batch) - 1) / ChunkRows(c.batch);
  if (chunks == 0) return {0, 1};
  const auto groups = [&](int team) { return std::min<int64_t>(chunks, workers / team); };
  int best = 1;
  for (int team = 2; team <= std::min<int64_t>(workers, c.panels); ++team) {
    // A team cannot move on to another block together, so it must have only one.
    if (c.batch > groups(team) * kMostRows) continue;
    if (StepCycles(c, groups(team), team) < StepCycles(c, groups(best), best)) best = team;
  }
  const int64_t round = groups(best) * kMostRows;
  return {std::min(chunks, groups(best) * ((c.batch + round - 1) / round)), best};
}

}  // namespace ln

#endif  // LN_CELLS_CPU_SEQUENCE_PLAN_H_
