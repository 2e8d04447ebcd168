#include "cells/cpu/target.h"

namespace ln::LN_TARGET {

extern const CellKernels kCellKernels = {StepForward,      StepBackward,     SequenceForward,
                                         SequenceBackward, Matmul,           Bfloat16Instructions,
                                         Bfloat16Problem,  Int8Instructions, Int8Problem};

}  // namespace ln::LN_TARGET
