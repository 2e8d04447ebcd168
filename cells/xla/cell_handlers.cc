#include "cells/fields.h"
#include "ops/xla/handler.h"

LN_EXPORT_HANDLERS(step_forward, ln::StepForward);
LN_EXPORT_HANDLERS(step_backward, ln::StepBackward);
LN_EXPORT_HANDLERS(sequence_forward, ln::SequenceForward);
LN_EXPORT_HANDLERS(sequence_backward, ln::SequenceBackward);
LN_EXPORT_HANDLERS(layer_forward, ln::LayerForward);
LN_EXPORT_HANDLERS(layer_backward, ln::LayerBackward);
LN_EXPORT_HANDLERS(int8_forward, ln::Int8Forward);
