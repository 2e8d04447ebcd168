// The entry points of ln_cells.h, compiled into both the CPU and the CUDA library.
#include "cells/backend.h"
#include "ops/checks.h"

using ln::CheckPointer;
using ln::KindOf;
namespace backend = ln::backend;

static LnCellProblem ReadStep(const LnCellProblem* given) {
  const auto p = ln::Sized("problem", given, LN_SIZE_THROUGH(LnCellProblem, recurrence));
  ln::CheckDtypeAndEpsilon(p.dtype, p.epsilon);
  if (p.kind < 0 || p.kind >= ln::kKindCount) ln::Reject("kind", "LN_LSTM or LN_GRU", p.kind);
  if (p.zoneout < LN_ZONEOUT_NONE || p.zoneout > LN_ZONEOUT_EACH) {
    ln::Reject("zoneout", "an LN_ZONEOUT_* value, 0 to 2", p.zoneout);
  }
  if (p.units < 1) ln::Reject("units", ">= 1", static_cast<double>(p.units));
  ln::CheckSizes({{"batch", p.batch}, {"units", p.units}});
  return p;
}

static LnCellProblem ReadSequence(const LnCellProblem* given) {
  const LnCellProblem p = ReadStep(given);
  ln::CheckSizes({{"batch", p.batch}, {"steps", p.steps}, {"units", p.units}});
  ln::CheckSizes({{"units", p.units}, {"units", p.units}});
  const double growth = p.max_gradient_growth;
  if (growth != 0 && !(growth >= 1 && std::isfinite(growth))) {
    ln::Reject("max_gradient_growth", "0, or finite and >= 1", growth);
  }
  if (p.recurrence < LN_RECURRENCE_STEPWISE || p.recurrence > LN_RECURRENCE_REPEATABLE) {
    ln::Reject("recurrence", "an LN_RECURRENCE_* value, 0 to 3", static_cast<double>(p.recurrence));
  }
  return p;
}

namespace {

// Copies the pointers that one call uses, checking each, and leaves the others null.
struct Reader {
  Reader(const LnCellProblem& p, const LnCellTensors* given, bool any_rows)
      : p(p),
        from(ln::Sized("tensors", given, LN_SIZE_THROUGH(LnCellTensors, dstate_beta))),
        any_rows(any_rows) {}

  const LnCellProblem& p;
  const LnCellTensors from;
  const bool any_rows;  // whether tensors like xw have any elements
  const bool any_states = p.batch > 0, has_c = KindOf(p).states > 1;
  LnCellTensors to{};
};

// Takes a field. It may be NULL only if its tensor is optional or empty.
#define LN_TAKE(field, needed) CheckPointer(#field, r.to.field = r.from.field, needed)

// Takes a pair of fields for h and c.
#define LN_TAKE_STATE(h, c, needed) \
  LN_TAKE(h, needed);               \
  if (r.has_c) LN_TAKE(c, needed)

void TakeInputs(Reader& r) {
  LN_TAKE(xw, r.any_rows);
  if (r.p.zoneout != LN_ZONEOUT_NONE) LN_TAKE(zoneout, r.any_rows);
  LN_TAKE_STATE(h, c, r.any_states);
  if (r.p.normalize_input) LN_TAKE(input_gamma, true);
  LN_TAKE(recurrent_gamma, true);
  LN_TAKE(bias, true);
  if (!KindOf(r.p).state_norm) return;
  LN_TAKE(state_gamma, true);
  LN_TAKE(state_beta, true);
}

void TakeGradients(Reader& r) {
  LN_TAKE_STATE(dnew_h, dnew_c, r.any_states);
  LN_TAKE(dxw, r.any_rows);
  LN_TAKE(dhu, r.any_rows);
  LN_TAKE_STATE(dh, dc, r.any_states);
  if (r.p.normalize_input) LN_TAKE(dinput_gamma, true);
  LN_TAKE(drecurrent_gamma, true);
  LN_TAKE(dbias, true);
  if (!KindOf(r.p).state_norm) return;
  LN_TAKE(dstate_gamma, true);
  LN_TAKE(dstate_beta, true);
}

Reader StepReader(const LnCellProblem& p, const LnCellTensors* given) {
  Reader r(p, given, p.batch > 0);
  TakeInputs(r);
  LN_TAKE(hu, r.any_rows);
  return r;
}

Reader SequenceReader(const LnCellProblem& p, const LnCellTensors* given, bool must_save) {
  Reader r(p, given, p.batch > 0 && p.steps > 0);
  TakeInputs(r);
  LN_TAKE(recurrent_kernel, true);
  LN_TAKE(dropout, false);
  LN_TAKE(mask, false);
  LN_TAKE(reset, false);
  if (must_save || r.from.saved_products || r.from.saved_h) {
    LN_TAKE(saved_products, r.any_rows);
    LN_TAKE_STATE(saved_h, saved_c, r.any_rows);
  }
  return r;
}

bool AnyOutput(const Reader& r) { return r.p.return_sequences ? r.any_rows : r.any_states; }

LnCellTensors ReadStepForward(const LnCellProblem& p, const LnCellTensors* given) {
  Reader r = StepReader(p, given);
  LN_TAKE_STATE(new_h, new_c, r.any_states);
  return r.to;
}

LnCellTensors ReadStepBackward(const LnCellProblem& p, const LnCellTensors* given) {
  Reader r = StepReader(p, given);
  TakeGradients(r);
  return r.to;
}

LnCellTensors ReadSequenceForward(const LnCellProblem& p, const LnCellTensors* given) {
  Reader r = SequenceReader(p, given, false);
  LN_TAKE(y, AnyOutput(r));
  LN_TAKE_STATE(new_h, new_c, r.any_states);
  return r.to;
}

LnCellTensors ReadSequenceBackward(const LnCellProblem& p, const LnCellTensors* given) {
  Reader r = SequenceReader(p, given, true);
  LN_TAKE(dy, AnyOutput(r));
  LN_TAKE(h_in, r.any_rows);
  TakeGradients(r);
  return r.to;
}

}  // namespace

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
  return ln::KernelEntry(problem, ReadStep, tensors, ReadStepForward, runtime,
                         backend::StepForwardWorkspace, backend::StepForward);
}

int ln_step_backward_v2(const LnCellProblem* problem, const LnCellTensors* tensors,
                        const LnRuntime* runtime) {
  return ln::KernelEntry(problem, ReadStep, tensors, ReadStepBackward, runtime,
                         backend::StepBackwardWorkspace, backend::StepBackward);
}

int ln_sequence_forward_v2(const LnCellProblem* problem, const LnCellTensors* tensors,
                           const LnRuntime* runtime) {
  return ln::KernelEntry(problem, ReadSequence, tensors, ReadSequenceForward, runtime,
                         backend::SequenceForwardWorkspace, backend::SequenceForward);
}

int ln_sequence_backward_v2(const LnCellProblem* problem, const LnCellTensors* tensors,
                            const LnRuntime* runtime) {
  return ln::KernelEntry(problem, ReadSequence, tensors, ReadSequenceBackward, runtime,
                         backend::SequenceBackwardWorkspace, backend::SequenceBackward);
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
