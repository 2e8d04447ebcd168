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

// What one batch row carries through the loop.
template <class P>
struct RowState {
  int64_t row;
  int64_t first_live;  // step
  P *h, *c;            // the state, or its gradient
  P *left, *product;
};

// Takes in each row's `product` of step `done`, and writes its `left` for step `next`. Either may
// be kNoStep. The rows are whole chunks.
template <class P>
using Visit = std::function<void(const RowState<P>* begin, const RowState<P>* end, int64_t done,
                                 int64_t next)>;

// Each thread calls `start` for a Visit of its own.
template <class P>
void RunTimeLoop(const Grid& grid, const void* recurrent_kernel, bool backward,
                 const LnRuntime& context, const std::function<Visit<P>()>& start);

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_TIME_LOOP_H_
