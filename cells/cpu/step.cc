// One cell step over a batch, given its two matrix products.
#include "cells/cpu/cell.h"
#include "cells/cpu/zoneout.h"

namespace ln::LN_TARGET {
namespace {

template <class T, class P = Wide<T>>
struct StepReader {
  const Rows<T> xw, hu, h, c;
  const RowZoneout<T> zoneout;

  StepReader(const LnCellProblem& p, const LnCellTensors& in)
      : xw(in.xw, GateWidth(p)),
        hu(in.hu, GateWidth(p)),
        h(in.states[0], p.units),
        c(RowsOfC<T>(p, in.states[1])),
        zoneout(p, in.zoneout) {}

  RowInputs<P> Read(int64_t row) const {
    return {xw.Read(row), hu.Read(row), h.Read(row), c.Read(row)};
  }
};

template <class T, class P = Wide<T>>
void Forward(const LnCellProblem& p, const LnCellTensors& t, const LnRuntime& context) {
  ParallelFor(context, p.batch, p.batch * RowCycles(p), [&](int64_t begin, int64_t end) {
    const auto cell = MakeCell<P>(p, t, 1);
    const StepReader<T> inputs(p, t);
    const Rows<T> new_h(t.new_states[0], p.units), new_c = RowsOfC<T>(p, t.new_states[1]);
    const Scratch<P> computed(1, p.units);
    for (int64_t row = begin; row < end; ++row) {
      P *h = new_h.Stage(row), *c = new_c.Stage(row);
      const RowJob<P> job{inputs.Read(row), computed[0], c};
      cell->Forward(&job, 1);
      inputs.zoneout.Apply(row, job.in.h, job.new_h, h);
      new_h.Write(row, h);
      new_c.Write(row, c);
    }
  });
}

template <class T, class P = Wide<T>>
void Backward(const LnCellProblem& p, const LnCellTensors& t, const LnRuntime& context) {
  const int64_t size = std::clamp<int64_t>(p.batch / 32, 16, 512), bundles = CeilDiv(p.batch, size);
  const ParameterSums<P> sums(p, bundles);
  ParallelFor(context, bundles, 2 * p.batch * RowCycles(p), [&](int64_t begin, int64_t end) {
    const auto cell = MakeCell<P>(p, t, 1);
    const StepReader<T> inputs(p, t);
    const Rows<T> dnew_h(t.dnew_states[0], p.units), dnew_c = RowsOfC<T>(p, t.dnew_states[1]);
    const Rows<T> dxw(t.dxw, GateWidth(p)), dhu(t.dhu, GateWidth(p));
    const Rows<T> dh(t.dstates[0], p.units), dc = RowsOfC<T>(p, t.dstates[1]);
    const Scratch<P> withheld(1, p.units);
    for (int64_t row = begin * size; row < std::min(end * size, p.batch); ++row) {
      if (row % size == 0) sums.Reset(row / size);
      const RowGradients<P> out{dxw.Stage(row), dhu.Stage(row), dh.Stage(row), dc.Stage(row)};
      dnew_h.CopyTo(row, out.dh);
      dnew_c.CopyTo(row, out.dc);
      inputs.zoneout.Withhold(row, out.dh, withheld[0]);
      const RowJob<P> job{inputs.Read(row), nullptr, nullptr, out, sums[row / size]};
      cell->Backward(&job, 1);
      inputs.zoneout.Restore(out.dh, withheld[0]);
      dxw.Write(row, out.dxw);
      dhu.Write(row, out.dhu);
      dh.Write(row, out.dh);
      dc.Write(row, out.dc);
    }
  });
  sums.Finish(t, context);
}

}  // namespace

void StepForward(const LnCellProblem& problem, const LnCellTensors& tensors,
                 const LnRuntime& context) {
  WithDtype(problem.dtype, [&](auto type) { Forward<decltype(type)>(problem, tensors, context); });
}

void StepBackward(const LnCellProblem& problem, const LnCellTensors& tensors,
                  const LnRuntime& context) {
  WithDtype(problem.dtype, [&](auto type) { Backward<decltype(type)>(problem, tensors, context); });
}

}  // namespace ln::LN_TARGET
