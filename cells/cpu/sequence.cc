// What a sequence does to each batch row between two products, forward and back through time.
#include "cells/cpu/cell.h"
#include "cells/cpu/guard.h"
#include "cells/cpu/rows.h"
#include "cells/cpu/time_loop.h"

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

template <class P>
void Accumulate(const P* values, int64_t n, P* to) {
  ForEachVector<P>(n, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
    lanes.Store(to + i, lanes.Load(to + i) + lanes.Load(values + i));
  });
}

// What one thread holds in both directions.
template <class T, class P = Wide<T>>
struct Visitor {
  const TimeLoop<P>& loop;
  const LnCellTensors& t;
  const Grid& grid = loop.grid;
  const int64_t units = grid.p.units, gates = GateWidth(grid.p);
  const std::unique_ptr<Cell<P>> cell = MakeCell<P>(grid.p, t);
  const Rows<T> xw{t.xw, gates}, dropout{t.dropout, units};
  const Rows<T> saved_hu{t.saved_products, gates}, saved_h{t.saved_h, units};
  const Rows<T> saved_c{t.saved_c, units};
  const ZoneoutRows<T> zoneout{grid.p, t.zoneout};

  Visitor(const TimeLoop<P>& loop, const LnCellTensors& t) : loop(loop), t(t) {}

  void ClearState(int64_t row) const {
    Clear(loop.h[row], Padded(units));
    Clear(loop.c[row], Padded(units));
  }

  void LoadState(int64_t row, const void* h, const void* c) const {
    ClearState(row);
    Convert(static_cast<const T*>(h) + row * units, units, loop.h[row]);
    if (c) Convert(static_cast<const T*>(c) + row * units, units, loop.c[row]);
  }

  void StoreState(int64_t row, void* h, void* c) const {
    Convert(loop.h[row], units, static_cast<T*>(h) + row * units);
    if (c) Convert(loop.c[row], units, static_cast<T*>(c) + row * units);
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

  bool OutputIsState(int64_t row, int64_t step) const {
    return grid.OutputIsState(row, step, loop.first_live[row]);
  }
};

template <class T, class P = Wide<T>>
class Forward {
 public:
  Forward(const TimeLoop<P>& loop, const LnCellTensors& t) : v_(loop, t), y_(t.y, v_.units) {}

  void Visit(int64_t begin, int64_t end, int64_t done, int64_t next) const {
    const Grid& grid = v_.grid;
    for (int64_t row = begin; row < end; ++row) {
      if (done == kNoStep) {
        v_.LoadState(row, v_.t.h, v_.t.c);
        if (next == kNoStep && !grid.p.return_sequences) y_.Zero(row);
      } else if (grid.Live(row, done)) {
        v_.FetchAfter(row, begin, end, done, next);
        Advance(row, grid.Input(row, done));
      } else {
        for (const Rows<T>* rows : {&v_.saved_hu, &v_.saved_h, &v_.saved_c}) {
          rows->Zero(grid.Input(row, done));
        }
      }
      if (done != kNoStep && grid.HasOutput(done)) {
        const int64_t at = grid.Output(row, done);
        v_.OutputIsState(row, done) ? y_.Write(at, v_.loop.h[row]) : y_.Zero(at);
      }
      if (next == kNoStep) {
        v_.StoreState(row, v_.t.new_h, v_.t.new_c);
      } else if (grid.Live(row, next)) {
        if (grid.Resets(row, next)) v_.ClearState(row);
        ApplyDropout(v_.loop.h[row], v_.dropout.Read(row), v_.units, v_.loop.left[row]);
      }
    }
  }

 private:
  void Advance(int64_t row, int64_t at) const {
    P *h = v_.loop.h[row], *c = v_.loop.c[row], *hu = v_.loop.product[row];
    RoundTo<T>(hu, v_.gates);
    v_.saved_hu.Write(at, hu);
    v_.saved_h.Write(at, h);
    v_.saved_c.Write(at, c);
    v_.cell->Forward({v_.xw.Read(at), hu, h, c, v_.zoneout.Read(at)}, h, c);
    RoundTo<T>(h, v_.units);
    RoundTo<T>(c, v_.units);
  }

  const Visitor<T> v_;
  const Rows<T> y_;
};

template <class T, class P = Wide<T>>
class Backward {
 public:
  Backward(const TimeLoop<P>& loop, const LnCellTensors& t, const ParameterSums<P>& sums,
           GradientGuard<P>& guard)
      : v_(loop, t),
        sums_(sums),
        guard_(guard),
        chunk_rows_(ChunkRows(loop.grid.p.batch)),
        dy_(t.dy, v_.units),
        dxw_(t.dxw, v_.gates),
        dhu_(t.dhu, v_.gates),
        h_in_(t.h_in, v_.units) {}

  void Visit(int64_t begin, int64_t end, int64_t done, int64_t next) const {
    const Grid& grid = v_.grid;
    for (int64_t row = begin; row < end; ++row) {
      if (done == kNoStep) {
        if (row % chunk_rows_ == 0) sums_.Reset(row / chunk_rows_);
        v_.LoadState(row, v_.t.dnew_h, v_.t.dnew_c);
        guard_.Admit(row, v_.loop.h[row], v_.loop.c[row]);
      } else if (grid.Live(row, done)) {
        AfterProduct(row, done);
      }
      if (next == kNoStep) {
        v_.StoreState(row, v_.t.dh, v_.t.dc);
        continue;
      }
      if (grid.HasOutput(next) && v_.OutputIsState(row, next)) {
        const P* entering = dy_.Read(grid.Output(row, next));
        guard_.Admit(row, entering, nullptr);
        Accumulate(entering, v_.units, v_.loop.h[row]);
      }
      if (grid.Live(row, next)) {
        v_.FetchAfter(row, begin, end, next, next - 1);
        BeforeProduct(row, grid.Input(row, next));
      } else {
        for (const Rows<T>* rows : {&dxw_, &dhu_, &h_in_}) rows->Zero(grid.Input(row, next));
      }
    }
  }

 private:
  void BeforeProduct(int64_t row, int64_t at) const {
    const RowInputs<P> in{v_.xw.Read(at), v_.saved_hu.Read(at), v_.saved_h.Read(at),
                          v_.saved_c.Read(at), v_.zoneout.Read(at)};
    const RowGradients<P> out{dxw_.Stage(at), v_.loop.left[row], v_.loop.h[row], v_.loop.c[row]};
    v_.cell->Backward(in, out, sums_[row / chunk_rows_]);
    dxw_.Write(at, out.dxw);
    dhu_.Write(at, out.dhu);
    ApplyDropout(in.h, v_.dropout.Read(row), v_.units, h_in_.Stage(at));
    h_in_.Write(at, h_in_.Stage(at));
  }

  void AfterProduct(int64_t row, int64_t step) const {
    if (v_.grid.Resets(row, step)) return v_.ClearState(row);
    P *dh = v_.loop.h[row], *product = v_.loop.product[row];
    if (v_.dropout) ApplyDropout(product, v_.dropout.Read(row), v_.units, product);
    Accumulate(product, v_.units, dh);
    guard_.Limit(row, dh, v_.loop.c[row]);
  }

  const Visitor<T> v_;
  const ParameterSums<P>& sums_;
  GradientGuard<P>& guard_;
  const int64_t chunk_rows_;
  const Rows<T> dy_, dxw_, dhu_, h_in_;
};

template <class Direction, class P, class... Arguments>
void Run(const TimeLoop<P>& loop, Arguments&... arguments) {
  loop.Run([&] {
    return [own = std::make_shared<Direction>(loop, arguments...)](auto... where) {
      own->Visit(where...);
    };
  });
}

}  // namespace

void SequenceForward(const LnCellProblem& p, const LnCellTensors& t, const LnRuntime& context) {
  WithDtype(p.dtype, [&](auto type) {
    using T = decltype(type);
    Run<Forward<T>>(TimeLoop<Wide<T>>(p, t, false, context), t);
  });
}

void SequenceBackward(const LnCellProblem& p, const LnCellTensors& t, const LnRuntime& context) {
  WithDtype(p.dtype, [&](auto type) {
    using T = decltype(type);
    const ParameterSums<Wide<T>> sums(p, CeilDiv(p.batch, ChunkRows(p.batch)));
    GradientGuard<Wide<T>> guard(p, p.batch);
    Run<Backward<T>>(TimeLoop<Wide<T>>(p, t, true, context), t, sums, guard);
    sums.Finish(t, context);
  });
}

}  // namespace ln::LN_TARGET
