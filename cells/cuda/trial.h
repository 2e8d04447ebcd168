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
// waits for the stream. With less than TrialWorkspace in the runtime, both are for the stepwise
// loop.
std::array<Verdict, 2> RunTrial(const LnCellProblem& like, const LnRuntime& runtime);
size_t TrialWorkspace(const LnCellProblem& like);

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_TRIAL_H_
