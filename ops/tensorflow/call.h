// One call into a kernel library, as plain data. The TensorFlow kernel runs it at once; XLA stores
// it in the compiled program.
#ifndef LN_OPS_TENSORFLOW_CALL_H_
#define LN_OPS_TENSORFLOW_CALL_H_

#include <dlfcn.h>

#include <atomic>
#include <cstring>
#include <memory>
#include <string>
#include <thread>

#include "ops/ln_ops.h"

namespace ln {

// The kernel libraries are opened by path rather than linked: both export the same names, and a
// cached adapter then works wherever the package is installed.
struct Library {
  void* handle = nullptr;
  std::string problem = "no kernel library was loaded";
};
inline Library cpu_library, gpu_library;

// Python calls this once for each device type, before any op runs. If `path` is null, ops on that
// device type fail with `problem`.
extern "C" LN_API void ln_adapter_use_library(int gpu, const char* path, const char* problem) {
  Library& library = gpu ? gpu_library : cpu_library;
  library.handle = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : nullptr;
  if (!library.handle) library.problem = path ? dlerror() : problem;
}

// The pair of C functions for one kernel.
struct Function {
  size_t (*workspace)(const void* problem) = nullptr;
  int (*run)(const void* problem, const void* tensors, const LnRuntime* context) = nullptr;
  const char* (*last_error)() = nullptr;

  Function() = default;
  // Stays empty if the library is not loaded.
  Function(const Library& library, const std::string& name) {
    if (!library.handle) return;
    Find(library, name + "_workspace", workspace);
    Find(library, name, run);
    Find(library, "ln_last_error", last_error);
  }

 private:
  template <class Pointer>
  static void Find(const Library& library, const std::string& name, Pointer& pointer) {
    pointer = reinterpret_cast<Pointer>(dlsym(library.handle, name.c_str()));
  }
};

// A tensors struct of the C interface holds only pointers, so a field is known by its position.
#define LN_SLOT(Tensors, field) static_cast<int>(offsetof(Tensors, field) / sizeof(void*))
constexpr int kMaxSlots = 32;
using Slots = const void* [kMaxSlots];

// Room for any problem struct of the C interface.
struct Problem {
  alignas(8) char bytes[96];

  template <class Struct>
  void Set(const Struct& value) {
    static_assert(sizeof value <= sizeof bytes);
    std::memcpy(bytes, &value, sizeof value);
  }
};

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
  for (int spins = 0; progress->finished < count; ++spins) {
    if (spins < 2000) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }
}

template <class Pool>
void UsePool(Pool* pool, int threads, LnRuntime& context) {
  context.run_tasks = RunTasks<Pool>;
  context.pool = pool;
  context.threads = threads;
}

}  // namespace ln

#endif  // LN_OPS_TENSORFLOW_CALL_H_
