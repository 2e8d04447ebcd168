// The cell ops' definitions. SavedModels store these signatures: only add attributes with defaults,
// and last inputs or outputs that are lists and empty by default.
// ln_layers/_spec/tables.py lists each op's tensors, in this order, with their shapes.
#include "cells/tensorflow/cell_plans.h"
#include "cells/tensorflow/matmul_plan.h"
#include "ops/tensorflow/definition.h"

namespace ln {
namespace {

// An optional input is a list of one tensor or none. Where T has 16 bits, an LSTM's c may leave
// `states` for `wide_states`, and then so do its relatives.
Definition Cell(const char* name) {
  return Definition(name)
      .WithTypesAndEpsilon()
      .Input("states: num_states * T")
      .Input("params: num_params * P")
      .Input("zoneout: num_zoneout * T")
      .Attr("num_states: int >= 1")
      .Attr("num_params: int >= 1")
      .Attr("num_zoneout: int >= 0")
      .Attr("num_input_offset: int >= 0 = 0")
      .Attr("num_carry: int >= 0 = 0")
      .Attr("num_wide: int >= 0 = 0")
      .Attr("cell: string")
      .Attr("cell_clip: float = 0")
      .Attr("cell_clip_low: float = 0")
      .Attr("normalize_input: bool = true")
      .Attr("normalize_carry: bool = true");
}

Definition Loop(Definition start) {
  return start.Input("dropout: num_dropout * T")
      .Input("mask: num_mask * bool")
      .Attr("num_dropout: int >= 0")
      .Attr("num_mask: int >= 0")
      .Attr("num_reset: int >= 0 = 0")
      .Attr("num_projection_kernel: int >= 0 = 0")
      .Attr("max_gradient_growth: float = 0")
      .Attr("optional_guard: bool = false")
      .Attr("time_major: bool = false")
      .Attr("reverse: bool = false")
      .Attr("zero_masked_output: bool = false")
      .Attr("return_sequences: bool = true");
}

Definition Sequence(const char* name) {
  return Loop(Cell(name).Input("xw: T").Input("recurrent_kernel: T"));
}

Definition Layer(const char* name) {
  return Loop(Cell(name).Input("x: T").Input("kernel: T").Input("recurrent_kernel: T"))
      .Input("reset: num_reset * bool")
      .Input("input_offset: num_input_offset * P")
      .Input("projection_kernel: num_projection_kernel * T")
      .Input("carry: num_carry * P");
}

void DefineCellOps() {
  Cell("LnLayersCellStep")
      .Input("xw: T")
      .Input("hu: T")
      .Input("input_offset: num_input_offset * P")
      .Input("carry: num_carry * P")
      .Output("new_states: num_states * T")
      .Input("wide_states: num_wide * P")
      .Output("wide_new_states: num_wide * P")
      .Register<StepOp, 0>();

  Cell("LnLayersCellStepGrad")
      .Input("xw: T")
      .Input("hu: T")
      .Input("dnew_states: num_states * T")
      .Input("input_offset: num_input_offset * P")
      .Input("carry: num_carry * P")
      .Output("dstates: num_states * T")
      .Output("dparams: num_params * P")
      .Output("dxw: T")
      .Output("dhu: T")
      .Input("wide_states: num_wide * P")
      .Input("wide_dnew_states: num_wide * P")
      .Output("wide_dstates: num_wide * P")
      .Register<StepGradOp, 0>();

  // The saved buffers are opaque, and empty without `save`.
  Sequence("LnLayersSequence")
      .Input("reset: num_reset * bool")
      .Input("input_offset: num_input_offset * P")
      .Input("projection_kernel: num_projection_kernel * T")
      .Input("carry: num_carry * P")
      .Output("y: T")
      .Output("last_states: num_states * T")
      .Output("saved_products: T")
      .Output("saved_h: T")
      .Output("saved_c: T")
      .Attr("save: bool = false")
      .Input("wide_states: num_wide * P")
      .Output("wide_last_states: num_wide * P")
      .Output("wide_saved_c: num_wide * P")
      .Register<SequenceOp, 1>();

  Sequence("LnLayersSequenceGrad")
      .Input("dy: T")
      .Input("dlast_states: num_states * T")
      .Input("saved_products: T")
      .Input("saved_h: T")
      .Input("saved_c: T")
      .Input("reset: num_reset * bool")
      .Input("input_offset: num_input_offset * P")
      .Input("projection_kernel: num_projection_kernel * T")
      .Input("carry: num_carry * P")
      .Output("dstates: num_states * T")
      .Output("dparams: num_params * P")
      .Output("dxw: T")
      .Output("dhu: T")
      .Output("h_in: T")
      .Output("projection_in: num_projection_kernel * T")
      .Output("dprojected: num_projection_kernel * T")
      .Input("wide_states: num_wide * P")
      .Input("wide_dlast_states: num_wide * P")
      .Input("wide_saved_c: num_wide * P")
      .Output("wide_dstates: num_wide * P")
      .Register<SequenceGradOp, 0>();

  // `is_the_check` marks the first-use check's own call, which must not ask for that check.
  Layer("LnLayersLayer")
      .Output("y: T")
      .Output("new_states: num_states * T")
      .Output("saved: uint8")
      .Attr("save: bool = false")
      .Attr("is_the_check: bool = false")
      .Input("wide_states: num_wide * P")
      .Output("wide_new_states: num_wide * P")
      .Register<LayerOp, 1>();

  // Gradients that `unread` names are left empty.
  Layer("LnLayersLayerGrad")
      .Input("dy: T")
      .Input("dnew_states: num_states * T")
      .Input("saved: uint8")
      .Output("dstates: num_states * T")
      .Output("dparams: num_params * P")
      .Output("dx: T")
      .Output("dkernel: T")
      .Output("drecurrent_kernel: T")
      .Output("dprojection_kernel: num_projection_kernel * T")
      .Output("dinput_offset: P")
      .Input("wide_states: num_wide * P")
      .Input("wide_dnew_states: num_wide * P")
      .Output("wide_dstates: num_wide * P")
      .Attr("unread: list({'dx', 'dkernel', 'drecurrent_kernel', 'dinput_offset'}) = []")
      .Register<LayerGradOp, 0>();

  Loop(Cell("LnLayersInt8Layer")
           .Input("x: T")
           .Input("kernel: num_kernel * T")
           .Input("feature_scales: num_feature_scales * P")
           .Input("kernel_codes: num_kernel_codes * int8")
           .Input("kernel_scales: num_kernel_scales * P")
           .Input("recurrent_codes: int8")
           .Input("recurrent_scales: P")
           .Input("projection_codes: num_projection_kernel * int8")
           .Input("projection_scales: num_projection_kernel * P"))
      .Input("reset: num_reset * bool")
      .Input("input_offset: num_input_offset * P")
      .Input("carry: num_carry * P")
      .Output("y: T")
      .Output("new_states: num_states * T")
      .Attr("num_kernel: int >= 0")
      .Attr("num_feature_scales: int >= 0")
      .Attr("num_kernel_codes: int >= 0")
      .Attr("num_kernel_scales: int >= 0")
      .WithoutGpuKernel()
      .Register<Int8LayerOp, 1>();

  // Only stored programs hold this op. The rows are the first two axes of `a`, and `mask` has their
  // shape.
  Definition("LnLayersMatmul")
      .Input("a: T")
      .Input("b: T")
      .Input("mask: num_mask * bool")
      .Output("c: T")
      .Attr("T: {float, double}")
      .Attr("num_mask: int >= 0")
      .Attr("form: {'a_b', 'a_bt', 'at_b'} = 'a_b'")
      .Register<MatmulOp, Plan::kNone>();
}

const AtLoad kCellOps(DefineCellOps);

}  // namespace
}  // namespace ln
