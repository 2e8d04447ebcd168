#include "cells/tensorflow/cell_plans.h"
#include "cells/tensorflow/matmul_plan.h"
#include "ops/tensorflow/xla_kernel.h"

namespace ln {

LN_REGISTER_XLA_KERNEL("LnLayersCellStep", StepOp);
LN_REGISTER_XLA_KERNEL("LnLayersCellStepGrad", StepGradOp);
LN_REGISTER_XLA_KERNEL("LnLayersSequence", SequenceOp);
LN_REGISTER_XLA_KERNEL("LnLayersSequenceGrad", SequenceGradOp);
LN_REGISTER_XLA_KERNEL("LnLayersLayer", LayerOp);
LN_REGISTER_XLA_KERNEL("LnLayersLayerGrad", LayerGradOp);
LN_REGISTER_XLA_KERNEL("LnLayersInt8Layer", Int8LayerOp);
LN_REGISTER_XLA_KERNEL("LnLayersMatmul", MatmulOp);

}  // namespace ln
