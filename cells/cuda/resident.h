// The loop that runs a whole sequence in one cooperative launch, with the weights on chip.
#ifndef LN_CELLS_CUDA_RESIDENT_H_
#define LN_CELLS_CUDA_RESIDENT_H_

#include "cells/cuda/parameter_sums.h"
#include "cells/cuda/resident_plan.h"

namespace ln::cuda {

class ResidentLoop {
 public:
  // Only for a problem with no ResidentObstacle. Touches no device.
  ResidentLoop(const LnCellProblem& p, Direction direction, Arena& arena);

  // The plan for the current device.
  static ResidentPlan Plan(const LnCellProblem& p, Direction direction);

  // Returns "", or why it could not run. It has then written only to the workspace.
  // See Mail for `gave_up`.
  std::string Run(const LnCellTensors& t, void* stream, uint32_t* gave_up = nullptr);

 private:
  Direction direction_;
  uint32_t* mail_;
  Job job_;
  ParameterSums sums_;
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_RESIDENT_H_
