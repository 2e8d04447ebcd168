// For each line "batch units threads" of its input, prints how a float32 LSTM of 100 steps is cut
// up with AVX-512: forward's stripes, team and whether by columns, then backward's stripes and
// chunk.
#include <iostream>

#include "cells/cpu/sequence_plan.h"

int main() {
  for (int64_t batch, units, threads; std::cin >> batch >> units >> threads;) {
    const double weights = 4.0 * units * units;
    ln::SequenceCosts costs{
        batch, 100, units, (4 * units + 63) / 64, 4 * weights, 20.0 * units, 12.0 * units + 200,
        64};
    const ln::SequencePlan forward = ln::PlanSequence(costs, threads);
    costs.sums = 2 * weights;
    const ln::SequencePlan backward = ln::PlanSequence(costs, threads);
    std::cout << forward.stripes << ' ' << forward.team << ' ' << forward.by_columns << ' '
              << backward.stripes << ' ' << backward.chunk_steps << '\n';
  }
}
