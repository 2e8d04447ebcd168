// Partial sums of the parameter gradients. A team has a row of them to itself, and each sum is
// only touched by one thread, so there are no atomics and the order is fixed.
#ifndef LN_CELLS_CUDA_PARAMETER_SUMS_H_
#define LN_CELLS_CUDA_PARAMETER_SUMS_H_

#include "cells/cuda/job.h"
#include "ops/cuda/column_sums.h"

namespace ln::cuda {

// Going forward it is empty, and does nothing.
class ParameterSums {
 public:
  ParameterSums(const LnCellProblem& p, Direction direction, int64_t rows, Arena& arena)
      : wanted_(direction == kBackward),
        data_(arena.Take(wanted_ * rows * KindOf(p).PartsBefore(KindOf(p).params) * p.units *
                         WideBytes(p.dtype))) {}

  void* data() const { return data_; }  // P [rows, every parameter]

  // Adds up the first `rows`, which the kernels have written.
  void Finish(const Job& job, int64_t rows, void* stream) const {
    if (!wanted_) return;
    static_assert(kMostParams <= ColumnSums::kMaxOutputs);
    ColumnSums sums = {data_, rows, {}};
    for (int i = 0; i < KindOf(job.p).params; ++i) {
      sums.outputs[i] = {job.t.dparams[i], KindOf(job.p).Parts(i) * job.p.units};
    }
    SumColumns(job.p.dtype, sums, stream);
  }

 private:
  bool wanted_;
  void* data_;
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_PARAMETER_SUMS_H_
