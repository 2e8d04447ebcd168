// The loop that suits any sequence: a product and a launch for each step. The host never waits.
#ifndef LN_CELLS_CUDA_STEPWISE_H_
#define LN_CELLS_CUDA_STEPWISE_H_

#include "cells/cuda/product.h"
#include "cells/cuda/step.h"

namespace ln::cuda {

class StepwiseLoop {
 public:
  StepwiseLoop(const LnCellProblem& p, Direction direction, Arena& arena)
      : direction_(direction),
        depth_(FactorParts(KindOf(p), direction) * p.units),
        columns_(ResultParts(KindOf(p), direction) * p.units),
        multiplier_(arena),
        factor_(arena.TakeAligned(p.batch * depth_ * ElementBytes(p.dtype))),
        result_(arena.TakeAligned(p.batch * columns_ * ElementBytes(p.dtype))),
        job_(p, {}),
        stepper_(p, direction, arena) {
    job_.TakeRowBuffers(arena);
  }

  void Run(const LnCellTensors& t, const LnRuntime& runtime) {
    job_.t = t;
    const LnCellProblem& p = job_.p;
    const Product product = {
        p.dtype, p.allow_tf32 != 0,  false,  direction_ == kBackward, p.batch, columns_, depth_,
        factor_, t.recurrent_kernel, result_};
    for (int turn = 0; turn <= p.steps && p.batch > 0; ++turn) {
      if (turn > 0) multiplier_.Enqueue(product, runtime.stream);
      stepper_.Launch(job_, turn, result_, factor_, runtime.stream);
    }
    stepper_.End(job_, runtime.stream);
  }

 private:
  Direction direction_;
  int64_t depth_, columns_;
  Multiplier multiplier_;
  void *factor_, *result_;
  Job job_;
  Stepper stepper_;
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_STEPWISE_H_
