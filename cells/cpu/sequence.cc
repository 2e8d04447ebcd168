// The time loop and backpropagation through time. Batch rows never interact, so each thread takes a
// block of them through every step with no barrier. A step multiplies only its unmasked rows.
#include <vector>

#include "cells/cpu/cell.h"
#include "cells/cpu/guard.h"
#include "cells/cpu/product.h"
#include "cells/cpu/rows.h"

namespace ln::LN_TARGET {
namespace {

// Positions in the [B, S] grid. `step` counts in the order of computation.
struct Grid {
  const LnCellProblem& p;
  const uint8_t *mask, *reset;

  int64_t Index(int64_t row, int64_t time) const {
    return p.time_major ? time * p.batch + row : row * p.steps + time;
  }
  int64_t Input(int64_t row, int64_t step) const {
    return Index(row, p.reverse ? p.steps - 1 - step : step);
  }
  bool Live(int64_t row, int64_t step) const { return !mask || mask[Input(row, step)]; }
  // Only for a live step.
  bool Resets(int64_t row, int64_t step) const { return reset && reset[Input(row, step)]; }

  bool HasOutput(int64_t step) const { return p.return_sequences || step == p.steps - 1; }
  int64_t Output(int64_t row, int64_t step) const {
    return p.return_sequences ? Index(row, step) : row;
  }

  int64_t FirstLive(int64_t row) const {
    int64_t step = 0;
    while (step < p.steps && !Live(row, step)) ++step;
    return step;
  }
  // A masked step's previous output is the state h, once the row has had a live step.
  bool OutputIsState(int64_t row, int64_t step, int64_t first_live) const {
    return Live(row, step) || (!p.zero_masked_output && step > first_live);
  }
};

// Rows that share one partial sum of the parameter gradients, and so always go to one thread.
int64_t ChunkRows(const LnCellProblem& p) { return std::clamp<int64_t>(p.batch / 16, 1, 4); }

// Calls body(begin, end) on blocks of whole chunks: one block a thread, or more where a block's
// operands would outgrow the L2 cache. Every further block reads the weights again.
template <class Body>
void ForEachBlock(const LnCellProblem& p, const LnRuntime& context, const Body& body) {
  constexpr int64_t kMostRows = 64;
  const int64_t batch = p.batch, size = ChunkRows(p), chunks = CeilDiv(batch, size);
  const double row_cycles = RowCycles(p) + p.units * GateWidth(p) / 16.0;
  const double cycles = row_cycles * batch * p.steps;
  const int workers = Workers(context, cycles);
  const int64_t blocks = std::min(chunks, workers * CeilDiv(batch, kMostRows * workers));
  ParallelFor(context, blocks, cycles, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      body(i * chunks / blocks * size, std::min((i + 1) * chunks / blocks * size, batch));
    }
  });
}

// to = values dropout, where dropout may be null.
template <class P>
void ApplyDropout(const P* values, const P* dropout, int64_t n, P* to) {
  if (!dropout) return Convert(values, n, to);
  ForEachVector<P>(n, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
    lanes.Store(to + i, lanes.Load(values + i) * lanes.Load(dropout + i));
  });
}

template <class P>
void Accumulate(const P* values, int64_t n, P* to) {
  ForEachVector<P>(n, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
    lanes.Store(to + i, lanes.Load(to + i) + lanes.Load(values + i));
  });
}

// What both directions hold for the rows [begin, end). Scratch rows are relative to `begin`.
template <class T, class P = Wide<T>>
struct Block {
  const Grid grid;
  const int64_t begin, end, units, gates;
  const std::unique_ptr<Cell<P>> cell;
  const Rows<T> xw, dropout, saved_hu, saved_h, saved_c;
  const ZoneoutRows<T> zoneout;
  const Scratch<P> h, c;           // the state, or its gradient
  const Scratch<P> left, product;  // one row for each live row of the step
  std::vector<int64_t> first_live, live;

  Block(const LnCellProblem& p, const LnCellTensors& in, int64_t begin, int64_t end, int64_t depth,
        int64_t columns)
      : grid{p, in.mask, in.reset},
        begin(begin),
        end(end),
        units(p.units),
        gates(GateWidth(p)),
        cell(MakeCell<P>(p, in)),
        xw(in.xw, gates),
        dropout(in.dropout, units),
        saved_hu(in.saved_products, gates),
        saved_h(in.saved_h, units),
        saved_c(in.saved_c, units),
        zoneout(p, in.zoneout),
        h(end - begin, units),
        c(end - begin, units),
        // The extra line keeps rows of a power-of-two length out of one another's cache sets.
        left(end - begin, depth + 16),
        product(end - begin, columns + 16) {
    for (const Scratch<P>* rows : {&h, &c, &left})
      Clear((*rows)[0], (end - begin) * rows->stride());
    for (int64_t row = begin; row < end; ++row) first_live.push_back(grid.FirstLive(row));
  }

  void LoadState(const void* from_h, const void* from_c) const {
    const Rows<T> h_rows(from_h, units), c_rows(from_c, units);
    for (int64_t row = begin; row < end; ++row) {
      h_rows.CopyTo(row, h[row - begin]);
      c_rows.CopyTo(row, c[row - begin]);
    }
  }

  void StoreState(void* to_h, void* to_c) const {
    const Rows<T> h_rows(to_h, units), c_rows(to_c, units);
    for (int64_t row = begin; row < end; ++row) {
      h_rows.Write(row, h[row - begin]);
      c_rows.Write(row, c[row - begin]);
    }
  }

  void ClearState(int64_t row) const {
    Clear(h[row - begin], units);
    Clear(c[row - begin], units);
  }

  void FindLive(int64_t step) {
    live.clear();
    for (int64_t row = begin; row < end; ++row) {
      if (grid.Live(row, step)) live.push_back(row);
    }
  }

  // Asks for what the row after live[i] will touch. After the last comes the first of `next_step`.
  void FetchAfter(size_t i, int64_t step, int64_t next_step) const {
    const bool last = i + 1 == live.size();
    if (last && (next_step < 0 || next_step == grid.p.steps)) return;
    const int64_t at = last ? grid.Input(live[0], next_step) : grid.Input(live[i + 1], step);
    for (const Rows<T>* rows : {&xw, &saved_hu, &saved_h, &saved_c}) rows->Fetch(at);
  }

  bool OutputIsState(int64_t row, int64_t step) const {
    return grid.OutputIsState(row, step, first_live[row - begin]);
  }
};

template <class T, class P = Wide<T>>
void ForwardBlock(const LnCellProblem& p, const LnCellTensors& t, const PackedMatrix<P>& weights,
                  int64_t begin, int64_t end) {
  Block<T> b(p, t, begin, end, p.units, weights.padded_columns());
  const Rows<T> y(t.y, b.units);
  b.LoadState(t.h, t.c);
  for (int64_t step = 0; step < p.steps; ++step) {
    b.FindLive(step);
    const int64_t count = b.live.size();
    for (int64_t i = 0; i < count; ++i) {
      if (b.grid.Resets(b.live[i], step)) b.ClearState(b.live[i]);
      ApplyDropout(b.h[b.live[i] - begin], b.dropout.Read(b.live[i]), b.units, b.left[i]);
    }
    weights.Multiply(b.left, count, b.product, step % 2);
    for (int64_t i = 0; i < count; ++i) {
      b.FetchAfter(i, step, step + 1);
      const int64_t at = b.grid.Input(b.live[i], step);
      P *h = b.h[b.live[i] - begin], *c = b.c[b.live[i] - begin], *hu = b.product[i];
      RoundTo<T>(hu, b.gates);
      b.saved_hu.Write(at, hu);
      b.saved_h.Write(at, h);
      b.saved_c.Write(at, c);
      b.cell->Forward({b.xw.Read(at), hu, h, c, b.zoneout.Read(at)}, h, c);
      RoundTo<T>(h, b.units);
      RoundTo<T>(c, b.units);
    }
    for (int64_t row = begin; row < end; ++row) {
      if (!b.grid.Live(row, step)) {
        for (const Rows<T>* rows : {&b.saved_hu, &b.saved_h, &b.saved_c}) {
          rows->Zero(b.grid.Input(row, step));
        }
      }
      if (!b.grid.HasOutput(step)) continue;
      const int64_t at = b.grid.Output(row, step);
      b.OutputIsState(row, step) ? y.Write(at, b.h[row - begin]) : y.Zero(at);
    }
  }
  if (p.steps == 0 && !p.return_sequences) {
    for (int64_t row = begin; row < end; ++row) y.Zero(row);
  }
  b.StoreState(t.new_h, t.new_c);
}

template <class T, class P = Wide<T>>
void BackwardBlock(const LnCellProblem& p, const LnCellTensors& t, const PackedMatrix<P>& weights,
                   const ParameterSums<P>& sums, int64_t begin, int64_t end) {
  Block<T> b(p, t, begin, end, GateWidth(p), weights.padded_columns());
  const Rows<T> dy(t.dy, b.units), dxw(t.dxw, b.gates), dhu(t.dhu, b.gates), h_in(t.h_in, b.units);
  const int64_t chunk_rows = ChunkRows(p);
  for (int64_t row = begin; row < end; row += chunk_rows) sums.Reset(row / chunk_rows);
  b.LoadState(t.dnew_h, t.dnew_c);
  GradientGuard<P> guard(p, end - begin);
  for (int64_t i = 0; i < end - begin; ++i) guard.Admit(i, b.h[i], b.c[i]);
  for (int64_t step = p.steps - 1; step >= 0; --step) {
    for (int64_t row = begin; row < end; ++row) {
      if (b.grid.HasOutput(step) && b.OutputIsState(row, step)) {
        const P* entering = dy.Read(b.grid.Output(row, step));
        guard.Admit(row - begin, entering, nullptr);
        Accumulate(entering, b.units, b.h[row - begin]);
      }
      if (b.grid.Live(row, step)) continue;
      for (const Rows<T>* rows : {&dxw, &dhu, &h_in}) rows->Zero(b.grid.Input(row, step));
    }
    b.FindLive(step);
    const int64_t count = b.live.size();
    for (int64_t i = 0; i < count; ++i) {
      b.FetchAfter(i, step, step - 1);
      const int64_t row = b.live[i], at = b.grid.Input(row, step);
      const RowInputs<P> in{b.xw.Read(at), b.saved_hu.Read(at), b.saved_h.Read(at),
                            b.saved_c.Read(at), b.zoneout.Read(at)};
      const RowGradients<P> out{dxw.Stage(at), b.left[i], b.h[row - begin], b.c[row - begin]};
      b.cell->Backward(in, out, sums[row / chunk_rows]);
      dxw.Write(at, out.dxw);
      dhu.Write(at, out.dhu);
      ApplyDropout(in.h, b.dropout.Read(row), b.units, h_in.Stage(at));
      h_in.Write(at, h_in.Stage(at));
    }
    weights.Multiply(b.left, count, b.product, step % 2);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t row = b.live[i];
      if (b.grid.Resets(row, step)) {
        b.ClearState(row);
        continue;
      }
      if (b.dropout) ApplyDropout(b.product[i], b.dropout.Read(row), b.units, b.product[i]);
      Accumulate(b.product[i], b.units, b.h[row - begin]);
      guard.Limit(row - begin, b.h[row - begin], b.c[row - begin]);
    }
  }
  b.StoreState(t.dh, t.dc);
}

}  // namespace

void SequenceForward(const LnCellProblem& p, const LnCellTensors& t, const LnRuntime& context) {
  WithDtype(p.dtype, [&](auto type) {
    using T = decltype(type);
    const PackedMatrix<Wide<T>> weights(p.dtype, t.recurrent_kernel, p.units, GateWidth(p), false,
                                        context);
    ForEachBlock(p, context,
                 [&](int64_t begin, int64_t end) { ForwardBlock<T>(p, t, weights, begin, end); });
  });
}

void SequenceBackward(const LnCellProblem& p, const LnCellTensors& t, const LnRuntime& context) {
  WithDtype(p.dtype, [&](auto type) {
    using T = decltype(type);
    const PackedMatrix<Wide<T>> weights(p.dtype, t.recurrent_kernel, GateWidth(p), p.units, true,
                                        context);
    const ParameterSums<Wide<T>> sums(p, CeilDiv(p.batch, ChunkRows(p)));
    ForEachBlock(p, context, [&](int64_t begin, int64_t end) {
      BackwardBlock<T>(p, t, weights, sums, begin, end);
    });
    sums.Finish(t, context);
  });
}

}  // namespace ln::LN_TARGET
