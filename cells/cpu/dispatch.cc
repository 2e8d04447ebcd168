// The CPU library's backend for the cells.
#include "ops/cpu/dispatch.h"

#include "cells/cpu/target.h"
#include "ops/checks.h"

namespace ln {

LN_DISPATCH(CellKernels, kCellKernels)

namespace backend {

size_t StepForwardWorkspace(const LnCellProblem&) { return 0; }
size_t StepBackwardWorkspace(const LnCellProblem&) { return 0; }
size_t SequenceForwardWorkspace(const LnCellProblem&) { return 0; }
size_t SequenceBackwardWorkspace(const LnCellProblem&) { return 0; }
size_t LayerForwardWorkspace(const LnCellProblem&) { return 0; }
size_t LayerBackwardWorkspace(const LnCellProblem&) { return 0; }

void StepForward(const LnCellProblem& p, const LnCellTensors& t, const LnRuntime& runtime) {
  ChosenCellKernels().step_forward(p, t, runtime);
}
void StepBackward(const LnCellProblem& p, const LnCellTensors& t, const LnRuntime& runtime) {
  ChosenCellKernels().step_backward(p, t, runtime);
}
void SequenceForward(const LnCellProblem& p, const LnCellTensors& t, const LnRuntime& runtime) {
  ChosenCellKernels().sequence_forward(p, t, runtime);
}
void SequenceBackward(const LnCellProblem& p, const LnCellTensors& t, const LnRuntime& runtime) {
  ChosenCellKernels().sequence_backward(p, t, runtime);
}

// One loop serves every kind of call, and tells them apart by x and the codes.
void LayerForward(const LnCellProblem& p, const LnCellTensors& t, const LnRuntime& runtime) {
  SequenceForward(p, t, runtime);
}
void LayerBackward(const LnCellProblem& p, const LnCellTensors& t, const LnRuntime& runtime) {
  SequenceBackward(p, t, runtime);
}

const char* Bfloat16Instructions() { return ChosenCellKernels().bfloat16_instructions(); }
size_t PreparationWorkspace(const LnCellProblem&) { return 0; }
void PrepareSequence(const LnCellProblem&, const LnRuntime&) {}
std::string RecurrenceReport() { return ""; }
const char* LastRecurrence() { return ""; }

void Matmul(const LnMatmulProblem& p, const LnMatmulTensors& t, const LnRuntime& runtime) {
  ChosenCellKernels().matmul(p, t, runtime);
}
size_t MatmulWorkspace(const LnMatmulProblem&) { return 0; }
void PrepareMatmul(const LnRuntime&) {}

}  // namespace backend
}  // namespace ln

static const char* Ask(const char* (*ln::CellKernels::*question)()) {
  const char* answer = "";
  ln::Guarded([&] { answer = (ln::ChosenCellKernels().*question)(); });
  return answer;
}

const char* ln_bfloat16_problem() { return Ask(&ln::CellKernels::bfloat16_problem); }
const char* ln_int8_instructions() { return Ask(&ln::CellKernels::int8_instructions); }
const char* ln_int8_problem() { return Ask(&ln::CellKernels::int8_problem); }
