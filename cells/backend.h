// The cells' half of ops/backend.h. Tensors that the problem has no use for arrive as null.
#ifndef LN_CELLS_BACKEND_H_
#define LN_CELLS_BACKEND_H_

#include "cells/kinds.h"
#include "ops/backend.h"

namespace ln::backend {

size_t StepForwardWorkspace(const LnCellProblem& problem);
size_t StepBackwardWorkspace(const LnCellProblem& problem);
size_t SequenceForwardWorkspace(const LnCellProblem& problem);
size_t SequenceBackwardWorkspace(const LnCellProblem& problem);
size_t LayerForwardWorkspace(const LnCellProblem& problem);
size_t LayerBackwardWorkspace(const LnCellProblem& problem);

using CellKernel = void(const LnCellProblem&, const LnCellTensors&, const LnRuntime&);
CellKernel StepForward, StepBackward, SequenceForward, SequenceBackward, LayerForward,
    LayerBackward;

const char* Bfloat16Instructions();

size_t PreparationWorkspace(const LnCellProblem& problem);
void PrepareSequence(const LnCellProblem& problem, const LnRuntime& runtime);
std::string RecurrenceReport();
const char* LastRecurrence();

using MatmulKernel = void(const LnMatmulProblem&, const LnMatmulTensors&, const LnRuntime&);
MatmulKernel Matmul;
size_t MatmulWorkspace(const LnMatmulProblem& problem);
void PrepareMatmul(const LnRuntime& runtime);

}  // namespace ln::backend

#endif  // LN_CELLS_BACKEND_H_
