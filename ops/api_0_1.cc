// The entry points of ln_ops_0_1.h, on top of the current ones.
#include "ops/api_0_1.h"

static LnNormProblem Upgrade(const LnNorm& p) {
  return {0, p.dtype, p.rms, p.outer, p.width, p.inner, p.epsilon};
}

static LnNormForwardTensors Upgrade(const LnNormForward& t) {
  return {0, t.x, t.residual, t.gamma, t.beta, t.y, t.sum, t.stats};
}

static LnNormBackwardTensors Upgrade(const LnNormBackward& t) {
  return {0, t.dy, t.x, t.gamma, t.stats, t.dx, t.dgamma, t.dbeta};
}

size_t ln_norm_forward_workspace(const LnNorm* problem) {
  return ln::Shim(ln_norm_forward_v2_workspace, problem);
}

size_t ln_norm_backward_workspace(const LnNorm* problem) {
  return ln::Shim(ln_norm_backward_v2_workspace, problem);
}

int ln_norm_forward(const LnNorm* problem, const LnNormForward* tensors, const LnContext* context) {
  return ln::Shim(ln_norm_forward_v2, problem, tensors, context);
}

int ln_norm_backward(const LnNorm* problem, const LnNormBackward* tensors,
                     const LnContext* context) {
  return ln::Shim(ln_norm_backward_v2, problem, tensors, context);
}
