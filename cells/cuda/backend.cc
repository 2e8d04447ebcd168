#include "cells/backend.h"

#include "cells/cuda/stepwise.h"

namespace ln::cuda {
namespace {

void RunStep(LnCellProblem p, Direction direction, LnCellTensors t, const LnRuntime& runtime) {
  p.steps = 1;
  p.max_gradient_growth = 0;
  if (direction == kBackward) {
    t.saved_products = const_cast<void*>(t.hu);
    t.saved_h = const_cast<void*>(t.h);
    t.saved_c = const_cast<void*>(t.c);
  }
  Job job(p, t);
  job.single = true;
  Arena arena(runtime.workspace);
  const Stepper stepper(p, direction, arena);
  stepper.Begin(runtime.stream);
  stepper.Launch(job, 0, t.hu, nullptr, runtime.stream);
  stepper.End(job, runtime.stream);
}

size_t SequenceWorkspace(const LnCellProblem& p, Direction direction) {
  return WorkspaceOf<StepwiseLoop>(p, direction);
}

void RunSequence(const LnCellProblem& p, Direction direction, const LnCellTensors& t,
                 const LnRuntime& runtime) {
  Arena arena(runtime.workspace);
  StepwiseLoop(p, direction, arena).Run(t, runtime);
}

}  // namespace
}  // namespace ln::cuda

namespace ln::backend {

size_t StepForwardWorkspace(const LnCellProblem& p) {
  return cuda::WorkspaceOf<cuda::Stepper>(p, cuda::kForward);
}
size_t StepBackwardWorkspace(const LnCellProblem& p) {
  return cuda::WorkspaceOf<cuda::Stepper>(p, cuda::kBackward);
}
size_t SequenceForwardWorkspace(const LnCellProblem& p) {
  return cuda::SequenceWorkspace(p, cuda::kForward);
}
size_t SequenceBackwardWorkspace(const LnCellProblem& p) {
  return cuda::SequenceWorkspace(p, cuda::kBackward);
}

void StepForward(const LnCellProblem& p, const LnCellTensors& t, const LnRuntime& runtime) {
  cuda::RunStep(p, cuda::kForward, t, runtime);
}
void StepBackward(const LnCellProblem& p, const LnCellTensors& t, const LnRuntime& runtime) {
  cuda::RunStep(p, cuda::kBackward, t, runtime);
}
void SequenceForward(const LnCellProblem& p, const LnCellTensors& t, const LnRuntime& runtime) {
  cuda::RunSequence(p, cuda::kForward, t, runtime);
}
void SequenceBackward(const LnCellProblem& p, const LnCellTensors& t, const LnRuntime& runtime) {
  cuda::RunSequence(p, cuda::kBackward, t, runtime);
}

void PrepareSequence(const LnCellProblem&, const LnRuntime& runtime) {
  cuda::Multiplier::Prepare(runtime);
}
std::string RecurrenceReport() { return ""; }

}  // namespace ln::backend
