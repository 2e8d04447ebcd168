// Each warp runs all the way to its next barrier before another starts, and each lane all the way
// to its next shuffle. Those are the extremes that CUDA allows, so in one order or another a
// missing barrier makes a thread read what has not been written yet, or has been overwritten.
//
// Blocks that run together take turns. In a fixed order each goes on until all its warps wait for
// another block. In random order, a random block moves a random number of its warps.
#include "scheduler.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <numeric>
#include <random>

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace ln::cuda {
uint4* emulated_shared;
}

namespace emulator {
namespace {

constexpr size_t kStackBytes = 128 << 10;
constexpr unsigned kBarriers = 16;

// Where a thread has stopped.
struct Stop {
  enum { kExit, kBarrier, kShuffle, kVote, kMma } kind;
  int line, operand;

  bool operator!=(const Stop& o) const {
    return kind != o.kind || line != o.line || operand != o.operand;
  }
};

// swapcontext makes a system call at every switch, so ucontext only starts a thread, and GCC's
// built-in jumps do the rest.
using JumpBuffer = void* [5];

struct Thread {
  JumpBuffer jump;
  bool started;
  Stop stop;
  uint64_t sent, received;
  const Fragments* fragments;
};

// Threads are kept for all later blocks and launches.
std::deque<Thread> pool;
Thread* current;
JumpBuffer scheduler;
Kernel current_kernel;
void* current_argument;
uint64_t stores = 1;
std::minstd_rand random;

// The two built-ins may not share a function.
[[gnu::noipa]] void Jump(JumpBuffer to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] void Switch(JumpBuffer from, void (*leave)(JumpBuffer), JumpBuffer to) {
  if (!__builtin_setjmp(from)) leave(to);
}

void Pause(Stop stop) {
  current->stop = stop;
  Switch(current->jump, Jump, scheduler);
}

void ThreadMain() {
  for (;;) {
    current_kernel.call(current_kernel.function, current_argument);
    Pause({Stop::kExit, 0, 0});
  }
}

void Start(JumpBuffer) {
  static ucontext_t context;
  static unsigned count = 0;
  getcontext(&context);
  void* stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (stack == MAP_FAILED) Fail("no memory for a stack");
  madvise(stack, kStackBytes, MADV_NOHUGEPAGE);  // A full card has tens of thousands.
  context.uc_stack.ss_sp = stack;
  // Uneven tops keep the stacks from all falling in the same cache sets.
  context.uc_stack.ss_size = kStackBytes - count++ % 64 * 576;
  makecontext(&context, ThreadMain, 0);
  setcontext(&context);
}

// Does an instruction that all of a warp's lanes have reached. Returns false if a vote failed.
bool Exchange(Thread* const (&lanes)[kWarp]) {
  const Stop stop = lanes[0]->stop;
  if (stop.kind == Stop::kMma) {
    const Fragments* fragments[kWarp];
    for (unsigned lane = 0; lane < kWarp; ++lane) fragments[lane] = lanes[lane]->fragments;
    MultiplyFragments(fragments);
  } else if (stop.kind == Stop::kShuffle) {
    const unsigned keep = stop.operand / kWarp, flip = stop.operand % kWarp;
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      lanes[lane]->received = lanes[(lane & keep) ^ flip]->sent;
    }
  } else {
    const bool all = std::all_of(lanes, lanes + kWarp, [](Thread* lane) { return lane->sent; });
    for (Thread* lane : lanes) lane->received = all;
    return all;
  }
  return true;
}

class Block {
 public:
  // Its shared memory starts as NaNs, and ASan guards both ends.
  Block(unsigned index, size_t first_thread, size_t shared_bytes)
      : index_(index),
        first_thread_(first_thread),
        shared_(shared_bytes, char(0xff)),
        warps_((blockDim.x + kWarp - 1) / kWarp) {}

  bool done() const { return done_; }

  // Moves up to `budget` warps. A polling warp moves only if there has been a store since it last
  // looked, or with `force`. Returns whether any moved.
  bool Advance(int order, unsigned budget, bool force) {
    blockIdx.x = index_;
    ln::cuda::emulated_shared = reinterpret_cast<uint4*>(shared_.data());
    bool moved = false;
    for (const unsigned warp : InOrder(warps_.size(), order)) {
      if (done_ || warps_[warp].stopped || (warps_[warp].polled_at == stores && !force)) continue;
      RunWarp(warp, order);
      if (warps_[warp].stopped) Arrive(warp);
      moved = true;
      if (--budget == 0) break;
    }
    return moved;
  }

 private:
  struct Warp {
    bool stopped = false;  // at a barrier, or at its end
    uint64_t polled_at = 0;
  };

  Thread& ThreadOf(unsigned warp, unsigned lane = 0) const {
    return pool[first_thread_ + warp * kWarp + lane];
  }

  // Releases the barrier that this warp has stopped at, if it is the last to come.
  void Arrive(unsigned last) {
    const Stop stop = ThreadOf(last).stop;
    std::vector<unsigned> waiting;
    unsigned stopped = 0, exited = 0;
    for (unsigned warp = 0; warp < warps_.size(); ++warp) {
      if (!warps_[warp].stopped) continue;
      const Stop other = ThreadOf(warp).stop;
      ++stopped, exited += other.kind == Stop::kExit;
      if (stop.kind == Stop::kExit || other.kind == Stop::kExit) continue;
      if (other.operand % kBarriers != stop.operand % kBarriers) continue;
      if (other != stop) Fail("warps diverged at a barrier");
      waiting.push_back(warp);
    }
    done_ = exited == warps_.size();
    if (waiting.empty() || waiting.size() < stop.operand / kBarriers) {
      if (stopped == warps_.size() && !done_) Fail("warps diverged, and none can go on");
      return;
    }
    bool any = false;
    for (const unsigned warp : waiting) {
      for (unsigned lane = 0; lane < kWarp; ++lane) any |= ThreadOf(warp, lane).sent;
    }
    for (const unsigned warp : waiting) {
      for (unsigned lane = 0; lane < kWarp; ++lane) ThreadOf(warp, lane).received = any;
      warps_[warp] = {};
    }
  }

  void RunWarp(unsigned warp, int order) {
    const unsigned count = std::min(kWarp, blockDim.x - warp * kWarp);
    Thread* lanes[kWarp];
    for (unsigned lane = 0; lane < count; ++lane) lanes[lane] = &ThreadOf(warp, lane);
    const std::vector<unsigned> turns = InOrder(count, order);
    do {
      for (const unsigned lane : turns) {
        threadIdx.x = warp * kWarp + lane;
        current = lanes[lane];
        const bool started = current->started;
        current->started = true;
        Switch(scheduler, started ? Jump : Start, current->jump);
      }
      const Stop stop = lanes[0]->stop;
      for (unsigned lane = 0; lane < count; ++lane) {
        if (lanes[lane]->stop != stop) Fail("a warp diverged at a barrier or shuffle");
      }
      warps_[warp].stopped = stop.kind == Stop::kExit || stop.kind == Stop::kBarrier;
      if (warps_[warp].stopped) return;
      if (count < kWarp) Fail("a partial warp shuffled with a full mask");
    } while (Exchange(lanes));
    warps_[warp].polled_at = stores;
  }

  unsigned index_;
  size_t first_thread_;
  std::vector<char> shared_;
  std::vector<Warp> warps_;
  bool done_ = false;
};

}  // namespace

std::vector<unsigned> InOrder(unsigned count, int order) {
  std::vector<unsigned> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  if (order == 1) std::reverse(indices.begin(), indices.end());
  if (order > 1) std::shuffle(indices.begin(), indices.end(), random);
  return indices;
}

void RunBlocks(Kernel kernel, void* argument, unsigned first, unsigned count, size_t shared_bytes,
               int order, int delay) {
  current_kernel = kernel;
  current_argument = argument;
  if (pool.size() < count * blockDim.x) pool.resize(count * blockDim.x);
  std::vector<Block> blocks;
  for (unsigned i = 0; i < count; ++i) blocks.emplace_back(first + i, i * blockDim.x, shared_bytes);
  for (;;) {
    bool moved = false;
    for (const unsigned i : InOrder(count, order)) {
      if (delay > 0 && i == count - 1) continue;
      if (order > 1 && count > 1) {
        // Ending the round early lets some blocks fall far behind.
        moved |= blocks[i].Advance(order, 1 + random() % 8, false);
        if (moved && random() % 4 == 0) break;
      } else {
        while (blocks[i].Advance(order, kMaxThreads, false)) moved = true;
      }
    }
    if (moved) continue;
    const auto stuck =
        std::find_if(blocks.begin(), blocks.end(), [](Block& b) { return !b.done(); });
    if (stuck == blocks.end()) return;
    if (delay > 0 && &*stuck == &blocks.back()) {
      delay = 0;
      continue;
    }
    if (delay > 0) --delay;
    // With no delay left this is a deadlock, unless the kernel's own bound on its waits ends it.
    stuck->Advance(0, 1, true);
  }
}

void Fail(const char* what) {
  std::fprintf(stderr, "emulator: %s in block %u\n", what, blockIdx.x);
  std::abort();
}

bool Barrier(int barrier, int threads, bool flag, int line) {
  if (unsigned(barrier) >= kBarriers || threads <= 0 || threads % kWarp) Fail("a bad barrier");
  current->sent = flag;
  Pause({Stop::kBarrier, line, int(threads / kWarp * kBarriers + barrier)});
  return current->received;
}

uint64_t Shuffle(unsigned mask, uint64_t value, int keep, int flip, int line) {
  if (mask != 0xffffffff || unsigned(flip) >= kWarp) Fail("an unsupported shuffle");
  current->sent = value;
  Pause({Stop::kShuffle, line, int(keep * kWarp + flip)});
  return current->received;
}

bool All(unsigned mask, bool value, int line) {
  if (mask != 0xffffffff) Fail("an unsupported vote");
  current->sent = value;
  Pause({Stop::kVote, line, 0});
  return current->received;
}

void NoteStore() { ++stores; }

void Mma(const Fragments& mine) {
  current->fragments = &mine;
  Pause({Stop::kMma, 0, 0});
}

}  // namespace emulator
