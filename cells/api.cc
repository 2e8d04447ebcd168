// The entry points of ln_cells.h, compiled into both the CPU and the CUDA library.
#include "cells/backend.h"
#include "ops/checks.h"

namespace backend = ln::backend;

static LnCellProblem ReadCell(const LnCellProblem* given) {
  const auto p = ln::Sized("problem", given);
  ln::CheckDtypeAndEpsilon(p.dtype, p.epsilon);
  if (p.kind < 0 || p.kind >= ln::kKindCount) ln::Reject("kind", "a kind of cell", p.kind);
  if (p.zoneout < LN_ZONEOUT_NONE || p.zoneout > LN_ZONEOUT_EACH) {
    ln::Reject("zoneout", "an LN_ZONEOUT_* value, 0 to 2", p.zoneout);
  }
  if (!(p.cell_clip >= 0)) ln::Reject("cell_clip", ">= 0", p.cell_clip);
  if (p.units < 1) ln::Reject("units", ">= 1", static_cast<double>(p.units));
  ln::CheckSizes({{"batch", p.batch}, {"units", p.units}});
  return p;
}

static LnCellProblem ReadStep(const LnCellProblem* given) {
  LnCellProblem p = ReadCell(given);
  p.projection = 0;  // It belongs to the loop.
  return p;
}

static LnCellProblem ReadSequence(const LnCellProblem* given) {
  LnCellProblem p = ReadCell(given);
  p.features = 0;  // It belongs to the layer.
  ln::CheckSizes({{"batch", p.batch}, {"steps", p.steps}, {"units", p.units}});
  ln::CheckSizes({{"units", p.units}, {"units", p.units}});
  ln::CheckSizes({{"batch", p.batch}, {"steps", p.steps}, {"projection", p.projection}});
  ln::CheckSizes({{"units", p.units}, {"projection", p.projection}});
  if (p.projection && ln::KindOf(p).family != ln::Family::kLstm) {
    ln::Reject("projection", "0 for a kind that is no LSTM", static_cast<double>(p.projection));
  }
  const double growth = p.max_gradient_growth;
  if (growth != 0 && !(growth >= 1 && std::isfinite(growth))) {
    ln::Reject("max_gradient_growth", "0, or finite and >= 1", growth);
  }
  if (p.recurrence < LN_RECURRENCE_STEPWISE || p.recurrence > LN_RECURRENCE_REPEATABLE) {
    ln::Reject("recurrence", "an LN_RECURRENCE_* value, 0 to 3", static_cast<double>(p.recurrence));
  }
  return p;
}

static LnCellProblem ReadLayer(const LnCellProblem* given) {
  LnCellProblem p = ReadSequence(given);
  p.features = given->features;
  if (p.features < 1) ln::Reject("features", ">= 1", static_cast<double>(p.features));
  ln::CheckSizes({{"batch", p.batch}, {"steps", p.steps}, {"features", p.features}});
  ln::CheckSizes({{"units", p.units}, {"features", p.features}});
  return p;
}

#ifdef LN_TARGETS  // the instruction sets that CMake has built
constexpr bool kIsCpuLibrary = true;
#else
constexpr bool kIsCpuLibrary = false;
#endif

static LnCellProblem ReadInt8(const LnCellProblem* given) {
  const LnCellProblem p = ReadLayer(given);
  if (!kIsCpuLibrary) {
    throw ln::Error(LN_INVALID_ARGUMENT, "8-bit weights have kernels on a CPU only, got a GPU");
  }
  if (p.dtype != LN_FLOAT32) ln::Reject("dtype", "LN_FLOAT32 with 8-bit weights", p.dtype);
  return p;
}

// Copies the pointers that the call uses, and leaves the others null. One may be NULL only if its
// tensor is optional or empty.
template <const ln::Call& kCall>
static LnCellTensors ReadTensors(const LnCellProblem& p, const LnCellTensors* given) {
  const LnCellTensors from = ln::Sized("tensors", given);
  LnCellTensors to{};
  for (const ln::Call::Use* uses : {kCall.inputs, kCall.outputs}) {
    ln::ForEachUse(p, uses, [&](ln::Call::Use use) {
      const void* pointer = ln::GetSlot(from, use.slot);
      if (!pointer && !use.optional && ln::ElementsOf(p, kCall, use.slot) > 0) {
        ln::CheckPointer(ln::NameOf(p, use.slot).c_str(), pointer);
      }
      ln::SetSlot(to, use.slot, pointer);
    });
  }
  return to;
}

static LnCellTensors ReadInt8Tensors(const LnCellProblem& p, const LnCellTensors* given) {
  const LnCellTensors t = ReadTensors<ln::kInt8ForwardCall>(p, given);
  if (t.kernel && t.kernel_codes) {
    throw ln::Error(LN_INVALID_ARGUMENT, "kernel and kernel_codes are both given");
  }
  ln::CheckPointer("kernel_codes", t.kernel_codes, !t.kernel);
  ln::CheckPointer("kernel_scales", t.kernel_scales, !t.kernel);
  ln::CheckPointer("feature_scales", t.feature_scales, !t.kernel);
  // No sum can then overflow 32 bits.
  const int64_t depth = std::max({p.units, p.projection, t.kernel ? 0 : p.features});
  if (depth > 1 << 16) ln::Reject("the rows of an 8-bit matrix", "at most 65536", depth);
  return t;
}

size_t ln_step_forward_v2_workspace(const LnCellProblem* problem) {
  return ln::WorkspaceEntry(problem, ReadStep, backend::StepForwardWorkspace);
}

size_t ln_step_backward_v2_workspace(const LnCellProblem* problem) {
  return ln::WorkspaceEntry(problem, ReadStep, backend::StepBackwardWorkspace);
}

size_t ln_sequence_forward_v2_workspace(const LnCellProblem* problem) {
  return ln::WorkspaceEntry(problem, ReadSequence, backend::SequenceForwardWorkspace);
}

size_t ln_sequence_backward_v2_workspace(const LnCellProblem* problem) {
  return ln::WorkspaceEntry(problem, ReadSequence, backend::SequenceBackwardWorkspace);
}

int ln_step_forward_v2(const LnCellProblem* problem, const LnCellTensors* tensors,
                       const LnRuntime* runtime) {
  return ln::KernelEntry(problem, ReadStep, tensors, ReadTensors<ln::kStepForwardCall>, runtime,
                         backend::StepForwardWorkspace, backend::StepForward);
}

int ln_step_backward_v2(const LnCellProblem* problem, const LnCellTensors* tensors,
                        const LnRuntime* runtime) {
  return ln::KernelEntry(problem, ReadStep, tensors, ReadTensors<ln::kStepBackwardCall>, runtime,
                         backend::StepBackwardWorkspace, backend::StepBackward);
}

int ln_sequence_forward_v2(const LnCellProblem* problem, const LnCellTensors* tensors,
                           const LnRuntime* runtime) {
  return ln::KernelEntry(problem, ReadSequence, tensors, ReadTensors<ln::kSequenceForwardCall>,
                         runtime, backend::SequenceForwardWorkspace, backend::SequenceForward);
}

int ln_sequence_backward_v2(const LnCellProblem* problem, const LnCellTensors* tensors,
                            const LnRuntime* runtime) {
  return ln::KernelEntry(problem, ReadSequence, tensors, ReadTensors<ln::kSequenceBackwardCall>,
                         runtime, backend::SequenceBackwardWorkspace, backend::SequenceBackward);
}

size_t ln_layer_forward_v2_workspace(const LnCellProblem* problem) {
  return ln::WorkspaceEntry(problem, ReadLayer, backend::LayerForwardWorkspace);
}

size_t ln_layer_backward_v2_workspace(const LnCellProblem* problem) {
  return ln::WorkspaceEntry(problem, ReadLayer, backend::LayerBackwardWorkspace);
}

int ln_layer_forward_v2(const LnCellProblem* problem, const LnCellTensors* tensors,
                        const LnRuntime* runtime) {
  return ln::KernelEntry(problem, ReadLayer, tensors, ReadTensors<ln::kLayerForwardCall>, runtime,
                         backend::LayerForwardWorkspace, backend::LayerForward);
}

int ln_layer_backward_v2(const LnCellProblem* problem, const LnCellTensors* tensors,
                         const LnRuntime* runtime) {
  return ln::KernelEntry(problem, ReadLayer, tensors, ReadTensors<ln::kLayerBackwardCall>, runtime,
                         backend::LayerBackwardWorkspace, backend::LayerBackward);
}

size_t ln_int8_forward_v2_workspace(const LnCellProblem* problem) {
  return ln::WorkspaceEntry(problem, ReadInt8, backend::LayerForwardWorkspace);
}

int ln_int8_forward_v2(const LnCellProblem* problem, const LnCellTensors* tensors,
                       const LnRuntime* runtime) {
  return ln::KernelEntry(problem, ReadInt8, tensors, ReadInt8Tensors, runtime,
                         backend::LayerForwardWorkspace, backend::LayerForward);
}

const char* ln_bfloat16_instructions() {
  const char* name = nullptr;
  ln::Guarded([&] { name = backend::Bfloat16Instructions(); });
  return name;
}

size_t ln_sequence_prepare_workspace(const LnCellProblem* problem) {
  return ln::WorkspaceEntry(problem, ReadSequence, backend::PreparationWorkspace);
}

int ln_sequence_prepare(const LnCellProblem* problem, const LnRuntime* runtime) {
  return ln::Guarded(
      [&] { backend::PrepareSequence(ReadSequence(problem), ln::CheckedRuntime(runtime, 0)); });
}

const char* ln_recurrence_report() {
  thread_local std::string report;
  ln::Guarded([&] { report = backend::RecurrenceReport(); });
  return report.c_str();
}

const char* ln_last_recurrence() { return backend::LastRecurrence(); }
