// The loop that both directions of a sequence share: a product over the live rows, then a visit to
// each row. sequence_plan.h says how threads divide it.
#ifndef LN_CELLS_CPU_TIME_LOOP_H_
#define LN_CELLS_CPU_TIME_LOOP_H_

#include <functional>
#include <vector>

#include "cells/cpu/grid.h"
#include "cells/cpu/product.h"
#include "cells/cpu/sequence_plan.h"

namespace ln::LN_TARGET {

constexpr int64_t kNoStep = -1;

template <class P>
struct TimeLoop {
  // visit(begin, end, done, next), on whole chunks of rows: take in the `product` of step `done`,
  // and write the `left` of step `next`. Either may be kNoStep.
  using Visit = std::function<void(int64_t, int64_t, int64_t, int64_t)>;

  TimeLoop(const LnCellProblem& p, const LnCellTensors& t, bool backward, const LnRuntime& context);

  // Each thread calls `start` for a Visit of its own.
  void Run(const std::function<Visit()>& start) const;

  const Grid grid;
  const bool backward;
  const LnRuntime& context;
  const RecurrentMatrix<P> weights;
  // One row for each row of the batch.
  const Scratch<P> h, c;  // the state, or its gradient
  const Scratch<P> left, product;
  std::vector<int64_t> first_live;
};

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_TIME_LOOP_H_
