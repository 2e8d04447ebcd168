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
        bytes_(wanted_ ? rows * ParameterLayout(KindOf(p)).size * p.units * WideBytes(p.dtype) : 0),
        data_(arena.Take(bytes_)) {}

  void* data() const { return data_; }  // P [rows, every parameter]

  void Clear(void* stream) const { Zero(data_, bytes_, stream); }

  void Finish(const Job& job, void* stream) const {
    if (!wanted_) return;
    const ParameterLayout at(KindOf(job.p));
    const auto output = [&](void* sums, int start, int end) {
      return ColumnSums::Output{sums, (end - start) * job.p.units};
    };
    const LnCellTensors& t = job.t;
    const ColumnSums sums = {data_,
                             rows_,
                             {output(t.dinput_gamma, at.input_gamma, at.recurrent_gamma),
                              output(t.drecurrent_gamma, at.recurrent_gamma, at.bias),
                              output(t.dbias, at.bias, at.state_gamma),
                              output(t.dstate_gamma, at.state_gamma, at.state_beta),
                              output(t.dstate_beta, at.state_beta, at.size)}};
    SumColumns(job.p.dtype, sums, stream);
  }

 private:
  bool wanted_;
  int64_t rows_, bytes_;
  void* data_;
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_PARAMETER_SUMS_H_
