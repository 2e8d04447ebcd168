// The step kernels: one launch visits every row once. Single steps and the stepwise loop use them.
#ifndef LN_CELLS_CUDA_STEP_H_
#define LN_CELLS_CUDA_STEP_H_

#include "cells/cuda/parameter_sums.h"
#include "ops/cuda/team.h"

namespace ln::cuda {

// It takes its buffers from the arena, and touches no device until it is used.
class Stepper {
 public:
  Stepper(const LnCellProblem& p, Direction direction, Arena& arena);

  // Parameter gradients add up over every Launch from turn 0 until this.
  void End(const Job& job, void* stream) const { sums_.Finish(job, blocks_, stream); }

  // `result` is the last product's, and `factor` receives the next one's. Either may be null.
  void Launch(const Job& job, int turn, const void* result, void* factor, void* stream) const;

 private:
  Direction direction_;
  bool in_registers_;
  Teams teams_;
  int padded_;  // the units, rounded up to the block's size
  int64_t blocks_;
  size_t field_bytes_;  // for each block, if they are not in registers
  void* overflow_;      // where the fields go if shared memory is too small
  ParameterSums sums_;
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_STEP_H_
