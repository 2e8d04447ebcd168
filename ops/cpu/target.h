// The norm kernels of one instruction set. target.cc fills one table for each; dispatch.cc picks.
#ifndef LN_OPS_CPU_TARGET_H_
#define LN_OPS_CPU_TARGET_H_

#include "ops/ln_ops.h"

namespace ln {

struct NormKernels {
  void (*forward)(const LnNormProblem&, const LnNormForwardTensors&, const LnRuntime&);
  void (*backward)(const LnNormProblem&, const LnNormBackwardTensors&, const LnRuntime&);
};

}  // namespace ln

#endif  // LN_OPS_CPU_TARGET_H_
