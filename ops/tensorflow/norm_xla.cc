#include "ops/tensorflow/norm_plans.h"
#include "ops/tensorflow/xla_kernel.h"

namespace ln {

LN_REGISTER_XLA_KERNEL("LnLayersNorm", NormOp);
LN_REGISTER_XLA_KERNEL("LnLayersNormGrad", NormGradOp);

}  // namespace ln
