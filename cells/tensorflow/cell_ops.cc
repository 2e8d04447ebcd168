// The cell ops' definitions. SavedModels store these signatures: only add attributes with defaults,
// and last inputs or outputs that are lists and empty by default.
// ln_layers/_spec/tables.py lists each op's tensors, in this order, with their shapes.
#include <map>

#include "cells/tensorflow/cell_plans.h"
#include "cells/tensorflow/matmul_plan.h"
#include "ops/tensorflow/kernel.h"

namespace ln {
namespace {

// An output's axis is as long as any input's axis of the same letter.
template <class Op>
absl::Status CellShapes(InferenceContext* c) {
  return Checked([&] {
    const Op op{Attributes(c)};
    std::map<char, tf::shape_inference::DimensionHandle> sizes;
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      if (Op::IsSaved(op.inputs[i])) continue;
      const std::string axes = AxesOf(op.options, op.call, op.inputs[i]);
      if (c->Rank(c->input(i)) != static_cast<int>(axes.size())) continue;
      for (size_t a = 0; a < axes.size(); ++a) {
        const auto size = c->Dim(c->input(i), a);
        if (!sizes.count(axes[a]) || !c->ValueKnown(sizes[axes[a]])) sizes[axes[a]] = size;
      }
    }
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      std::vector<tf::shape_inference::DimensionHandle> shape;
      const bool flat = Op::IsSaved(op.outputs[i]);
      for (const char axis : flat ? "?" : AxesOf(op.options, op.call, op.outputs[i])) {
        shape.push_back(sizes.count(axis) ? sizes[axis] : c->UnknownDim());
      }
      c->set_output(i, c->MakeShape(shape));
    }
  });
}

absl::Status MatmulShapes(InferenceContext* c) {
  std::string name;
  TF_RETURN_IF_ERROR(c->GetAttr("form", &name));
  const int32_t form = FormNamed(name);
  ShapeHandle a, b;
  TF_RETURN_IF_ERROR(c->WithRank(c->input(0), 3, &a));
  TF_RETURN_IF_ERROR(c->WithRank(c->input(1), form == LN_AT_B ? 3 : 2, &b));
  const auto columns = c->Dim(b, form == LN_A_BT ? 0 : -1);
  c->set_output(0, form == LN_AT_B ? c->Matrix(c->Dim(a, 2), columns)
                                   : c->MakeShape({c->Dim(a, 0), c->Dim(a, 1), columns}));
  return absl::OkStatus();
}

}  // namespace

// An optional input is a list of one tensor or none. Where T has 16 bits, an LSTM's c may leave
// `states` for `wide_states`, and then so do its relatives.
#define LN_REGISTER_CELL_OP(name)             \
  LN_REGISTER_OP(name)                        \
      .Input("states: num_states * T")        \
      .Input("params: num_params * P")        \
      .Input("zoneout: num_zoneout * T")      \
      .Attr("num_states: int >= 1")           \
      .Attr("num_params: int >= 1")           \
      .Attr("num_zoneout: int >= 0")          \
      .Attr("num_input_offset: int >= 0 = 0") \
      .Attr("num_carry: int >= 0 = 0")        \
      .Attr("num_wide: int >= 0 = 0")         \
      .Attr("cell: string")                   \
      .Attr("cell_clip: float = 0")           \
      .Attr("cell_clip_low: float = 0")       \
      .Attr("normalize_input: bool = true")   \
      .Attr("normalize_carry: bool = true")

#define LN_REGISTER_LOOP_OP(start)                 \
  start.Input("dropout: num_dropout * T")          \
      .Input("mask: num_mask * bool")              \
      .Attr("num_dropout: int >= 0")               \
      .Attr("num_mask: int >= 0")                  \
      .Attr("num_reset: int >= 0 = 0")             \
      .Attr("num_projection_kernel: int >= 0 = 0") \
      .Attr("max_gradient_growth: float = 0")      \
      .Attr("optional_guard: bool = false")        \
      .Attr("time_major: bool = false")            \
      .Attr("reverse: bool = false")               \
      .Attr("zero_masked_output: bool = false")    \
      .Attr("return_sequences: bool = true")

#define LN_REGISTER_SEQUENCE_OP(name) \
  LN_REGISTER_LOOP_OP(LN_REGISTER_CELL_OP(name).Input("xw: T").Input("recurrent_kernel: T"))
#define LN_REGISTER_LAYER_OP(name)                                                             \
  LN_REGISTER_LOOP_OP(                                                                         \
      LN_REGISTER_CELL_OP(name).Input("x: T").Input("kernel: T").Input("recurrent_kernel: T")) \
      .Input("reset: num_reset * bool")                                                        \
      .Input("input_offset: num_input_offset * P")                                             \
      .Input("projection_kernel: num_projection_kernel * T")                                   \
      .Input("carry: num_carry * P")

LN_REGISTER_CELL_OP("LnLayersCellStep")
    .Input("xw: T")
    .Input("hu: T")
    .Input("input_offset: num_input_offset * P")
    .Input("carry: num_carry * P")
    .Output("new_states: num_states * T")
    .Input("wide_states: num_wide * P")
    .Output("wide_new_states: num_wide * P")
    .SetShapeFn(CellShapes<StepOp>);

LN_REGISTER_CELL_OP("LnLayersCellStepGrad")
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
    .SetShapeFn(CellShapes<StepGradOp>);

// The saved buffers are opaque, and empty without `save`.
LN_REGISTER_SEQUENCE_OP("LnLayersSequence")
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
    .SetShapeFn(CellShapes<SequenceOp>);

LN_REGISTER_SEQUENCE_OP("LnLayersSequenceGrad")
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
    .SetShapeFn(CellShapes<SequenceGradOp>);

// `is_the_check` marks the first-use check's own call, which must not ask for that check.
LN_REGISTER_LAYER_OP("LnLayersLayer")
    .Output("y: T")
    .Output("new_states: num_states * T")
    .Output("saved: uint8")
    .Attr("save: bool = false")
    .Attr("is_the_check: bool = false")
    .Input("wide_states: num_wide * P")
    .Output("wide_new_states: num_wide * P")
    .SetShapeFn(CellShapes<LayerOp>);

// A gradient that a graph does not read is not computed.
LN_REGISTER_LAYER_OP("LnLayersLayerGrad")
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
    .SetShapeFn(CellShapes<LayerGradOp>);

LN_REGISTER_LOOP_OP(LN_REGISTER_CELL_OP("LnLayersInt8Layer")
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
    .SetShapeFn(CellShapes<Int8LayerOp>);

// Only stored programs hold this op. The rows are the first two axes of `a`, and `mask` has their
// shape.
REGISTER_OP("LnLayersMatmul")
    .Input("a: T")
    .Input("b: T")
    .Input("mask: num_mask * bool")
    .Output("c: T")
    .Attr("T: {float, double}")
    .Attr("num_mask: int >= 0")
    .Attr("form: {'a_b', 'a_bt', 'at_b'} = 'a_b'")
    .SetShapeFn(MatmulShapes);

LN_REGISTER_KERNELS("LnLayersCellStep", StepOp);
LN_REGISTER_KERNELS("LnLayersCellStepGrad", StepGradOp);
LN_REGISTER_KERNELS("LnLayersSequence", SequenceOp);
LN_REGISTER_KERNELS("LnLayersSequenceGrad", SequenceGradOp);
LN_REGISTER_KERNELS("LnLayersLayer", LayerOp);
LN_REGISTER_KERNELS("LnLayersLayerGrad", LayerGradOp);
// With no GPU kernel, a graph that lands on a card runs this op on the CPU.
REGISTER_KERNEL_BUILDER(Name("LnLayersInt8Layer").Device(tf::DEVICE_CPU), Kernel<Int8LayerOp>);
LN_REGISTER_KERNELS("LnLayersMatmul", MatmulOp);

}  // namespace ln
