// Runs layers whose threads work in teams, for the thread sanitizer. It cannot be loaded into
// Python.
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <thread>
#include <vector>

#include "cells/kinds.h"

namespace {

int most_threads = 0;

void RunTasks(void*, int32_t count, void (*task)(void*, int32_t), void* argument) {
  most_threads = std::max(most_threads, count);
  std::vector<std::thread> threads;
  for (int i = 0; i < count; ++i) threads.emplace_back(task, argument, i);
  for (std::thread& thread : threads) thread.join();
}

int Run(int32_t dtype, int64_t batch, int64_t units, int64_t projection, int threads) {
  LnCellProblem p{sizeof p};
  p.dtype = dtype, p.batch = batch, p.units = units, p.projection = projection;
  p.steps = 9, p.features = 70, p.epsilon = 1e-3, p.max_gradient_growth = 2;
  p.normalize_input = p.return_sequences = p.compact = 1, p.zoneout = LN_ZONEOUT_EACH;
  LnCellTensors t{sizeof t};
  std::deque<std::vector<uint16_t>> buffers;
  for (const ln::Call* call : {&ln::kLayerForwardCall, &ln::kLayerBackwardCall}) {
    for (const ln::Call::Use* uses : {call->inputs, call->outputs}) {
      ln::ForEachUse(p, uses, [&](ln::Call::Use use) {
        if (ln::GetSlot(t, use.slot)) return;
        // Small numbers in either dtype, or flags of which some are zero.
        auto& buffer = buffers.emplace_back(2 * ln::ElementsOf(p, *call, use.slot));
        const bool flags = ln::kSlots[use.slot].type == 'f';
        for (uint16_t& half : buffer) half = flags ? rand() % 258 : 0x3c00 + rand() % 512;
        ln::SetSlot(t, use.slot, buffer.data());
      });
    }
  }
  const LnRuntime runtime{sizeof runtime, RunTasks, nullptr, threads, nullptr, nullptr, 0};
  return ln_layer_forward_v2(&p, &t, &runtime) || ln_layer_backward_v2(&p, &t, &runtime);
}

}  // namespace

// With few rows a team shares the columns, and with more, the rows.
int main() {
  for (const int threads : {2, 5}) {
    for (const int32_t dtype : {LN_FLOAT32, LN_BFLOAT16}) {
      if (Run(dtype, 2, 400, 300, threads) || Run(dtype, 1, 400, 0, threads) ||
          Run(dtype, 24, 64, 48, threads)) {
        return std::puts(ln_last_error()), 1;
      }
    }
  }
  std::printf("%d threads\n", most_threads);
}
