// The made-up tensors that the trial runs both loops on.
#ifndef LN_CELLS_CUDA_TRIAL_DATA_H_
#define LN_CELLS_CUDA_TRIAL_DATA_H_

#include <vector>

#include "cells/cuda/job.h"

namespace ln::cuda {

class TrialData {
 public:
  TrialData(const LnCellProblem& p, Arena& arena);

  // Makes up the inputs.
  void Fill(void* stream) const;

  // The stepwise loop writes the expected results.
  const LnCellTensors& Expected() const { return expected_; }
  // The same inputs, with other buffers for one direction's results.
  LnCellTensors Candidate(Direction direction) const;

  // The largest of the results' root-mean-square errors, each relative to its own size; infinite
  // if any is not finite. It waits for the stream.
  double Difference(Direction direction, void* stream) const;

 private:
  struct Input {
    void* data;
    int64_t size;
    int32_t dtype;
    float centre, spread;
  };
  struct Result {
    Direction direction;
    int slot;
    void* candidate;
    int64_t size;
    int32_t dtype;
  };

  LnCellTensors expected_{};
  std::vector<Input> inputs_;
  std::vector<Result> results_;
  float* squares_;
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_TRIAL_DATA_H_
