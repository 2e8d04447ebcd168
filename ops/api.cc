// The entry points of ln_ops.h, compiled into both the CPU and the CUDA library.
#include "ops/checks.h"

using ln::CheckPointer;
namespace backend = ln::backend;

static LnNormProblem ReadProblem(const LnNormProblem* given) {
  const auto p = ln::Sized("problem", given);
  ln::CheckDtypeAndEpsilon(p.dtype, p.epsilon);
  ln::CheckSizes({{"outer", p.outer}, {"width", p.width}, {"inner", p.inner}});
  return p;
}

static LnNormForwardTensors ReadForward(const LnNormProblem& p, const LnNormForwardTensors* given) {
  const auto t = ln::Sized("tensors", given);
  if (p.outer * p.width * p.inner == 0) return t;
  CheckPointer("x", t.x);
  CheckPointer("y", t.y);
  CheckPointer("sum is given, but residual", t.residual, t.sum != nullptr);
  return t;
}

static LnNormBackwardTensors ReadBackward(const LnNormProblem& p,
                                          const LnNormBackwardTensors* given) {
  const auto t = ln::Sized("tensors", given);
  if (p.outer * p.width * p.inner == 0) return t;
  CheckPointer("dy", t.dy);
  CheckPointer("x", t.x);
  CheckPointer("stats", t.stats);
  CheckPointer("dx", t.dx);
  return t;
}

const char* ln_last_error() { return ln::last_error.c_str(); }

const char* ln_target() {
  const char* target = nullptr;
  ln::Guarded([&] { target = backend::Target(); });
  return target;
}

size_t ln_norm_forward_v2_workspace(const LnNormProblem* problem) {
  return ln::WorkspaceEntry(problem, ReadProblem, backend::ForwardWorkspace);
}

size_t ln_norm_backward_v2_workspace(const LnNormProblem* problem) {
  return ln::WorkspaceEntry(problem, ReadProblem, backend::BackwardWorkspace);
}

int ln_norm_forward_v2(const LnNormProblem* problem, const LnNormForwardTensors* tensors,
                       const LnRuntime* runtime) {
  return ln::KernelEntry(problem, ReadProblem, tensors, ReadForward, runtime,
                         backend::ForwardWorkspace, backend::Run);
}

int ln_norm_backward_v2(const LnNormProblem* problem, const LnNormBackwardTensors* tensors,
                        const LnRuntime* runtime) {
  return ln::KernelEntry(problem, ReadProblem, tensors, ReadBackward, runtime,
                         backend::BackwardWorkspace, backend::Run);
}
