// For each line "batch units threads" of its input, prints the blocks and the team of a float32
// LSTM's forward pass of 100 steps, with AVX-512.
#include <iostream>

#include "cells/cpu/sequence_plan.h"

int main() {
  for (int64_t batch, units, threads; std::cin >> batch >> units >> threads;) {
    const ln::SequenceCosts costs{
        batch, 100, (4 * units + 63) / 64, 16.0 * units * units, 20.0 * units, 12.0 * units + 200,
        64};
    const ln::SequencePlan plan = ln::PlanSequence(costs, threads);
    std::cout << plan.blocks << ' ' << plan.team << '\n';
  }
}
