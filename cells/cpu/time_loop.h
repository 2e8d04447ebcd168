// The loop that both directions of a sequence share: a product over the live rows, then a visit to
// each row. A projection adds a second product to each step, with a visit between the two.
// sequence_plan.h says how threads divide it.
#ifndef LN_CELLS_CPU_TIME_LOOP_H_
#define LN_CELLS_CPU_TIME_LOOP_H_

#include <functional>
#include <memory>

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
  struct {
    P *left, *product;
  } recurrent, projection;
};

// Each thread has its own. The rows that it is given are whole chunks.
template <class P>
class RowVisitor {
 public:
  virtual ~RowVisitor() = default;

  // Takes in each row's last product of step `done`, and writes its first `left` for step `next`.
  // Either may be kNoStep.
  virtual void Visit(const RowState<P>* begin, const RowState<P>* end, int64_t done,
                     int64_t next) const = 0;
  // With a projection, goes from a step's first product to its second.
  virtual void Between(const RowState<P>* begin, const RowState<P>* end, int64_t step) const = 0;
};

template <class P>
using MakeVisitor = std::function<std::unique_ptr<RowVisitor<P>>()>;

template <class P>
void RunTimeLoop(const Grid& grid, const LnCellTensors& t, bool backward, const LnRuntime& context,
                 const MakeVisitor<P>& make_visitor);

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_TIME_LOOP_H_
