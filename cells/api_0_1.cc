// The entry points of ln_cells_0_1.h, on top of the current ones.
#include "ops/api_0_1.h"

#include "cells/ln_cells.h"

static LnCellProblem Upgrade(const LnCell& old) {
  LnCellProblem p{};
  p.kind = old.kind;
  p.dtype = old.dtype;
  p.normalize_input = old.normalize_input;
  p.normalize_carry = old.normalize_carry;
  p.zoneout = old.zoneout;
  p.batch = old.batch;
  p.units = old.units;
  p.epsilon = old.epsilon;
  return p;
}

static LnCellProblem Upgrade(const LnSequence& old) {
  LnCellProblem p = Upgrade(old.cell);
  p.steps = old.steps;
  p.time_major = old.time_major;
  p.reverse = old.reverse;
  p.zero_masked_output = old.zero_masked_output;
  p.return_sequences = old.return_sequences;
  return p;
}

// What LnStepInputs and LnSequenceInputs have in common.
template <class Inputs>
static LnCellTensors CommonInputs(const Inputs& in) {
  LnCellTensors t{};
  t.xw = in.xw;
  t.h = in.h;
  t.c = in.c;
  t.zoneout = in.zoneout;
  t.input_gamma = in.params.input_gamma;
  t.recurrent_gamma = in.params.recurrent_gamma;
  t.bias = in.params.bias;
  t.state_gamma = in.params.state_gamma;
  t.state_beta = in.params.state_beta;
  return t;
}

static LnCellTensors SequenceInputs(const LnSequenceInputs& in, const LnSequenceSaved& saved) {
  LnCellTensors t = CommonInputs(in);
  t.recurrent_kernel = in.recurrent_kernel;
  t.mask = in.mask;
  t.dropout = in.dropout;
  t.saved_products = saved.products;
  t.saved_h = saved.h;
  t.saved_c = saved.c;
  return t;
}

// Adds what LnStepBackward and LnSequenceBackward have in common.
template <class Backward>
static LnCellTensors WithGradients(LnCellTensors t, const Backward& old) {
  t.dxw = old.dxw;
  t.dhu = old.dhu;
  t.dh = old.dh;
  t.dc = old.dc;
  t.dinput_gamma = old.dparams.input_gamma;
  t.drecurrent_gamma = old.dparams.recurrent_gamma;
  t.dbias = old.dparams.bias;
  t.dstate_gamma = old.dparams.state_gamma;
  t.dstate_beta = old.dparams.state_beta;
  return t;
}

static LnCellTensors Upgrade(const LnStepForward& old) {
  LnCellTensors t = CommonInputs(old.in);
  t.hu = old.in.hu;
  t.new_h = old.new_h;
  t.new_c = old.new_c;
  return t;
}

static LnCellTensors Upgrade(const LnStepBackward& old) {
  LnCellTensors t = WithGradients(CommonInputs(old.in), old);
  t.hu = old.in.hu;
  t.dnew_h = old.dnew_h;
  t.dnew_c = old.dnew_c;
  return t;
}

static LnCellTensors Upgrade(const LnSequenceForward& old) {
  LnCellTensors t = SequenceInputs(old.in, old.saved);
  t.y = old.y;
  t.new_h = old.last_h;
  t.new_c = old.last_c;
  return t;
}

static LnCellTensors Upgrade(const LnSequenceBackward& old) {
  LnCellTensors t = WithGradients(SequenceInputs(old.in, old.saved), old);
  t.dy = old.dy;
  t.dnew_h = old.dlast_h;
  t.dnew_c = old.dlast_c;
  t.h_in = old.h_in;
  return t;
}

size_t ln_step_forward_workspace(const LnCell* problem) {
  return ln::Shim(ln_step_forward_v2_workspace, problem);
}

size_t ln_step_backward_workspace(const LnCell* problem) {
  return ln::Shim(ln_step_backward_v2_workspace, problem);
}

size_t ln_sequence_forward_workspace(const LnSequence* problem) {
  return ln::Shim(ln_sequence_forward_v2_workspace, problem);
}

size_t ln_sequence_backward_workspace(const LnSequence* problem) {
  return ln::Shim(ln_sequence_backward_v2_workspace, problem);
}

int ln_step_forward(const LnCell* problem, const LnStepForward* tensors, const LnContext* context) {
  return ln::Shim(ln_step_forward_v2, problem, tensors, context);
}

int ln_step_backward(const LnCell* problem, const LnStepBackward* tensors,
                     const LnContext* context) {
  return ln::Shim(ln_step_backward_v2, problem, tensors, context);
}

int ln_sequence_forward(const LnSequence* problem, const LnSequenceForward* tensors,
                        const LnContext* context) {
  return ln::Shim(ln_sequence_forward_v2, problem, tensors, context);
}

int ln_sequence_backward(const LnSequence* problem, const LnSequenceBackward* tensors,
                         const LnContext* context) {
  return ln::Shim(ln_sequence_backward_v2, problem, tensors, context);
}
