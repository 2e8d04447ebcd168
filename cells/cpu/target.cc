#include "cells/cpu/target.h"

namespace ln::LN_TARGET {

extern const CellKernels kCellKernels = {StepForward, StepBackward, SequenceForward,
                                         SequenceBackward};

}  // namespace ln::LN_TARGET
