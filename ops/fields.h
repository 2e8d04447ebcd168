// The norm's C interface as the adapters see it.
#ifndef LN_OPS_FIELDS_H_
#define LN_OPS_FIELDS_H_

#include "ops/adapter/library.h"

namespace ln {

LN_KERNEL(NormForward, norm_forward, LnNormProblem, LnNormForwardTensors, nullptr);
LN_KERNEL(NormBackward, norm_backward, LnNormProblem, LnNormBackwardTensors, nullptr);

}  // namespace ln

#define LN_FIELD(name) visit(#name, problem.name)

// Calls visit(name, field) for each field of the problem.
template <class Visit>
void ForEachField(LnNormProblem& problem, Visit visit) {
  LN_FIELD(dtype), LN_FIELD(rms), LN_FIELD(epsilon);
  LN_FIELD(outer), LN_FIELD(width), LN_FIELD(inner);
}

#endif  // LN_OPS_FIELDS_H_
