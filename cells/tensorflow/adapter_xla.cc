#include "ops/tensorflow/adapter_xla.h"

#include "cells/fields.h"

namespace ln {

const WithHandlers<NormForward, NormBackward, StepForward, StepBackward, SequenceForward,
                   SequenceBackward, LayerForward, LayerBackward, Int8Forward, Matmul>
    kHandlers;

}  // namespace ln
