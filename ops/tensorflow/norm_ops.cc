// The norm ops' definitions. SavedModels store these signatures: only add attributes with defaults.
#include "ops/tensorflow/definition.h"
#include "ops/tensorflow/norm_plans.h"

namespace ln {
namespace {

// Normalises along `axis_count` neighbouring axes, starting at `axis`. Outputs that `unread` names
// are left empty: neither XLA nor the C API can drop a part of a call by itself.
Definition Norm(const char* name) {
  return Definition(name)
      .WithTypesAndEpsilon()
      .Attr("axis: int = -1")
      .Attr("axis_count: int >= 1 = 1")
      .Attr("rms: bool = false");
}

void DefineNormOps() {
  // `residual`, `gamma` and `beta` each hold one tensor or none.
  Norm("LnLayersNorm")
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
      .Register<NormOp, 0>();

  Norm("LnLayersNormGrad")
      .Input("x: T")
      .Input("dy: T")
      .Input("stats: P")
      .Input("gamma: num_gamma * P")
      .Output("dx: T")
      .Output("dgamma: P")
      .Output("dbeta: P")
      .Attr("num_gamma: int >= 0")
      .Attr("unread: list({'dgamma', 'dbeta'}) = []")
      .Register<NormGradOp, 0>();
}

const AtLoad kNormOps(DefineNormOps);

}  // namespace
}  // namespace ln
