// Lends a framework's thread pool to the CPU kernels.
#ifndef LN_OPS_ADAPTER_POOL_H_
#define LN_OPS_ADAPTER_POOL_H_

#include <atomic>
#include <memory>

#include "ops/ln_ops.h"
#include "ops/wait.h"

namespace ln {

// LnRuntime's run_tasks, over any pool with Schedule(). The caller takes tasks too and waits only
// for those that have started, so a busy pool neither delays nor deadlocks it.
template <class Pool>
void RunTasks(void* pool, int32_t count, void (*task)(void*, int32_t), void* argument) {
  struct Progress {
    std::atomic<int32_t> started{0}, finished{0};
  };
  const auto progress = std::make_shared<Progress>();
  auto work = [=] {
    for (int32_t i; (i = progress->started++) < count; ++progress->finished) task(argument, i);
  };
  for (int32_t i = 1; i < count; ++i) static_cast<Pool*>(pool)->Schedule(decltype(work)(work));
  work();
  // Tasks are balanced to end together, so the wait is mostly shorter than sleeping and waking.
  for (int64_t attempts = 0; progress->finished < count; ++attempts) Wait(attempts);
}

template <class Pool>
void UsePool(Pool* pool, int threads, LnRuntime& runtime) {
  runtime.run_tasks = RunTasks<Pool>;
  runtime.pool = pool;
  runtime.threads = threads;
}

}  // namespace ln

#endif  // LN_OPS_ADAPTER_POOL_H_
