#include "ops/cpu/parallel.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <new>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace ln {
namespace {

// Treats subnormal numbers as zero, as TensorFlow's pool threads do. Otherwise a result would
// depend on which thread computed it, and vanishing gradients would crawl on Intel cores.
// At its end, streamed stores become visible to other threads.
class WorkScope {
 public:
#if defined(__x86_64__)
  WorkScope() : before_(_mm_getcsr()) { _mm_setcsr(before_ | 0x8040); }
  ~WorkScope() {
    _mm_setcsr(before_);
    _mm_sfence();
  }
#elif defined(__aarch64__)
  WorkScope() {
    asm volatile("mrs %0, fpcr" : "=r"(before_));
    asm volatile("msr fpcr, %0" : : "r"(before_ | uint64_t{1} << 24) : "memory");
  }
  ~WorkScope() { asm volatile("msr fpcr, %0" : : "r"(before_) : "memory"); }
#endif

 private:
  uint64_t before_ = 0;
};

struct Loop {
  void (*body)(const void*, int64_t, int64_t);
  const void* closure;
  int64_t items;
  int workers;
  std::atomic<int64_t> next{0};
  std::atomic<bool> out_of_memory{false};
};

// Ranges start long, so that threads seldom fault on the same huge page, and shrink toward the
// end, so that all finish together even if one started late.
void TakeRanges(void* argument, int32_t) {
  Loop& loop = *static_cast<Loop*>(argument);
  [[maybe_unused]] const WorkScope scope;
  const int64_t shortest = std::max<int64_t>(1, loop.items / (32 * loop.workers));
  try {
    for (int64_t begin = loop.next; begin < loop.items;) {
      const int64_t length = std::max(shortest, (loop.items - begin) / (2 * loop.workers));
      const int64_t end = std::min(begin + length, loop.items);
      if (!loop.next.compare_exchange_weak(begin, end)) continue;
      loop.body(loop.closure, begin, end);
      begin = loop.next;
    }
  } catch (const std::bad_alloc&) {
    loop.out_of_memory = true;
  }
}

// Runs `work` on all of OpenMP's threads, since it ends and starts some if a team's size changes.
template <class Work>
void OnWholeTeam(void* entry, Work& work) {
#ifdef _WIN32
  // Intel's runtime has only its own interface here, which wants the caller's place in the source.
  static struct Location {
    int32_t reserved = 0, flags = 2 /* called from C */, more_reserved[2] = {};
    const char* source = ";unknown;unknown;0;0;;";
  } location;
  using Body = void (*)(int32_t*, int32_t*, Work*);
  const auto fork_call = reinterpret_cast<void (*)(Location*, int32_t, Body, ...)>(entry);
  fork_call(&location, 1, [](int32_t*, int32_t*, Work* shared) { (*shared)(); }, &work);
#else
  const auto parallel =
      reinterpret_cast<void (*)(void (*)(void*), void*, unsigned, unsigned)>(entry);
  parallel([](void* shared) { (*static_cast<Work*>(shared))(); }, &work, 0, 0);
#endif
}

}  // namespace

int Workers(const LnRuntime& context, double cycles) {
  // The caller wakes the others one by one, so n workers take about n kWakeCycles + cycles / n.
  constexpr double kWakeCycles = 10e3;
  if (!context.run_tasks || context.threads < 2) return 1;
  return static_cast<int>(std::clamp<double>(std::sqrt(cycles / kWakeCycles), 1, context.threads));
}

void ParallelFor(const LnRuntime& context, int64_t items, double cycles,
                 void (*body)(const void*, int64_t, int64_t), const void* closure) {
  if (items <= 0) return;
  Loop loop{body, closure, items,
            static_cast<int>(std::min<int64_t>(Workers(context, cycles), items))};
  if (loop.workers == 1) {
    [[maybe_unused]] const WorkScope scope;
    return body(closure, 0, items);
  }
  context.run_tasks(context.pool, loop.workers, TakeRanges, &loop);
  if (loop.out_of_memory) throw std::bad_alloc();
}

}  // namespace ln

void ln_run_tasks_on_openmp(void* pool, int32_t count, void (*task)(void*, int32_t),
                            void* argument) {
  std::atomic<int32_t> started{0};
  auto work = [&] {
    for (int32_t i; (i = started++) < count;) task(argument, i);
  };
  ln::OnWholeTeam(pool, work);
}
