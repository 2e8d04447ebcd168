// What a sequence does to each batch row between two products, forward and back through time.
#include "cells/cpu/cell.h"
#include "cells/cpu/guard.h"
#include "cells/cpu/time_loop.h"
#include "cells/cpu/zoneout.h"

namespace ln::LN_TARGET {
namespace {

// to = values dropout, where dropout may be null.
template <class P>
void ApplyDropout(const P* values, const P* dropout, int64_t n, P* to) {
  if (!dropout) return Convert(values, n, to);
  ForEachVector<P>(n, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
    lanes.Store(to + i, lanes.Load(values + i) * lanes.Load(dropout + i));
  });
}

// What one thread holds in both directions.
template <class T, class P = Wide<T>>
struct Tools {
  const Grid& grid;
  const LnCellTensors& t;
  const bool projects = grid.p.projection;
  const int64_t units = grid.p.units, gates = GateWidth(grid.p), width = OutputWidth(grid.p);
  const std::unique_ptr<RowCell<P>> cell = MakeCell<P>(grid.p, t);
  const Rows<T> xw{t.xw, gates}, dropout{t.dropout, width};
  const Rows<T> saved_hu{t.saved_products, gates}, saved_h{t.saved_states[0], width};
  const Rows<T> saved_c{t.saved_states[1], units};
  const RowZoneout<T> zoneout{grid.p, t.zoneout};

  Tools(const Grid& grid, const LnCellTensors& t) : grid(grid), t(t) {}

  void ClearState(const RowState<P>& s) const {
    Clear(s.h, Padded(width));
    Clear(s.c, Padded(units));
  }

  void LoadState(const RowState<P>& s, const void* const* from) const {
    ClearState(s);
    Convert(static_cast<const T*>(from[0]) + s.row * width, width, s.h);
    if (from[1]) Convert(static_cast<const T*>(from[1]) + s.row * units, units, s.c);
  }

  void StoreState(const RowState<P>& s, void* const* to) const {
    Convert(s.h, width, static_cast<T*>(to[0]) + s.row * width);
    if (to[1]) Convert(s.c, units, static_cast<T*>(to[1]) + s.row * units);
  }

  // Asks for what the next live row will touch. After the last comes the first of `later`.
  void FetchAfter(int64_t row, const RowState<P>* begin, const RowState<P>* end, int64_t step,
                  int64_t later, const Rows<T>& outputs) const {
    while (++row <= end[-1].row && !grid.Live(row, step)) continue;
    if (row > end[-1].row) row = begin->row, step = later;
    if (step < 0 || step >= grid.p.steps) return;
    for (const Rows<T>* rows : {&xw, &saved_hu, &saved_h, &saved_c}) {
      rows->Fetch(grid.Input(row, step));
    }
    if (grid.HasOutput(step)) outputs.Fetch(grid.Output(row, step));
  }

  bool OutputIsState(const RowState<P>& s, int64_t step) const {
    return grid.OutputIsState(s.row, step, s.first_live);
  }
};

template <class T, class P = Wide<T>>
class Forward final : public RowVisitor<P> {
 public:
  Forward(const Grid& grid, const LnCellTensors& t) : v_(grid, t), y_(t.y, v_.width) {}

  void Visit(const RowState<P>* begin, const RowState<P>* end, int64_t done,
             int64_t next) const override {
    const Grid& grid = v_.grid;
    for (const RowState<P>* each = begin; each != end; ++each) {
      const RowState<P>& s = *each;
      const int64_t row = s.row;
      if (done == kNoStep) {
        v_.LoadState(s, v_.t.states);
        if (next == kNoStep && !grid.p.return_sequences) y_.Zero(row);
      } else if (grid.Live(row, done)) {
        const int64_t at = grid.Input(row, done);
        P* const computed = v_.zoneout.Stage(s.h);
        if (v_.projects) {
          RoundTo<T>(s.projection.product, v_.width);
          Convert(s.projection.product, v_.width, computed);
        } else {
          v_.FetchAfter(row, begin, end, done, next, y_);
          RunCell(s, at, computed);
        }
        v_.zoneout.Apply(at, s.h, computed, s.h);
        RoundTo<T>(s.h, v_.width);
      } else {
        for (const Rows<T>* rows : {&v_.saved_hu, &v_.saved_h, &v_.saved_c}) {
          rows->Zero(grid.Input(row, done));
        }
      }
      if (done != kNoStep && grid.HasOutput(done)) {
        const int64_t at = grid.Output(row, done);
        v_.OutputIsState(s, done) ? y_.Write(at, s.h) : y_.Zero(at);
      }
      if (next == kNoStep) {
        v_.StoreState(s, v_.t.new_states);
      } else if (grid.Live(row, next)) {
        if (grid.Resets(row, next)) v_.ClearState(s);
        ApplyDropout(s.h, v_.dropout.Read(row), v_.width, s.recurrent.left);
      }
    }
  }

  void Between(const RowState<P>* begin, const RowState<P>* end, int64_t step) const override {
    for (const RowState<P>* s = begin; s != end; ++s) {
      if (!v_.grid.Live(s->row, step)) continue;
      v_.FetchAfter(s->row, begin, end, step, step + 1, y_);
      RunCell(*s, v_.grid.Input(s->row, step), s->projection.left);
      RoundTo<T>(s->projection.left, v_.units);
    }
  }

 private:
  void RunCell(const RowState<P>& s, int64_t at, P* output) const {
    P* const hu = s.recurrent.product;
    RoundTo<T>(hu, v_.gates);
    v_.saved_hu.Write(at, hu);
    v_.saved_h.Write(at, s.h);
    v_.saved_c.Write(at, s.c);
    v_.cell->Forward({v_.xw.Read(at), hu, s.h, s.c}, output, s.c);
    RoundTo<T>(s.c, v_.units);
  }

  const Tools<T> v_;
  const Rows<T> y_;
};

template <class T, class P = Wide<T>>
class Backward final : public RowVisitor<P> {
 public:
  Backward(const Grid& grid, const LnCellTensors& t, const ParameterSums<P>& sums,
           GradientGuard<P>& guard)
      : v_(grid, t),
        sums_(sums),
        guard_(guard),
        chunk_rows_(ChunkRows(grid.p.batch)),
        dy_(t.dy, v_.width),
        dxw_(t.dxw, v_.gates),
        dhu_(t.dhu, v_.gates),
        h_in_(t.h_in, v_.width),
        projection_in_(t.projection_in, v_.units),
        dprojected_(t.dprojected, v_.width) {}

  void Visit(const RowState<P>* begin, const RowState<P>* end, int64_t done,
             int64_t next) const override {
    const Grid& grid = v_.grid;
    for (const RowState<P>* each = begin; each != end; ++each) {
      const RowState<P>& s = *each;
      const int64_t row = s.row;
      if (done == kNoStep) {
        if (row % chunk_rows_ == 0) sums_.Reset(row / chunk_rows_);
        v_.LoadState(s, v_.t.dnew_states);
        guard_.Admit(row, s.h, s.c);
      } else if (grid.Live(row, done)) {
        AfterProduct(s, done);
      }
      if (next == kNoStep) {
        v_.StoreState(s, v_.t.dstates);
        continue;
      }
      if (grid.HasOutput(next) && v_.OutputIsState(s, next)) {
        const P* entering = dy_.Read(grid.Output(row, next));
        guard_.Admit(row, entering, nullptr);
        Add(s.h, entering, v_.width, s.h);
      }
      const int64_t at = grid.Input(row, next);
      if (!grid.Live(row, next)) {
        for (const Rows<T>* rows : {&dxw_, &dhu_, &h_in_, &projection_in_, &dprojected_}) {
          rows->Zero(at);
        }
        continue;
      }
      v_.zoneout.Withhold(at, s.h);
      if (v_.projects) {
        Convert(s.h, v_.width, s.projection.left);
        dprojected_.Write(at, s.h);
        Clear(s.h, v_.width);
      } else {
        v_.FetchAfter(row, begin, end, next, next - 1, dy_);
        RunCell(s, at, s.h);
      }
      v_.zoneout.Restore(s.h);
    }
  }

  void Between(const RowState<P>* begin, const RowState<P>* end, int64_t step) const override {
    for (const RowState<P>* s = begin; s != end; ++s) {
      if (!v_.grid.Live(s->row, step)) continue;
      v_.FetchAfter(s->row, begin, end, step, step - 1, dy_);
      RunCell(*s, v_.grid.Input(s->row, step), s->projection.product);
    }
  }

 private:
  void RunCell(const RowState<P>& s, int64_t at, P* doutput) const {
    const RowInputs<P> in{v_.xw.Read(at), v_.saved_hu.Read(at), v_.saved_h.Read(at),
                          v_.saved_c.Read(at)};
    const RowGradients<P> out{dxw_.Stage(at), s.recurrent.left, doutput, s.c,
                              projection_in_.Stage(at)};
    v_.cell->Backward(in, out, sums_[s.row / chunk_rows_]);
    dxw_.Write(at, out.dxw);
    dhu_.Write(at, out.dhu);
    projection_in_.Write(at, out.new_h);
    ApplyDropout(in.h, v_.dropout.Read(s.row), v_.width, h_in_.Stage(at));
    h_in_.Write(at, h_in_.Stage(at));
  }

  void AfterProduct(const RowState<P>& s, int64_t step) const {
    if (v_.grid.Resets(s.row, step)) return v_.ClearState(s);
    P *dh = s.h, *product = s.recurrent.product;
    if (v_.dropout) ApplyDropout(product, v_.dropout.Read(s.row), v_.width, product);
    Add(dh, product, v_.width, dh);
    guard_.Limit(s.row, dh, s.c);
  }

  const Tools<T> v_;
  const ParameterSums<P>& sums_;
  GradientGuard<P>& guard_;
  const int64_t chunk_rows_;
  const Rows<T> dy_, dxw_, dhu_, h_in_, projection_in_, dprojected_;
};

template <class Direction, class P, class... More>
void Run(const LnCellProblem& p, const LnCellTensors& t, bool backward, const LnRuntime& context,
         More&... more) {
  const Grid grid{p, t.mask, t.reset};
  RunTimeLoop<P>(grid, t, backward, context,
                 [&] { return std::make_unique<Direction>(grid, t, more...); });
}

}  // namespace

void SequenceForward(const LnCellProblem& p, const LnCellTensors& t, const LnRuntime& context) {
  WithDtype(p.dtype, [&](auto type) {
    using T = decltype(type);
    Run<Forward<T>, Wide<T>>(p, t, false, context);
  });
}

void SequenceBackward(const LnCellProblem& p, const LnCellTensors& t, const LnRuntime& context) {
  WithDtype(p.dtype, [&](auto type) {
    using T = decltype(type);
    const ParameterSums<Wide<T>> sums(p, CeilDiv(p.batch, ChunkRows(p.batch)));
    GradientGuard<Wide<T>> guard(p, p.batch);
    Run<Backward<T>, Wide<T>>(p, t, true, context, sums, guard);
    sums.Finish(t, context);
  });
}

}  // namespace ln::LN_TARGET
