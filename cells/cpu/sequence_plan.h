// How a sequence is cut up, and how threads share it.
//
// Batch rows never interact, so stripes of them go through the steps independently, a chunk of
// steps at a time. Going back, each stripe has its own sums of the kernels' gradients. So there the
// stripes and chunks depend on the shape alone, and no number of threads changes a bit.
//
// With more threads than stripes, a team shares each stripe. Its members take their own rows, and
// meet for each chunk's products. But then each reads all of the recurrent kernel at every step.
// Where that is slower, each multiplies its own columns instead, and they meet twice in a step.
#ifndef LN_CELLS_CPU_SEQUENCE_PLAN_H_
#define LN_CELLS_CPU_SEQUENCE_PLAN_H_

#include <algorithm>
#include <cstdint>

namespace ln {

// Rows that share one partial sum of the norms' gradients, and so always go to one thread.
inline int64_t BundleRows(int64_t batch) { return std::clamp<int64_t>(batch / 16, 1, 4); }

struct SequenceCosts {
  int64_t batch, steps, units;
  int64_t panels;        // the most shares that the columns can be cut into
  double weight_bytes;   // of the recurrent kernel
  double product_bytes;  // of one row of the product
  double row_cycles;     // of the cell, for one row
  int vector_bytes;
  double sums = 0;  // how many numbers a stripe's sums of the kernels' gradients hold
};

struct SequencePlan {
  int64_t stripes, chunk_steps;
  int team;         // threads for each stripe
  bool by_columns;  // whether they share each step's product
};

inline int64_t ShareOf(int64_t whole, int64_t parts) { return (whole + parts - 1) / parts; }

// Roughly, for `rows` rows whose product is shared by the columns among `team`.
inline double StepCycles(const SequenceCosts& c, int64_t rows, int team) {
  constexpr double kMeetingCycles = 4000, kMemberCycles = 300, kSharedBytesPerCycle = 8;
  const double bytes = c.weight_bytes * ShareOf(c.panels, team) / c.panels;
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
  return product + ShareOf(rows, team) * c.row_cycles + (team > 1 ? meetings : 0);
}

inline SequencePlan PlanSequence(const SequenceCosts& c, int workers) {
  if (c.batch == 0) return {0, 1, 1, false};
  // Narrow rows stay in the L1 cache. Wide ones must be many, to pay for reading the weights.
  const int64_t rows = std::clamp<int64_t>(c.units / 4, 16, 64);
  const int64_t tokens = std::clamp<int64_t>(c.units, 128, 256);  // in a chunk
  const int64_t bundles = ShareOf(c.batch, BundleRows(c.batch));
  int64_t stripes = 1;
  if (c.sums) {
    // All but the first stripe's sums are extra memory: at most a number for each unit and step.
    const double room = 1.0 * c.batch * c.steps * c.units / c.sums;
    while (2 * stripes <= std::min<double>({1.0 * c.batch / rows, 1 + room, 64})) stripes *= 2;
    // A team passes every row between its cores, so a second stripe is worth three times as much.
    if (stripes == 1 && c.batch >= 4 && 3 * room >= 1 &&
        StepCycles(c, ShareOf(c.batch, 2), 1) <= StepCycles(c, c.batch, 2)) {
      stripes = 2;
    }
  } else {
    double best = 0;
    for (int team = 1; team <= std::min<int64_t>(workers, c.panels); ++team) {
      const int64_t groups = std::min<int64_t>(workers / team, bundles);
      const int64_t count =
          team > 1 ? groups : groups * std::max<int64_t>(c.batch / groups / rows, 1);
      const double cycles = count / groups * StepCycles(c, ShareOf(c.batch, count), team);
      if (team == 1 || cycles < best) best = cycles, stripes = count;
    }
  }
  const int64_t height = ShareOf(c.batch, stripes);
  const int team = std::max<int64_t>(workers / stripes, 1);
  const bool by_columns =
      team > 1 && StepCycles(c, height, team) <
                      StepCycles(c, std::max(ShareOf(height, team), BundleRows(c.batch)), 1);
  const int64_t chunks = ShareOf(c.steps, std::max<int64_t>(tokens / height, 1));
  return {stripes, chunks ? ShareOf(c.steps, chunks) : 1, team, by_columns};
}

}  // namespace ln

#endif  // LN_CELLS_CPU_SEQUENCE_PLAN_H_
