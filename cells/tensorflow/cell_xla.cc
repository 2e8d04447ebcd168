#include "cells/tensorflow/cell_plans.h"
#include "ops/tensorflow/xla_kernel.h"

namespace ln {

LN_REGISTER_XLA_KERNEL("LnLayersCellStep", StepOp);
LN_REGISTER_XLA_KERNEL("LnLayersCellStepGrad", StepGradOp);
LN_REGISTER_XLA_KERNEL("LnLayersSequence", SequenceOp);
LN_REGISTER_XLA_KERNEL("LnLayersSequenceGrad", SequenceGradOp);

}  // namespace ln
