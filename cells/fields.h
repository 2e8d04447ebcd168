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
LN_KERNEL(Int8Forward, int8_forward, LnCellProblem, LnCellTensors, nullptr);
LN_KERNEL(Matmul, matmul, LnMatmulProblem, LnMatmulTensors, "ln_matmul_prepare");

template <class Kernel>
Extent ExtentOf(Kernel, LnCellProblem p, int slot) {
  const bool step = std::is_same_v<Kernel, StepForward> || std::is_same_v<Kernel, StepBackward>;
  if (step) p.projection = 0;
  // The kernel refuses an unknown kind before it reads anything.
  if (p.kind < 0 || p.kind >= kKindCount || !Has(p, slot)) return {};
  return {slot == LN_CELL_SLOT(saved) ? 'b' : TypeOf(p, slot),
          ElementsOf(p, step ? kStepForwardCall : kSequenceForwardCall, slot)};
}

inline Extent ExtentOf(Matmul, const LnMatmulProblem& p, int slot) {
  using T = LnMatmulTensors;
  if (slot == LN_SLOT(T, mask)) return {'f', p.rows};
  if (slot == LN_SLOT(T, a)) return {'T', p.rows * p.a_columns};
  const bool by_rows = (slot == LN_SLOT(T, b)) == (p.form == LN_AT_B);
  return {'T', (by_rows ? p.rows : p.a_columns) * p.c_columns};
}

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
