// Which loop runs a sequence: the caller's choice, the environment's, or the winner of a trial.
#ifndef LN_CELLS_CUDA_RECURRENCE_H_
#define LN_CELLS_CUDA_RECURRENCE_H_

#include <string>

#include "cells/cuda/job.h"

namespace ln::cuda {

// Whether to try the resident loop. It never waits for a trial, and never changes its answer.
bool PrefersResident(const LnCellProblem& p, Direction direction);

// See ln_sequence_prepare and ln_recurrence_report.
size_t PreparationWorkspace(const LnCellProblem& p);
void PrepareRecurrence(const LnCellProblem& p, const LnRuntime& runtime);
std::string DescribeTrials();

// See ln_matmul_prepare.
void PrepareCublas(void* stream);

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_RECURRENCE_H_
