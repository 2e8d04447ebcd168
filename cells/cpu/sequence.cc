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
struct Visitor {
  const Grid& grid;
  const LnCellTensors& t;
  const int64_t units = grid.p.units, gates = GateWidth(grid.p);
  const std::unique_ptr<RowCell<P>> cell = MakeCell<P>(grid.p, t);
  const Rows<T> xw{t.xw, gates}, dropout{t.dropout, units};
  const Rows<T> saved_hu{t.saved_products, gates}, saved_h{t.saved_states[0], units};
  const Rows<T> saved_c{t.saved_states[1], units};
  const RowZoneout<T> zoneout{grid.p, t.zoneout};

  Visitor(const Grid& grid, const LnCellTensors& t) : grid(grid), t(t) {}

  void ClearState(const RowState<P>& s) const {
    Clear(s.h, Padded(units));
    Clear(s.c, Padded(units));
  }

  void LoadState(const RowState<P>& s, const void* const* from) const {
    ClearState(s);
    Convert(static_cast<const T*>(from[0]) + s.row * units, units, s.h);
    if (from[1]) Convert(static_cast<const T*>(from[1]) + s.row * units, units, s.c);
  }

  void StoreState(const RowState<P>& s, void* const* to) const {
    Convert(s.h, units, static_cast<T*>(to[0]) + s.row * units);
    if (to[1]) Convert(s.c, units, static_cast<T*>(to[1]) + s.row * units);
  }

  // Asks for what the next live row will touch. After the last comes the first of `later`.
  void FetchAfter(int64_t row, int64_t begin, int64_t end, int64_t step, int64_t later) const {
    while (++row < end && !grid.Live(row, step)) continue;
    if (row == end) row = begin, step = later;
    if (step < 0) return;
    for (const Rows<T>* rows : {&xw, &saved_hu, &saved_h, &saved_c}) {
      rows->Fetch(grid.Input(row, step));
    }
  }

  bool OutputIsState(const RowState<P>& s, int64_t step) const {
    return grid.OutputIsState(s.row, step, s.first_live);
  }
};

template <class T, class P = Wide<T>>
class Forward {
 public:
  Forward(const Grid& grid, const LnCellTensors& t) : v_(grid, t), y_(t.y, v_.units) {}

  void Visit(const RowState<P>* begin, const RowState<P>* end, int64_t done, int64_t next) const {
    const Grid& grid = v_.grid;
    for (const RowState<P>* each = begin; each != end; ++each) {
      const RowState<P>& s = *each;
      const int64_t row = s.row;
      if (done == kNoStep) {
        v_.LoadState(s, v_.t.states);
        if (next == kNoStep && !grid.p.return_sequences) y_.Zero(row);
      } else if (grid.Live(row, done)) {
        v_.FetchAfter(row, begin->row, end[-1].row + 1, done, next);
        Advance(s, grid.Input(row, done));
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
        ApplyDropout(s.h, v_.dropout.Read(row), v_.units, s.left);
      }
    }
  }

 private:
  void Advance(const RowState<P>& s, int64_t at) const {
    P *h = s.h, *c = s.c, *hu = s.product;
    RoundTo<T>(hu, v_.gates);
    v_.saved_hu.Write(at, hu);
    v_.saved_h.Write(at, h);
    v_.saved_c.Write(at, c);
    v_.cell->Forward({v_.xw.Read(at), hu, h, c}, v_.zoneout.Stage(h), c);
    v_.zoneout.Apply(at, h, v_.zoneout.Stage(h), h);
    RoundTo<T>(h, v_.units);
    RoundTo<T>(c, v_.units);
  }

  const Visitor<T> v_;
  const Rows<T> y_;
};

template <class T, class P = Wide<T>>
class Backward {
 public:
  Backward(const Grid& grid, const LnCellTensors& t, const ParameterSums<P>& sums,
           GradientGuard<P>& guard)
      : v_(grid, t),
        sums_(sums),
        guard_(guard),
        chunk_rows_(ChunkRows(grid.p.batch)),
        dy_(t.dy, v_.units),
        dxw_(t.dxw, v_.gates),
        dhu_(t.dhu, v_.gates),
        h_in_(t.h_in, v_.units) {}

  void Visit(const RowState<P>* begin, const RowState<P>* end, int64_t done, int64_t next) const {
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
        Add(s.h, entering, v_.units, s.h);
      }
      if (grid.Live(row, next)) {
        v_.FetchAfter(row, begin->row, end[-1].row + 1, next, next - 1);
        BeforeProduct(s, grid.Input(row, next));
      } else {
        for (const Rows<T>* rows : {&dxw_, &dhu_, &h_in_}) rows->Zero(grid.Input(row, next));
      }
    }
  }

 private:
  void BeforeProduct(const RowState<P>& s, int64_t at) const {
    const RowInputs<P> in{v_.xw.Read(at), v_.saved_hu.Read(at), v_.saved_h.Read(at),
                          v_.saved_c.Read(at)};
    const RowGradients<P> out{dxw_.Stage(at), s.left, s.h, s.c};
    v_.zoneout.Withhold(at, s.h);
    v_.cell->Backward(in, out, sums_[s.row / chunk_rows_]);
    v_.zoneout.Restore(s.h);
    dxw_.Write(at, out.dxw);
    dhu_.Write(at, out.dhu);
    ApplyDropout(in.h, v_.dropout.Read(s.row), v_.units, h_in_.Stage(at));
    h_in_.Write(at, h_in_.Stage(at));
  }

  void AfterProduct(const RowState<P>& s, int64_t step) const {
    if (v_.grid.Resets(s.row, step)) return v_.ClearState(s);
    P *dh = s.h, *product = s.product;
    if (v_.dropout) ApplyDropout(product, v_.dropout.Read(s.row), v_.units, product);
    Add(dh, product, v_.units, dh);
    guard_.Limit(s.row, dh, s.c);
  }

  const Visitor<T> v_;
  const ParameterSums<P>& sums_;
  GradientGuard<P>& guard_;
  const int64_t chunk_rows_;
  const Rows<T> dy_, dxw_, dhu_, h_in_;
};

template <class Direction, class P, class... More>
void Run(const LnCellProblem& p, const LnCellTensors& t, bool backward, const LnRuntime& context,
         More&... more) {
  const Grid grid{p, t.mask, t.reset};
  RunTimeLoop<P>(grid, t.recurrent_kernel, backward, context, [&] {
    return [own = std::make_shared<Direction>(grid, t, more...)](auto... arguments) {
      own->Visit(arguments...);
    };
  });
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
