// What every cell kernel is given: the caller's problem and tensors, and the call's own buffers.
#ifndef LN_CELLS_CUDA_JOB_H_
#define LN_CELLS_CUDA_JOB_H_

#include <cmath>
#include <tuple>

#include "cells/kinds.h"
#include "ops/cuda/launch.h"

namespace ln::cuda {

enum Direction { kForward, kBackward };

// The problem's numbers in a kernel's arithmetic. The host converts them, so they take no
// registers.
template <class P>
struct Numbers {
  explicit Numbers(const LnCellProblem& p)
      : units(p.units),
        per_unit(1 / units),
        epsilon(p.epsilon),
        clip(p.cell_clip != 0 ? p.cell_clip : INFINITY),
        growth(p.max_gradient_growth),
        growth_each(growth / std::sqrt(KindOf(p).states * units)) {}

  P units, per_unit, epsilon, clip;
  P growth, growth_each;  // the guard's K, and one element's even share of it
};

// A sequence of S steps visits each row S + 1 times, with a product between each two visits. The
// extra visit is step -1: going forward it feeds the first product, and going back it takes in the
// last. A single step is one visit, as step 0 of 1.
struct Job {
  // Where a row's step is among a tensor's [B, S], with steps in the order of computation.
  struct Walk {
    int origin, row, step;

    constexpr int At(int r, int s) const { return origin + r * row + s * step; }
  };

  Job(const LnCellProblem& p, const LnCellTensors& t)
      : p(p), t(t), batch(p.batch), steps(p.steps), units(p.units), floats(p), doubles(p) {
    // The kernels count rows with int, and within a row index with it, up to 32 times the units.
    for (const auto& [name, size, power] :
         {std::tuple("batch × steps", p.batch * std::max<int64_t>(p.steps, 1), 29),
          {"units", p.units, 26},
          {"projection", p.projection, 26}}) {
      if (size <= int64_t{1} << power) continue;
      throw Error(LN_INVALID_ARGUMENT, name + (" must be at most 2^" + std::to_string(power)) +
                                           " on a GPU, got " + std::to_string(size));
    }
    const Walk onward = {0, p.time_major ? 1 : steps, p.time_major ? batch : 1};
    input = p.reverse ? Walk{onward.At(0, steps - 1), onward.row, -onward.step} : onward;
    output = p.return_sequences ? onward : Walk{0, 1, 0};
  }

  // Takes what a sequence's rows keep between visits.
  void TakeRowBuffers(Arena& arena) {
    first_live = static_cast<int*>(arena.Take(p.batch * sizeof(int)));
    measured = static_cast<int*>(arena.Take(p.batch * sizeof(int)));
    largest = arena.Take(p.batch * WideBytes(p.dtype));
    for (int i = 0; i < KindOf(p).states; ++i) {
      running[i] = arena.Take(p.batch * p.units * WideBytes(p.dtype));
    }
  }

  template <class P>
  constexpr const Numbers<P>& numbers() const {
    if constexpr (sizeof(P) == 4) {
      return floats;
    } else {
      return doubles;
    }
  }

  LnCellProblem p;
  LnCellTensors t;
  int batch, steps, units;
  Numbers<float> floats;
  Numbers<double> doubles;
  Walk input, output;
  bool single = false;
  bool projected = false;     // whether h_in is to hold the cell's output, and not its old h
  int* first_live = nullptr;  // [B], each row's first unmasked step
  int* measured = nullptr;    // [B], the earliest step whose dy the guard has measured
  void* largest = nullptr;    // P [B], the largest norm that it found
  void* running[2] = {};      // P [B, H]: h and c, or going back their gradients
};

// The widths of a product's factor and result, in multiples of the units.
constexpr int FactorParts(const Kind& kind, Direction d) { return d == kForward ? 1 : kind.gates; }
constexpr int ResultParts(const Kind& kind, Direction d) { return d == kForward ? kind.gates : 1; }

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_JOB_H_
