// Runs a grid's threads as coroutines on the calling thread.
#ifndef LN_TESTS_CUDA_EMULATOR_SCHEDULER_H_
#define LN_TESTS_CUDA_EMULATOR_SCHEDULER_H_

#include <cuda_runtime.h>

#include <vector>

namespace emulator {

constexpr unsigned kWarp = 32, kMaxThreads = 1024;

// 0 .. count - 1: ascending for order 0, descending for order 1, and otherwise newly shuffled.
std::vector<unsigned> InOrder(unsigned count, int order);

// Runs the blocks [first, first + count) at the same time. Aborts if threads disagree about which
// barrier or warp instruction comes next. The last block starts only when the others have nothing
// left to do, or have polled in vain `delay` times.
void RunBlocks(Kernel kernel, void* argument, unsigned first, unsigned count, size_t shared_bytes,
               int order, int delay = 0);

void MultiplyFragments(const Fragments* const (&lanes)[kWarp]);

}  // namespace emulator

#endif  // LN_TESTS_CUDA_EMULATOR_SCHEDULER_H_
