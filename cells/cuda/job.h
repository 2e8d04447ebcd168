// What every cell kernel is given: the caller's problem and tensors, and the call's own buffers.
#ifndef LN_CELLS_CUDA_JOB_H_
#define LN_CELLS_CUDA_JOB_H_

#include "cells/kinds.h"
#include "ops/cuda/launch.h"

namespace ln::cuda {

enum Direction { kForward, kBackward };

// A sequence of S steps visits each row S + 1 times, with a product between each two visits. The
// extra visit is step -1: going forward it feeds the first product, and going back it takes in the
// last. A single step is one visit, as step 0 of 1.
struct Job {
  // Where a row's step is among a tensor's [B, S], with steps in the order of computation.
  struct Walk {
    int64_t origin, row, step;
  };

  Job(const LnCellProblem& p, const LnCellTensors& t) : p(p), t(t) {
    const Walk onward = {0, p.time_major ? 1 : p.steps, p.time_major ? p.batch : 1};
    input = p.reverse ? Walk{(p.steps - 1) * onward.step, onward.row, -onward.step} : onward;
    output = p.return_sequences ? onward : Walk{0, 1, 0};
  }

  // Takes what a sequence's rows keep between visits. Forward keeps the state in new_states.
  void TakeRowBuffers(Direction direction, Arena& arena) {
    first_live = static_cast<int64_t*>(arena.Take(p.batch * sizeof(int64_t)));
    if (direction == kForward) return;
    largest = arena.Take(p.batch * WideBytes(p.dtype));
    for (int i = 0; i < KindOf(p).states; ++i) {
      gradients[i] = arena.Take(p.batch * p.units * WideBytes(p.dtype));
    }
  }

  LnCellProblem p;
  LnCellTensors t;
  Walk input, output;
  bool single = false;
  bool projected = false;         // whether h_in is to hold the cell's output, and not its old h
  int64_t* first_live = nullptr;  // [B], each row's first unmasked step
  void* largest = nullptr;        // P [B], the guard's largest norm so far
  void* gradients[2] = {};        // P [B, H], of the running h and c
};

// The widths of a product's factor and result, in multiples of the units.
constexpr int FactorParts(const Kind& kind, Direction d) { return d == kForward ? 1 : kind.gates; }
constexpr int ResultParts(const Kind& kind, Direction d) { return d == kForward ? kind.gates : 1; }

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_JOB_H_
