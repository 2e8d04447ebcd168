// The cell kernels of one instruction set, as ops/cpu/target.h has the norm's.
#ifndef LN_CELLS_CPU_TARGET_H_
#define LN_CELLS_CPU_TARGET_H_

#include "cells/backend.h"

namespace ln {

struct CellKernels {
  backend::CellKernel *step_forward, *step_backward, *sequence_forward, *sequence_backward;
  backend::MatmulKernel* matmul;
  const char* (*bfloat16_instructions)();
  const char* (*bfloat16_problem)();
  const char* (*int8_instructions)();
  const char* (*int8_problem)();
};

#ifdef LN_TARGET
namespace LN_TARGET {
backend::CellKernel StepForward, StepBackward, SequenceForward, SequenceBackward;
backend::MatmulKernel Matmul;
const char* Bfloat16Instructions();
const char* Bfloat16Problem();
const char* Int8Instructions();
const char* Int8Problem();
}  // namespace LN_TARGET
#endif

}  // namespace ln

#endif  // LN_CELLS_CPU_TARGET_H_
