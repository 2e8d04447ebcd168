// Runs loops on the caller's thread pool. Kernels split their work into items that depend on the
// shape alone, so results do not depend on how many threads take them.
#ifndef LN_OPS_CPU_PARALLEL_H_
#define LN_OPS_CPU_PARALLEL_H_

#include "ops/ln_ops.h"

namespace ln {

// How many threads are worth waking for work of roughly `cycles`.
int Workers(const LnRuntime& context, double cycles);

void ParallelFor(const LnRuntime& context, int64_t items, double cycles,
                 void (*body)(const void* closure, int64_t begin, int64_t end),
                 const void* closure);

// Covers [0, items) with calls of body(begin, end). `cycles` estimates the whole.
template <class Body>
void ParallelFor(const LnRuntime& context, int64_t items, double cycles, const Body& body) {
  const auto call = [](const void* closure, int64_t begin, int64_t end) {
    (*static_cast<const Body*>(closure))(begin, end);
  };
  ParallelFor(context, items, cycles, call, &body);
}

}  // namespace ln

#endif  // LN_OPS_CPU_PARALLEL_H_
