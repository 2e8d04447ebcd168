#include "cells/backend.h"

#include <cstdlib>

#include "cells/cuda/projected.h"
#include "cells/cuda/recurrence.h"
#include "cells/cuda/resident.h"
#include "cells/cuda/stepwise.h"

namespace ln::cuda {
namespace {

void RunStep(LnCellProblem p, Direction direction, LnCellTensors t, const LnRuntime& runtime) {
  p.steps = 1;
  p.max_gradient_growth = 0;
  if (direction == kBackward) {
    t.saved_products = const_cast<void*>(t.hu);
    for (int i = 0; i < KindOf(p).states; ++i) t.saved_states[i] = const_cast<void*>(t.states[i]);
  }
  Job job(p, t);
  job.single = true;
  Arena arena(runtime.workspace);
  const Stepper stepper(p, direction, arena);
  stepper.Launch(job, 0, t.hu, nullptr, runtime.stream);
  stepper.End(job, runtime.stream);
}

// NVIDIA's libraries take this variable as a veto on TF32, so the resident kernel does too.
LnCellProblem WithTf32Override(LnCellProblem p) {
  const char* value = std::getenv("NVIDIA_TF32_OVERRIDE");
  if (value && std::string(value) == "0") p.allow_tf32 = 0;
  return p;
}

size_t SequenceWorkspace(const LnCellProblem& p, Direction direction) {
  if (p.projection) return WorkspaceOf<ProjectedLoop>(p, direction);
  const size_t stepwise = WorkspaceOf<StepwiseLoop>(p, direction);
  if (p.recurrence == LN_RECURRENCE_STEPWISE || ResidentObstacle(p)) return stepwise;
  return std::max(stepwise, WorkspaceOf<ResidentLoop>(p, direction));
}

thread_local std::string last_recurrence;

// Returns "", or why it could not run.
std::string RunResident(const LnCellProblem& p, Direction direction, const LnCellTensors& t,
                        const LnRuntime& runtime) {
  if (const char* obstacle = ResidentObstacle(p)) return obstacle;
  Arena arena(runtime.workspace);
  return ResidentLoop(p, direction, arena).Run(t, runtime.stream);
}

void RunSequence(const LnCellProblem& p, Direction direction, const LnCellTensors& t,
                 const LnRuntime& runtime) {
  last_recurrence = "stepwise";
  if (PrefersResident(p, direction)) {
    const std::string obstacle = RunResident(p, direction, t, runtime);
    last_recurrence = obstacle.empty() ? "resident" : "stepwise (" + obstacle + ")";
    if (obstacle.empty()) return;
  }
  Arena arena(runtime.workspace);
  if (p.projection) return ProjectedLoop(p, direction, arena).Run(t, runtime);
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
  cuda::RunSequence(cuda::WithTf32Override(p), cuda::kForward, t, runtime);
}
void SequenceBackward(const LnCellProblem& p, const LnCellTensors& t, const LnRuntime& runtime) {
  cuda::RunSequence(cuda::WithTf32Override(p), cuda::kBackward, t, runtime);
}

size_t PreparationWorkspace(const LnCellProblem& p) {
  return cuda::PreparationWorkspace(cuda::WithTf32Override(p));
}
void PrepareSequence(const LnCellProblem& p, const LnRuntime& runtime) {
  cuda::PrepareRecurrence(cuda::WithTf32Override(p), runtime);
}
std::string RecurrenceReport() { return cuda::DescribeTrials(); }
const char* Bfloat16Instructions() { return "none"; }
const char* LastRecurrence() { return cuda::last_recurrence.c_str(); }

}  // namespace ln::backend
