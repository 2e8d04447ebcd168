// The cells' C interface as the adapters see it.
#ifndef LN_CELLS_FIELDS_H_
#define LN_CELLS_FIELDS_H_

#include "cells/kinds.h"
#include "ops/fields.h"

namespace ln {

LN_KERNEL(StepForward, step_forward, LnCellProblem, LnCellTensors, nullptr);
LN_KERNEL(StepBackward, step_backward, LnCellProblem, LnCellTensors, nullptr);
LN_KERNEL(SequenceForward, sequence_forward, LnCellProblem, LnCellTensors, "ln_sequence_prepare");
LN_KERNEL(SequenceBackward, sequence_backward, LnCellProblem, LnCellTensors, "ln_sequence_prepare");
LN_KERNEL(LayerForward, layer_forward, LnCellProblem, LnCellTensors, "ln_sequence_prepare");
LN_KERNEL(LayerBackward, layer_backward, LnCellProblem, LnCellTensors, "ln_sequence_prepare");
LN_KERNEL(Matmul, matmul, LnMatmulProblem, LnMatmulTensors, "ln_matmul_prepare");

}  // namespace ln

template <class Visit>
void ForEachField(LnCellProblem& problem, Visit visit) {
  LN_CELL_OPTIONS(LN_FIELD);
}

template <class Visit>
void ForEachField(LnMatmulProblem& problem, Visit visit) {
  LN_FIELD(dtype), LN_FIELD(form), LN_FIELD(masked);
  LN_FIELD(rows), LN_FIELD(a_columns), LN_FIELD(c_columns);
}

#endif  // LN_CELLS_FIELDS_H_
