// The norm's C interface as the adapters see it.
#ifndef LN_OPS_FIELDS_H_
#define LN_OPS_FIELDS_H_

#include "ops/adapter/library.h"

namespace ln {

LN_KERNEL(NormForward, norm_forward, LnNormProblem, LnNormForwardTensors, nullptr);
LN_KERNEL(NormBackward, norm_backward, LnNormProblem, LnNormBackwardTensors, nullptr);

// What a kernel takes in one slot of its tensors. `type` is 'T', 'P', 'f' for flags, 'i' for int8,
// 'b' for the bytes of that many T, or 0 if the kernel never reads the slot.
struct Extent {
  char type = 0;
  int64_t elements = 0;
};

inline Extent ExtentOf(NormForward, const LnNormProblem& p, int slot) {
  using T = LnNormForwardTensors;
  if (slot == LN_SLOT(T, stats)) return {'P', 2 * p.outer * p.inner};
  if (slot == LN_SLOT(T, gamma) || slot == LN_SLOT(T, beta)) return {'P', p.width};
  return {'T', p.outer * p.width * p.inner};
}

inline Extent ExtentOf(NormBackward, const LnNormProblem& p, int slot) {
  using T = LnNormBackwardTensors;
  if (slot == LN_SLOT(T, stats)) return {'P', 2 * p.outer * p.inner};
  const bool like_x = slot == LN_SLOT(T, dy) || slot == LN_SLOT(T, x) || slot == LN_SLOT(T, dx);
  return like_x ? Extent{'T', p.outer * p.width * p.inner} : Extent{'P', p.width};
}

}  // namespace ln

#define LN_FIELD(name) visit(#name, problem.name)

// Calls visit(name, field) for each field of the problem.
template <class Visit>
void ForEachField(LnNormProblem& problem, Visit visit) {
  LN_FIELD(dtype), LN_FIELD(rms), LN_FIELD(epsilon);
  LN_FIELD(outer), LN_FIELD(width), LN_FIELD(inner);
}

#endif  // LN_OPS_FIELDS_H_
