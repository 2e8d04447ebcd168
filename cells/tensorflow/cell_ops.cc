// The cell ops' definitions. SavedModels store these signatures: only add attributes with defaults,
// and last inputs that are lists and empty by default.
// cells/ln_cells.h gives the meaning and shape of each tensor.
#include "cells/tensorflow/cell_plans.h"
#include "cells/tensorflow/matmul_plan.h"
#include "ops/tensorflow/kernel.h"

namespace ln {
namespace {

absl::Status StepShapes(InferenceContext* c) { return SameShape(c, "new_states", "states"); }

absl::Status GradShapes(InferenceContext* c) {
  TF_RETURN_IF_ERROR(SameShape(c, "dstates", "states"));
  TF_RETURN_IF_ERROR(SameShape(c, "dparams", "params"));
  TF_RETURN_IF_ERROR(SameShape(c, "dxw", "xw"));
  return SameShape(c, "dhu", "xw");
}

// xw's shape with the number of units last.
absl::Status NarrowShape(InferenceContext* c, ShapeHandle* shape) {
  std::vector<ShapeHandle> xw;
  ShapeHandle state;
  TF_RETURN_IF_ERROR(c->input("xw", &xw));
  TF_RETURN_IF_ERROR(c->WithRank(xw[0], 3, shape));
  TF_RETURN_IF_ERROR(c->WithRank(c->input(0), 2, &state));
  return c->ReplaceDim(*shape, 2, c->Dim(state, 1), shape);
}

absl::Status SequenceShapes(InferenceContext* c) {
  bool return_sequences;
  ShapeHandle narrow;
  TF_RETURN_IF_ERROR(c->GetAttr("return_sequences", &return_sequences));
  TF_RETURN_IF_ERROR(NarrowShape(c, &narrow));
  c->set_output(0, return_sequences ? narrow : c->input(0));
  for (const char* name : {"saved_products", "saved_h", "saved_c"}) {
    TF_RETURN_IF_ERROR(c->set_output(name, {c->Vector(c->UnknownDim())}));
  }
  return SameShape(c, "last_states", "states");
}

absl::Status SequenceGradShapes(InferenceContext* c) {
  ShapeHandle narrow;
  TF_RETURN_IF_ERROR(NarrowShape(c, &narrow));
  TF_RETURN_IF_ERROR(c->set_output("h_in", {narrow}));
  return GradShapes(c);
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

// `states` is [h, c] for the LSTM and [h] for the GRU. `params` is input_gamma (only with
// normalize_input), recurrent_gamma, bias, and for the LSTM state_gamma and state_beta. `zoneout`,
// `dropout`, `mask` and `reset` each hold one tensor or none, and get no gradient.
#define LN_REGISTER_CELL_OP(name)           \
  LN_REGISTER_OP(name)                      \
      .Input("states: num_states * T")      \
      .Input("params: num_params * P")      \
      .Input("zoneout: num_zoneout * T")    \
      .Input("xw: T")                       \
      .Attr("num_states: int >= 1")         \
      .Attr("num_params: int >= 1")         \
      .Attr("num_zoneout: int >= 0")        \
      .Attr("cell: string")                 \
      .Attr("normalize_input: bool = true") \
      .Attr("normalize_carry: bool = true")

#define LN_REGISTER_SEQUENCE_OP(name)           \
  LN_REGISTER_CELL_OP(name)                     \
      .Input("recurrent_kernel: T")             \
      .Input("dropout: num_dropout * T")        \
      .Input("mask: num_mask * bool")           \
      .Attr("num_dropout: int >= 0")            \
      .Attr("num_mask: int >= 0")               \
      .Attr("num_reset: int >= 0 = 0")          \
      .Attr("max_gradient_growth: float = 0")   \
      .Attr("optional_guard: bool = false")     \
      .Attr("time_major: bool = false")         \
      .Attr("reverse: bool = false")            \
      .Attr("zero_masked_output: bool = false") \
      .Attr("return_sequences: bool = true")

LN_REGISTER_CELL_OP("LnLayersCellStep")
    .Input("hu: T")
    .Output("new_states: num_states * T")
    .SetShapeFn(StepShapes);

LN_REGISTER_CELL_OP("LnLayersCellStepGrad")
    .Input("hu: T")
    .Input("dnew_states: num_states * T")
    .Output("dstates: num_states * T")
    .Output("dparams: num_params * P")
    .Output("dxw: T")
    .Output("dhu: T")
    .SetShapeFn(GradShapes);

// The saved buffers are opaque, and empty without `save`.
LN_REGISTER_SEQUENCE_OP("LnLayersSequence")
    .Input("reset: num_reset * bool")
    .Output("y: T")
    .Output("last_states: num_states * T")
    .Output("saved_products: T")
    .Output("saved_h: T")
    .Output("saved_c: T")
    .Attr("save: bool = false")
    .SetShapeFn(SequenceShapes);

LN_REGISTER_SEQUENCE_OP("LnLayersSequenceGrad")
    .Input("dy: T")
    .Input("dlast_states: num_states * T")
    .Input("saved_products: T")
    .Input("saved_h: T")
    .Input("saved_c: T")
    .Input("reset: num_reset * bool")
    .Output("dstates: num_states * T")
    .Output("dparams: num_params * P")
    .Output("dxw: T")
    .Output("dhu: T")
    .Output("h_in: T")
    .SetShapeFn(SequenceGradShapes);

// The rows are the first two axes of `a`, and `mask` has their shape.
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
LN_REGISTER_KERNELS("LnLayersMatmul", MatmulOp);

}  // namespace ln
