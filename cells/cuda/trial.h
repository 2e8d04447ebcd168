// Runs the two loops against each other on the current device.
#ifndef LN_CELLS_CUDA_TRIAL_H_
#define LN_CELLS_CUDA_TRIAL_H_

#include <array>
#include <string>

#include "cells/cuda/job.h"

namespace ln::cuda {

// A trial has at least this many steps, and says nothing of shorter sequences.
constexpr int64_t kFewestTrialSteps = 8;

struct Verdict {
  bool resident = false;
  bool faulty = false;  // the resident kernel ran, and went wrong
  std::string reason;
};

// A verdict for each Direction, for problems of this kind, dtype, precision, units and batch. It
// allocates, and waits for the stream. It throws LN_OUT_OF_MEMORY if the card is too full.
std::array<Verdict, 2> RunTrial(const LnCellProblem& like, const LnRuntime& runtime);

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_TRIAL_H_
