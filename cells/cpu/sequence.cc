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
  const int group = GroupRows(grid.p);
  const std::unique_ptr<RowCell<P>> cell = MakeCell<P>(grid.p, t, group);
  const Rows<T> xw{t.xw, gates, group}, dropout{t.dropout, width};
  const Rows<T> saved_hu{t.saved_products, gates, group}, saved_h{t.saved_states[0], width, group};
  const Rows<T> saved_c{t.saved_states[1], units, group};
  const RowZoneout<T> zoneout{grid.p, t.zoneout, group};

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

  // body(first row, count) for each group. A row's place in its group is its slot.
  template <class Body>
  LN_INLINE void ForEachGroup(const RowState<P>* begin, const RowState<P>* end, Body body) const {
    for (int64_t i = 0; i < end - begin; i += group) {
      body(begin + i, std::min<int64_t>(group, end - begin - i));
    }
  }

  // Asks for what the live row a group later will touch. After the last come the first of `later`.
  void FetchAfter(int64_t row, const RowState<P>* begin, const RowState<P>* end, int64_t step,
                  int64_t later, const Rows<T>& outputs) const {
    const int64_t last = end[-1].row;
    for (row += group; row <= last && !grid.Live(row, step);) ++row;
    if (row > last) row = std::min(begin->row + (row - last - 1), last), step = later;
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
    v_.ForEachGroup(begin, end, [&](const RowState<P>* rows, int count) {
      if (done != kNoStep && !v_.projects) RunCells(rows, count, begin, end, done);
      for (int slot = 0; slot < count; ++slot) Advance(rows[slot], slot, done, next);
    });
  }

  void Between(const RowState<P>* begin, const RowState<P>* end, int64_t step) const override {
    v_.ForEachGroup(begin, end, [&](const RowState<P>* rows, int count) {
      RunCells(rows, count, begin, end, step);
    });
  }

 private:
  void RunCells(const RowState<P>* rows, int count, const RowState<P>* begin,
                const RowState<P>* end, int64_t step) const {
    int live = 0;
    for (int slot = 0; slot < count; ++slot) {
      const RowState<P>& s = rows[slot];
      if (!v_.grid.Live(s.row, step)) continue;
      v_.FetchAfter(s.row, begin, end, step, step + 1, y_);
      const int64_t at = v_.grid.Input(s.row, step);
      P* const hu = s.recurrent.product;
      RoundTo<T>(hu, v_.gates);
      v_.saved_hu.Write(at, hu);
      v_.saved_h.Write(at, s.h);
      v_.saved_c.Write(at, s.c);
      RowJob<P>& job = jobs_[live++];
      job.in = {v_.xw.Read(at, slot), hu, s.h, s.c};
      job.new_h = v_.projects ? s.projection.left : v_.zoneout.Stage(s.h, slot);
      job.new_c = s.c;
    }
    v_.cell->Forward(jobs_, live);
    for (int i = 0; i < live; ++i) {
      RoundTo<T>(jobs_[i].new_c, v_.units);
      if (v_.projects) RoundTo<T>(jobs_[i].new_h, v_.units);
    }
  }

  // From the cell's output, or its projection, to the next step's product.
  LN_INLINE void Advance(const RowState<P>& s, int slot, int64_t done, int64_t next) const {
    const Grid& grid = v_.grid;
    const int64_t row = s.row;
    if (done == kNoStep) {
      v_.LoadState(s, v_.t.states);
      if (next == kNoStep && !grid.p.return_sequences) y_.Zero(row);
    } else if (grid.Live(row, done)) {
      P* const computed = v_.zoneout.Stage(s.h, slot);
      if (v_.projects) {
        RoundTo<T>(s.projection.product, v_.width);
        Convert(s.projection.product, v_.width, computed);
      }
      v_.zoneout.Apply(grid.Input(row, done), s.h, computed, s.h);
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

  const Tools<T> v_;
  const Rows<T> y_;
  mutable RowJob<P> jobs_[kMostGroupRows] = {};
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
        dxw_(t.dxw, v_.gates, v_.group),
        dhu_(t.dhu, v_.gates),
        h_in_(t.h_in, v_.width),
        projection_in_(t.projection_in, v_.units, v_.group),
        dprojected_(t.dprojected, v_.width) {}

  void Visit(const RowState<P>* begin, const RowState<P>* end, int64_t done,
             int64_t next) const override {
    v_.ForEachGroup(begin, end, [&](const RowState<P>* rows, int count) {
      for (int slot = 0; slot < count; ++slot) Retreat(rows[slot], slot, done, next);
      if (next != kNoStep && !v_.projects) RunCells(rows, count, begin, end, next);
    });
  }

  void Between(const RowState<P>* begin, const RowState<P>* end, int64_t step) const override {
    v_.ForEachGroup(begin, end, [&](const RowState<P>* rows, int count) {
      RunCells(rows, count, begin, end, step);
    });
  }

 private:
  // From the last step's product to the gradient of the cell's output, or of its projection.
  LN_INLINE void Retreat(const RowState<P>& s, int slot, int64_t done, int64_t next) const {
    const Grid& grid = v_.grid;
    const int64_t row = s.row;
    if (done == kNoStep) {
      if (row % chunk_rows_ == 0) sums_.Reset(row / chunk_rows_);
      v_.LoadState(s, v_.t.dnew_states);
      guard_.Admit(row, s.h, s.c);
    } else if (grid.Live(row, done)) {
      AfterProduct(s, done);
    }
    if (next == kNoStep) return v_.StoreState(s, v_.t.dstates);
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
      return;
    }
    v_.zoneout.Withhold(at, s.h, slot);
    if (!v_.projects) return;
    Convert(s.h, v_.width, s.projection.left);
    dprojected_.Write(at, s.h);
    Clear(s.h, v_.width);
    v_.zoneout.Restore(s.h, slot);
  }

  void RunCells(const RowState<P>* rows, int count, const RowState<P>* begin,
                const RowState<P>* end, int64_t step) const {
    int slots[kMostGroupRows], live = 0;
    for (int slot = 0; slot < count; ++slot) {
      const RowState<P>& s = rows[slot];
      if (!v_.grid.Live(s.row, step)) continue;
      v_.FetchAfter(s.row, begin, end, step, step - 1, dy_);
      const int64_t at = v_.grid.Input(s.row, step);
      RowJob<P>& job = jobs_[live];
      job.in = {v_.xw.Read(at, slot), v_.saved_hu.Read(at, slot), v_.saved_h.Read(at, slot),
                v_.saved_c.Read(at, slot)};
      job.new_h = projection_in_.Stage(at, slot);
      job.out = {dxw_.Stage(at, slot), s.recurrent.left, v_.projects ? s.projection.product : s.h,
                 s.c};
      job.sums = sums_[s.row / chunk_rows_];
      slots[live++] = slot;
    }
    v_.cell->Backward(jobs_, live);
    for (int i = 0; i < live; ++i) {
      const RowJob<P>& job = jobs_[i];
      const RowState<P>& s = rows[slots[i]];
      const int64_t at = v_.grid.Input(s.row, step);
      dxw_.Write(at, job.out.dxw);
      dhu_.Write(at, job.out.dhu);
      projection_in_.Write(at, job.new_h);
      ApplyDropout(job.in.h, v_.dropout.Read(s.row), v_.width, h_in_.Stage(at));
      h_in_.Write(at, h_in_.Stage(at));
      if (!v_.projects) v_.zoneout.Restore(s.h, slots[i]);
    }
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
  mutable RowJob<P> jobs_[kMostGroupRows] = {};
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
