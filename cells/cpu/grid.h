// Positions in a sequence's [B, S] grid. `step` counts in the order of computation.
#ifndef LN_CELLS_CPU_GRID_H_
#define LN_CELLS_CPU_GRID_H_

#include <cstdint>

#include "cells/ln_cells.h"

namespace ln::LN_TARGET {

struct Grid {
  const LnCellProblem& p;
  const uint8_t *mask, *reset;

  int64_t Index(int64_t row, int64_t time) const {
    return p.time_major ? time * p.batch + row : row * p.steps + time;
  }
  int64_t Input(int64_t row, int64_t step) const {
    return Index(row, p.reverse ? p.steps - 1 - step : step);
  }
  bool Live(int64_t row, int64_t step) const { return !mask || mask[Input(row, step)]; }
  // Only for a live step.
  bool Resets(int64_t row, int64_t step) const { return reset && reset[Input(row, step)]; }

  bool HasOutput(int64_t step) const { return p.return_sequences || step == p.steps - 1; }
  int64_t Output(int64_t row, int64_t step) const {
    return p.return_sequences ? Index(row, step) : row;
  }

  int64_t CountLive(int64_t row, int64_t first, int64_t steps) const {
    int64_t count = mask ? 0 : steps;
    for (int64_t i = 0; mask && i < steps; ++i) count += Live(row, first + i);
    return count;
  }
  int64_t FirstLive(int64_t row) const {
    int64_t step = 0;
    while (step < p.steps && !Live(row, step)) ++step;
    return step;
  }
  // A masked step's previous output is the state h, once the row has had a live step.
  bool OutputIsState(int64_t row, int64_t step, int64_t first_live) const {
    return Live(row, step) || (!p.zero_masked_output && step > first_live);
  }
};

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_GRID_H_
