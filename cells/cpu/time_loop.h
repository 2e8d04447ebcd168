// The loop that both directions of a sequence share. sequence_plan.h says how threads divide it.
//
// A stripe of rows goes through a chunk of steps. Each live step of each row has a slot in the
// chunk's buffers, where what belongs to the chunk's larger products waits in cache: x W going
// forward, and the gradients of both products going back.
#ifndef LN_CELLS_CPU_TIME_LOOP_H_
#define LN_CELLS_CPU_TIME_LOOP_H_

#include <deque>
#include <vector>

#include "cells/cpu/cell.h"
#include "cells/cpu/grid.h"
#include "cells/cpu/matrix.h"
#include "cells/cpu/pairs.h"
#include "cells/cpu/sequence_plan.h"
#include "cells/cpu/team.h"
#include "cells/cpu/zoneout.h"

namespace ln::LN_TARGET {

// What one batch row carries through the loop.
template <class P>
struct alignas(64) RowState {
  int64_t row;
  int64_t first_live;  // step
  int64_t slot;        // of its next live step, in the chunk's buffers
  int64_t record;      // of the same step, in a layer's `saved`
  P *h, *c;            // the state, or its gradient
  P* spare[3];         // for the operands that have no other home
  struct Operands {
    const P* left;
    P* product;
  } recurrent, projection;
};

template <class P>
struct RowRange {
  RowState<P>*first, *last;

  RowState<P>* begin() const { return first; }
  RowState<P>* end() const { return last; }
};

// Steps `first` to `first + count`, in the order of computation.
struct Chunk {
  int64_t first, count;
  int64_t tokens;   // its live steps, over all the stripe's rows
  bool any_before;  // whether the loop has already met one that had some
};

// What all threads share in one call.
template <class P>
struct Loop {
  Loop(const LnCellProblem& p, const LnCellTensors& t, bool backward, const LnRuntime& context)
      : grid{p, t.mask, t.reset},
        t(t),
        backward(backward),
        context(context),
        cycles(WorthSharing(p.steps * StepCycles(Costs(), p.batch, 1) * ProductsPerStep())),
        plan(PlanSequence(Costs(), Workers(context, cycles))),
        // A short call's bits must not depend on the plan, so these count from the whole batch.
        input(p.dtype, t.kernel, backward && !t.dx ? 0 : p.features, GateWidth(p), backward, 1,
              p.batch * p.steps, context, {t.kernel_codes, t.kernel_scales, t.feature_scales}),
        recurrent(p.dtype, t.recurrent_kernel, OutputWidth(p), GateWidth(p), backward, p.steps,
                  p.batch, context, {t.recurrent_codes, t.recurrent_scales}),
        projection(p.dtype, t.projection_kernel, p.projection ? p.units : 0, p.projection, backward,
                   p.steps, p.batch, context, {t.projection_codes, t.projection_scales}) {
    // Stripes have about equal work, which padding makes uneven.
    std::vector<int64_t> live(p.batch);
    for (int64_t row = 0; row < p.batch; ++row) {
      live[row] = grid.CountLive(row, 0, p.steps);
      records.push_back(p.compact && row ? records.back() + live[row - 1] : row * p.steps);
    }
    Divide(live, p.steps, BundleRows(p.batch), plan.stripes, starts);
  }

  // Cuts rows with these numbers of live steps, out of `steps`, into `parts` runs of whole bundles.
  static void Divide(const std::vector<int64_t>& live, int64_t steps, int64_t bundle, int64_t parts,
                     std::vector<int64_t>& starts) {
    const int64_t rows = live.size();
    const auto work = [&](int64_t begin, int64_t end) {
      constexpr int64_t kLiveWeight = 16;  // against a masked step
      double sum = 0;
      for (int64_t i = begin; i < std::min(end, rows); ++i)
        sum += 1 + steps + kLiveWeight * live[i];
      return sum;
    };
    const double total = work(0, rows);
    double done = 0;
    starts.assign(1, 0);
    for (int64_t part = 1, row = 0; part <= parts; ++part) {
      for (double next;
           row < rows && done + (next = work(row, row + bundle)) / 2 <= total * part / parts;
           row += bundle) {
        done += next;
      }
      starts.push_back(std::min(row, rows));
    }
  }

  double ProductsPerStep() const {
    return 1 + (1.0 + backward) * grid.p.features / OutputWidth(grid.p) + (backward && t.x);
  }

  SequenceCosts Costs() const {
    const LnCellProblem& p = grid.p;
    const double gates = GateWidth(p), weights = OutputWidth(p) * gates + p.units * p.projection;
    return {
        p.batch,
        p.steps,
        p.units,
        CeilDiv(backward ? OutputWidth(p) : GateWidth(p), kPanel<P>),
        weights * (t.recurrent_codes    ? 1
                   : UsesPairs(p.dtype) ? 2
                                        : sizeof(P)),
        sizeof(P) * (p.units + gates + 2 * p.projection),
        RowCycles(p) * (backward ? 2 : 1),
        t.recurrent_codes && ChosenByteUnit() != ByteUnit::kDot ? kVectorBytes / 2 : kVectorBytes,
        backward ? weights + p.features * gates : 0};
  }

  const Grid grid;
  const LnCellTensors& t;
  const bool backward;
  const LnRuntime& context;
  const double cycles;
  const SequencePlan plan;
  const Matrix<P> input, recurrent, projection;
  std::vector<int64_t> starts;   // each stripe's first row, and then the end
  std::vector<int64_t> records;  // each row's first, in a layer's `saved`
};

// The memory of a stripe, which its team shares.
template <class P>
struct Stripe {
  // The extra line keeps rows of a power-of-two length out of one another's cache sets.
  Stripe(const Loop<P>& loop, int64_t height)
      : p(loop.grid.p),
        slots(height * loop.plan.chunk_steps),
        team(loop.plan.team),
        rows(height),
        states(height * 5, std::max(p.units, p.projection) + 16),
        products(loop.backward ? 0 : height, GateWidth(p) + 16),
        xw(slots, GateWidth(p) + 16),
        hu(loop.backward * slots, GateWidth(p) + 16),
        h_in(loop.backward * slots, OutputWidth(p) + 16),
        projection_in(loop.backward && p.projection ? slots : 0, p.units + 16),
        projected(loop.backward && p.projection ? slots : 0, p.projection + 16) {}

  const LnCellProblem& p;
  const int64_t slots;
  Team team;
  std::vector<RowState<P>> rows;
  const Scratch<P> states, products;  // by row
  // By slot. Going back, xw, hu and projected hold those products' gradients.
  const Scratch<P> xw, hu, h_in, projection_in, projected;
};

// to = values dropout, where dropout may be null.
template <class P>
LN_INLINE void ApplyDropout(const P* values, const P* dropout, int64_t n, P* to) {
  ForEachVector<P>(n, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
    const Vec<P> value = lanes.Load(values + i);
    lanes.Store(to + i, dropout ? value * lanes.Load(dropout + i) : value);
  });
}

// One thread's way through a stripe. `Direction`, which derives from this, supplies
//
//   Start(row), Finish(row)    the states at the two ends
//   BeforeChunk(chunk, part)   a share of what precedes the chunk's steps
//   AfterChunk(chunk, part)    a share of what follows them
//   Open(rows, step)           sets up the step's first product
//   Between(rows, step)        goes from that to the second, if there is a projection
//   Close(rows, step)          takes in the last
template <class Direction, class T, class P = Wide<T>>
class Walker {
 public:
  explicit Walker(const Loop<P>& loop) : loop_(loop), grid_(loop.grid), t_(loop.t) {}

  void Walk(Stripe<P>& stripe, int64_t index, int member) {
    stripe_ = &stripe, index_ = index, top_ = loop_.starts[index];
    live_.resize(loop_.starts[index + 1] - top_);
    Team::Member team(stripe.team, member);
    const int size = loop_.plan.team;
    const int64_t steps = grid_.p.steps, chunk_steps = loop_.plan.chunk_steps;
    const int64_t chunks = CeilDiv(steps, chunk_steps);
    Chunk chunk{};
    Count(chunk);
    team.Run([&](int part) { Enter(Share(part)); });
    for (int64_t i = 0; i < chunks; ++i) {
      chunk.any_before |= chunk.tokens > 0;
      chunk.first = (loop_.backward ? chunks - 1 - i : i) * chunk_steps;
      chunk.count = std::min(chunk_steps, steps - chunk.first);
      Count(chunk);
      if (!loop_.backward) team.Run([&](int part) { self().BeforeChunk(chunk, {part, size}); });
      if (loop_.plan.by_columns) {
        RunSteps(chunk, Share(0, size), [&](const auto& body) {
          team.Run([&](int part) { body(Share(part), Part{part, size}); });
        });
      } else {
        team.Run([&](int part) {
          RunSteps(chunk, Share(part), [&](const auto& body) { body(Share(part), Part{}); });
        });
      }
      if (loop_.backward) team.Run([&](int part) { self().AfterChunk(chunk, {part, size}); });
    }
    team.Run([&](int part) {
      for (RowState<P>& s : Share(part)) self().Finish(s);
      if (part == 0 && !chunk.any_before && !chunk.tokens) self().WithoutTokens();
    });
  }

 protected:
  // body(row, step, slot) for each of the chunk's steps of the stripe. A masked one's slot is -1.
  template <class Body>
  LN_INLINE void ForEachStep(const Chunk& chunk, Body body) const {
    int64_t slot = 0;
    for (int64_t row = top_; row < loop_.starts[index_ + 1]; ++row) {
      for (int64_t i = 0; i < chunk.count; ++i) {
        const int64_t step = StepAt(chunk, i);
        body(row, step, grid_.Live(row, step) ? slot++ : -1);
      }
    }
  }

  // Runs body(rows, count) on groups of the rows that are live at this step.
  template <class Body>
  LN_INLINE void ForEachGroup(RowRange<P> rows, int64_t step, Body body) const {
    RowState<P>* group[kLanes<P>];
    for (RowState<P>* s = rows.first; s != rows.last;) {
      int count = 0;
      for (; s != rows.last && count < group_; ++s) {
        if (grid_.Live(s->row, step)) group[count++] = s;
      }
      if (count) body(group, count);
    }
  }

  void ClearState(const RowState<P>& s) const {
    Clear(s.h, Padded(width_));
    Clear(s.c, Padded(units_));
  }

  void LoadState(const RowState<P>& s, const void* const* from) const {
    ClearState(s);
    Convert(static_cast<const T*>(from[0]) + s.row * width_, width_, s.h);
    RowsOfC<T>(grid_.p, from[1], 0).CopyTo(s.row, s.c);
  }

  void StoreState(const RowState<P>& s, void* const* to) const {
    Convert(s.h, width_, static_cast<T*>(to[0]) + s.row * width_);
    RowsOfC<T>(grid_.p, to[1], 0).Write(s.row, s.c);
  }

  // A layer keeps x W, h U, h and c side by side, in one record for each live step. A sequence call
  // has a tensor for each, and is given x W.
  Rows<T> Saved(const void* own, int64_t start, int64_t length, bool wide = false) const {
    if (!t_.x) return {own, length, group_, 0, wide};
    return {length ? At(static_cast<const T*>(t_.saved), start) : nullptr, length, group_,
            RecordWidth(grid_.p), wide};
  }
  int64_t Record(const RowState<P>& s, int64_t step) const {
    return t_.x ? s.record : grid_.Input(s.row, step);
  }

  const Loop<P>& loop_;
  const Grid& grid_;
  const LnCellTensors& t_;
  const bool projects_ = grid_.p.projection;
  const int64_t units_ = grid_.p.units, gates_ = GateWidth(grid_.p), width_ = OutputWidth(grid_.p);
  const int group_ = GroupRows<P>(grid_.p);
  const std::unique_ptr<RowCell<P>> cell_ = MakeCell<P>(grid_.p, t_, group_);
  const Rows<T> x_{t_.x, grid_.p.features, 0}, dropout_{t_.dropout, width_};
  const Rows<T> saved_xw_ = Saved(t_.xw, 0, gates_),
                saved_hu_ = Saved(t_.saved_products, gates_, gates_),
                saved_h_ = Saved(t_.saved_states[0], 2 * gates_, width_),
                saved_c_ = Saved(t_.saved_states[1], 2 * gates_ + width_, t_.states[1] ? units_ : 0,
                                 grid_.p.wide_state);
  const RowZoneout<T> zoneout_{grid_.p, t_.zoneout};
  RowJob<P> jobs_[kLanes<P>] = {};
  Stripe<P>* stripe_ = nullptr;
  int64_t index_ = 0, top_ = 0;  // of the stripe, and its first row
  // Lists of rows for a product.
  std::vector<const P*> factors_;
  std::vector<P*> results_;

 private:
  Direction& self() { return static_cast<Direction&>(*this); }

  int64_t StepAt(const Chunk& chunk, int64_t i) const {
    return chunk.first + (loop_.backward ? chunk.count - 1 - i : i);
  }

  // Every member works this out for itself, so the shares follow the mask with no meeting.
  void Count(Chunk& chunk) {
    slots_.assign(1, 0);
    for (size_t i = 0; i < live_.size(); ++i) {
      live_[i] = grid_.CountLive(top_ + i, chunk.first, chunk.count);
      slots_.push_back(slots_.back() + live_[i]);
    }
    chunk.tokens = slots_.back();
    Loop<P>::Divide(live_, chunk.count, BundleRows(grid_.p.batch), loop_.plan.team, shares_);
  }

  RowRange<P> Share(int part, int count = 1) const {
    return {stripe_->rows.data() + shares_[part], stripe_->rows.data() + shares_[part + count]};
  }

  void Enter(RowRange<P> rows) {
    for (RowState<P>& s : rows) {
      const int64_t i = &s - stripe_->rows.data(), row = top_ + i;
      const auto at = [&](int k) { return stripe_->states[k * stripe_->rows.size() + i]; };
      s = {
          row, grid_.FirstLive(row), 0, loop_.records[row], at(0), at(1), {at(2), at(3), at(4)}, {},
          {}};
      self().Start(s);
    }
  }

  // run(body) must call body(rows, part) for each share of `all`.
  template <class Run>
  void RunSteps(const Chunk& chunk, RowRange<P> all, const Run& run) {
    run([&](RowRange<P> rows, Part) {
      for (RowState<P>& s : rows) s.slot = slots_[&s - stripe_->rows.data()];
      self().Open(rows, StepAt(chunk, 0));
    });
    for (int64_t i = 0; i < chunk.count; ++i) {
      const int64_t step = StepAt(chunk, i);
      // The projection comes second going forward, and first going back.
      run([&](auto, Part part) { Multiply(all, step, projects_ && loop_.backward, part); });
      if (projects_) {
        run([&](RowRange<P> rows, Part) { self().Between(rows, step); });
        run([&](auto, Part part) { Multiply(all, step, !loop_.backward, part); });
      }
      run([&](RowRange<P> rows, Part) {
        self().Close(rows, step);
        if (i + 1 < chunk.count) self().Open(rows, StepAt(chunk, i + 1));
      });
    }
  }

  void Multiply(RowRange<P> rows, int64_t step, bool projection, Part part) {
    factors_.clear(), results_.clear();
    for (const RowState<P>& s : rows) {
      if (!grid_.Live(s.row, step)) continue;
      const auto operands = projection ? s.projection : s.recurrent;
      factors_.push_back(operands.left), results_.push_back(operands.product);
    }
    (projection ? loop_.projection : loop_.recurrent)
        .Multiply({factors_.data()}, {results_.data()}, factors_.size(), part, step % 2);
  }

  // For each of the stripe's rows, in this chunk: its live steps, and the first one's slot.
  std::vector<int64_t> live_, slots_;
  std::vector<int64_t> shares_;  // each member's first row in the stripe, and then the end
};

// `more` goes to the constructor of each thread's `Direction`.
template <class Direction, class P, class... More>
void RunTimeLoop(const Loop<P>& loop, More&... more) {
  const int team = loop.plan.team;
  const auto height = [&](int64_t i) { return loop.starts[i + 1] - loop.starts[i]; };
  std::deque<Stripe<P>> shared;
  for (int64_t i = 0; team > 1 && i < loop.plan.stripes; ++i) shared.emplace_back(loop, height(i));
  ParallelFor(loop.context, loop.plan.stripes * team, loop.cycles, [&](int64_t begin, int64_t end) {
    Direction direction(loop, more...);
    for (int64_t i = begin; i < end; ++i) {
      if (team > 1) {
        direction.Walk(shared[i / team], i / team, i % team);
      } else {
        Stripe<P> own(loop, height(i));
        direction.Walk(own, i, 0);
      }
    }
  });
}

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_TIME_LOOP_H_
