// The step kernels' plan, and the entry points for a single step.
#include "cells/cuda/step.h"

#include "cells/backend.h"

namespace ln::cuda {

static size_t SharedBytesWithScratch(const StepPlan& plan) {
  const int wide_bytes = WideBytes(plan.cell.dtype);
  return plan.teams.SharedBytes(wide_bytes) + plan.scratch_values * wide_bytes;
}

StepPlan::StepPlan(const LnCell& cell, int fields, Arena& arena)
    : cell(cell), scratch_values(fields * cell.units) {
  // Within a row the kernels index with int, up to 16 times the units.
  if (cell.units > 1 << 26) throw Error(LN_INVALID_ARGUMENT, "units must be at most 2^26 on a GPU");
  const int64_t padded = RoundUp(cell.units, kWarp);
  const int lanes = static_cast<int>(CeilDiv(padded, CeilDiv(padded, kMaxThreads)));
  teams = Teams::Contiguous(lanes, lanes);
  // Enough blocks to fill a GPU and no more, since each has buffers in the workspace.
  blocks = std::min(cell.batch, std::max<int64_t>((1 << 18) / padded, 128));
  const bool always_fits = SharedBytesWithScratch(*this) <= kDefaultSharedBytes;
  overflow = arena.Take(always_fits ? 0 : blocks * scratch_values * WideBytes(cell.dtype));
}

size_t StepPlan::FitToDevice() {
  if (overflow && SharedBytesWithScratch(*this) <= MaxSharedBytes()) overflow = nullptr;
  return overflow ? teams.SharedBytes(WideBytes(cell.dtype)) : SharedBytesWithScratch(*this);
}

static StepInputs Inputs(const LnCell& p, const LnStepInputs& t) {
  const int64_t gates = Gates(p.kind) * p.units;
  StepInputs in;
  in.xw = {t.xw, gates};
  in.hu = {t.hu, gates};
  in.h = {t.h, p.units};
  in.c = {t.c, p.units};
  in.zoneout = {t.zoneout, p.units};
  in.params = t.params;
  return in;
}

}  // namespace ln::cuda

namespace ln::backend {

size_t ForwardWorkspace(const LnCell& p) { return cuda::WorkspaceOf<cuda::ForwardStepper>(p); }

size_t BackwardWorkspace(const LnCell& p) { return cuda::WorkspaceOf<cuda::BackwardStepper>(p); }

void Run(const LnCell& p, const LnStepForward& t, const LnRuntime& context) {
  cuda::StepForward step;
  step.in = cuda::Inputs(p, t.in);
  step.new_h = {t.new_h, p.units};
  step.new_c = {t.new_c, p.units};
  cuda::Arena arena(context.workspace);
  cuda::ForwardStepper(p, arena).Launch(step, context.stream);
}

void Run(const LnCell& p, const LnStepBackward& t, const LnRuntime& context) {
  cuda::StepBackward step;
  step.in = cuda::Inputs(p, t.in);
  step.dnew_h = {t.dnew_h, p.units};
  step.dnew_c = {t.dnew_c, p.units};
  step.dxw = {t.dxw, step.in.xw.stride};
  step.dhu = {t.dhu, step.in.hu.stride};
  step.dh = {t.dh, p.units};
  step.dc = {t.dc, p.units};
  cuda::Arena arena(context.workspace);
  const cuda::BackwardStepper stepper(p, arena);
  stepper.Begin(context.stream);
  stepper.Launch(step, context.stream);
  stepper.End(t.dparams, context.stream);
}

}  // namespace ln::backend
