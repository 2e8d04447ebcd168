// Brings what a row's later visits will read into L2. Each of a team's threads has one line of one
// tensor's row, so a visit spends only a few instructions on it.
#ifndef LN_CELLS_CUDA_FORESIGHT_CUH_
#define LN_CELLS_CUDA_FORESIGHT_CUH_

#include "cells/cuda/job.h"
#include "cells/cuda/ptx.cuh"
#include "cells/cuda/storage.cuh"

namespace ln::cuda {

class Foresight {
  // Two turns take longer than a trip to the card's memory.
  static constexpr int kAhead = 2, kLineBytes = 128;

 public:
  LN_DEVICE Foresight(const Job& job, Direction direction, int gates, int states, int thread)
      : job_(job), direction_(direction) {
    const int bytes = job.units * ElementBytes(job.p.dtype);
    int place = thread * kLineBytes;
    const auto offer = [&, this](const void* tensor, int row_bytes, Job::Walk walk) LN_INLINED {
      if (place >= 0) {  // The threads that are left over repeat the last line.
        line_ = static_cast<const char*>(tensor) + int64_t{walk.origin} * row_bytes +
                std::min(place, row_bytes - 1);
        row_bytes_ = row_bytes, step_ = walk.step;
      }
      place -= (row_bytes + kLineBytes - 1) / kLineBytes * kLineBytes;
    };
    offer(job.t.xw, gates * bytes, job.input);
    if (direction == kBackward) {
      offer(job.t.saved_products, gates * bytes, job.input);
      offer(job.t.saved_states[0], bytes, job.input);
      if (states > 1)
        offer(job.t.saved_states[1], job.p.wide_state ? 4 * job.units : bytes, job.input);
      if (job.p.return_sequences) offer(job.t.dy, bytes, job.output);
    }
    line_ = Pinned(line_), row_bytes_ = Pinned(row_bytes_), step_ = Pinned(step_);
  }

  LN_DEVICE void Look(int row, int turn) const {
    const int last = job_.steps - 1;
    const int step = direction_ == kForward ? std::min(turn - 1 + kAhead, last)
                                            : std::max(last - turn - kAhead, 0);
    Prefetch(line_ + int64_t{row * job_.input.row + step * step_} * row_bytes_);
  }

 private:
  const Job& job_;
  const Direction direction_;
  const char* line_ = nullptr;  // of the first row's first step
  int row_bytes_ = 0, step_ = 0;
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_FORESIGHT_CUH_
