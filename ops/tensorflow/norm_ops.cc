// The norm ops' definitions. SavedModels store these signatures: only add attributes with defaults.
#include "ops/tensorflow/kernel.h"
#include "ops/tensorflow/norm_plans.h"

namespace ln {
namespace {

// The shape of gamma: that of x, the first input, along the normalised axes.
absl::Status ParameterShape(InferenceContext* c, ShapeHandle* shape) {
  *shape = c->UnknownShape();
  if (!c->RankKnown(c->input(0))) return absl::OkStatus();
  int64_t axis, count;
  TF_RETURN_IF_ERROR(c->GetAttr("axis", &axis));
  TF_RETURN_IF_ERROR(c->GetAttr("axis_count", &count));
  int64_t first;
  TF_RETURN_IF_ERROR(Checked([&] { first = FirstAxis(axis, count, c->Rank(c->input(0))); }));
  return c->Subshape(c->input(0), first, first + count, shape);
}

// The outputs that `unread` names are empty.
absl::Status EmptyUnread(InferenceContext* c) {
  std::vector<std::string> unread;
  TF_RETURN_IF_ERROR(c->GetAttr("unread", &unread));
  for (const std::string& name : unread) TF_RETURN_IF_ERROR(c->set_output(name, {c->Vector(0)}));
  return absl::OkStatus();
}

absl::Status NormShapes(InferenceContext* c) {
  ShapeHandle parameter;
  TF_RETURN_IF_ERROR(ParameterShape(c, &parameter));
  c->set_output(0, c->input(0));
  c->set_output(1, c->MakeShape({2, c->UnknownDim(), c->UnknownDim()}));
  for (int i = 2; i < c->num_outputs(); ++i) c->set_output(i, c->input(0));
  return EmptyUnread(c);
}

absl::Status NormGradShapes(InferenceContext* c) {
  ShapeHandle parameter;
  TF_RETURN_IF_ERROR(ParameterShape(c, &parameter));
  c->set_output(0, c->input(0));
  c->set_output(1, parameter);
  c->set_output(2, parameter);
  return EmptyUnread(c);
}

}  // namespace

// Normalises along `axis_count` neighbouring axes, starting at `axis`. Outputs that `unread` names
// are left empty: XLA cannot drop a part of a call by itself.
#define LN_REGISTER_NORM_OP(name)       \
  LN_REGISTER_OP(name)                  \
      .Attr("axis: int = -1")           \
      .Attr("axis_count: int >= 1 = 1") \
      .Attr("rms: bool = false")

// `residual`, `gamma` and `beta` each hold one tensor or none.
LN_REGISTER_NORM_OP("LnLayersNorm")
    .Input("x: T")
    .Input("residual: num_residual * T")
    .Input("gamma: Tgamma")
    .Input("beta: Tbeta")
    .Output("y: T")
    .Output("stats: P")
    .Output("sum: num_residual * T")
    .Attr("num_residual: int >= 0")
    .Attr("Tgamma: list({float, double}) >= 0")
    .Attr("Tbeta: list({float, double}) >= 0")
    .Attr("unread: list({'stats', 'sum'}) = []")
    .SetShapeFn(NormShapes);

LN_REGISTER_NORM_OP("LnLayersNormGrad")
    .Input("x: T")
    .Input("dy: T")
    .Input("stats: P")
    .Input("gamma: num_gamma * P")
    .Output("dx: T")
    .Output("dgamma: P")
    .Output("dbeta: P")
    .Attr("num_gamma: int >= 0")
    .Attr("unread: list({'dgamma', 'dbeta'}) = []")
    .SetShapeFn(NormGradShapes);

LN_REGISTER_KERNELS("LnLayersNorm", NormOp);
LN_REGISTER_KERNELS("LnLayersNormGrad", NormGradOp);

}  // namespace ln
