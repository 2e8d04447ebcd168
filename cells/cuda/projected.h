// The stepwise loop of an LSTM whose h is projected: two products and two launches for each step.
//
// The step kernel runs a cell that has no h, and whose output is the projection's factor. A second
// kernel does all that the loop does to h: zoneout, dropout, the outputs and the guard.
#ifndef LN_CELLS_CUDA_PROJECTED_H_
#define LN_CELLS_CUDA_PROJECTED_H_

#include "cells/cuda/product.h"
#include "cells/cuda/step.h"

namespace ln::cuda {

class ProjectedLoop {
 public:
  ProjectedLoop(const LnCellProblem& p, Direction direction, Arena& arena);

  void Run(const LnCellTensors& t, const LnRuntime& runtime);

 private:
  void RunForward(void* stream) const;
  void RunBackward(void* stream) const;
  void VisitOutputs(int turn, void* stream) const;
  void Multiply(const void* a, const void* b, void* c, int64_t depth, int64_t columns,
                void* stream) const;

  Direction direction_;
  Multiplier multiplier_;
  Job outer_, cell_;  // over rows of h, and over rows of the cell
  Stepper stepper_;
  int64_t cell_bytes_;
  // T buffers for each row: of the gates, the cell's output, zeros like that, and two like h.
  void *gates_, *output_, *zeros_, *result_, *factor_;
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_PROJECTED_H_
