// Partial sums of the parameter gradients. A block has a row of them to itself, and each sum is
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
        rows_(rows),
        bytes_(wanted_
                   ? rows * KindOf(p).PartsBefore(KindOf(p).params) * p.units * WideBytes(p.dtype)
                   : 0),
        data_(arena.Take(bytes_)) {}

  void* data() const { return data_; }  // P [rows, every parameter]

  void Clear(void* stream) const { Zero(data_, bytes_, stream); }

  void Finish(const Job& job, void* stream) const {
    if (!wanted_) return;
    static_assert(kMostParams <= ColumnSums::kMaxOutputs);
    ColumnSums sums = {data_, rows_, {}};
    for (int i = 0; i < KindOf(job.p).params; ++i) {
      sums.outputs[i] = {job.t.dparams[i], KindOf(job.p).Parts(i) * job.p.units};
    }
    SumColumns(job.p.dtype, sums, stream);
  }

 private:
  bool wanted_;
  int64_t rows_, bytes_;
  void* data_;
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_PARAMETER_SUMS_H_
