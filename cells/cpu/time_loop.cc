#include "cells/cpu/time_loop.h"

#include <deque>
#include <vector>

#include "cells/cpu/cell.h"
#include "cells/cpu/team.h"

namespace ln::LN_TARGET {
namespace {

// Cuts the batch into ranges of whole chunks with about equal work, which padding makes uneven.
class Shares {
 public:
  explicit Shares(const Grid& grid) : batch_(grid.p.batch), chunk_rows_(ChunkRows(grid.p.batch)) {
    constexpr int64_t kLiveWeight = 16;  // against a masked step
    int64_t work = 0;
    for (int64_t row = 0; row < batch_; ++row) {
      if (row % chunk_rows_ == 0) before_.push_back(work);
      work += 1 + grid.p.steps;
      for (int64_t step = 0; grid.mask && step < grid.p.steps; ++step) {
        work += kLiveWeight * grid.Live(row, step);
      }
    }
    before_.push_back(work);
  }

  // The first row of share `i` of `count`, for i up to `count`.
  int64_t Start(int64_t i, int64_t count) const {
    const double wanted = static_cast<double>(before_.back()) * i / count;
    auto at = std::lower_bound(before_.begin(), before_.end() - 1, wanted);
    if (at != before_.begin() && wanted - at[-1] < at[0] - wanted) --at;
    return std::min((at - before_.begin()) * chunk_rows_, batch_);
  }

 private:
  const int64_t batch_, chunk_rows_;
  std::vector<int64_t> before_;  // the work before each chunk, and then all of it
};

// The matrices of a step's products.
template <class P>
struct Weights {
  Weights(const LnCellProblem& p, const LnCellTensors& t, bool backward, const LnRuntime& context)
      : recurrent(p, t.recurrent_kernel, OutputWidth(p), GateWidth(p), backward, context),
        projection(p, t.projection_kernel, p.projection ? p.units : 0, p.projection, backward,
                   context) {}

  const RecurrentMatrix<P> recurrent, projection;
};

// A product's two buffers, for each row of a block.
template <class P>
struct Operands {
  // The extra line keeps rows of a power-of-two length out of one another's cache sets.
  Operands(int64_t rows, const RecurrentMatrix<P>& matrix)
      : left(rows, matrix.depth() + 16), product(rows, matrix.columns() + 16) {}

  const Scratch<P> left, product;
};

// Rows that go through the steps together, and the team that takes them.
template <class P>
class Block {
 public:
  // `starts` has the first row of each member's share, and then the end.
  Block(const Grid& grid, const Weights<P>& weights, std::vector<int64_t> starts)
      : grid_(grid),
        weights_(weights),
        starts_(std::move(starts)),
        products_(grid.p.projection ? 2 : 1),
        // A visit, and then one after each product.
        team_(members(), 1 + 2 * products_ * grid.p.steps),
        states_(2 * size(), std::max(grid.p.units, grid.p.projection)),
        recurrent_(size(), weights.recurrent),
        projection_(size(), weights.projection) {
    rows_.reserve(size());
    for (int64_t i = 0, row = starts_[0]; i < size(); ++i, ++row) {
      rows_.push_back({row,
                       grid.FirstLive(row),
                       states_[2 * i],
                       states_[2 * i + 1],
                       {recurrent_.left[i], recurrent_.product[i]},
                       {projection_.left[i], projection_.product[i]}});
    }
  }

  void Join(int member, bool backward, const RowVisitor<P>& visitor) {
    const int64_t steps = grid_.p.steps;
    const auto step_at = [&](int64_t turn) {
      return turn < 0 || turn >= steps ? kNoStep : backward ? steps - 1 - turn : turn;
    };
    const auto share = [&](int part) { return rows_.data() + (starts_[part] - starts_[0]); };
    std::vector<const P*> factors(size());
    std::vector<P*> results(size());
    team_.Join(member, [&](int64_t phase, int part) {
      const int64_t turn = phase / 2 / products_, step = step_at(turn);
      const bool second = phase / 2 % products_;
      // The projection comes second going forward, and first going back.
      const bool projects = products_ == 2 && second != backward;
      const RecurrentMatrix<P>& matrix = projects ? weights_.projection : weights_.recurrent;
      const auto operands = [&](const RowState<P>& s) {
        return projects ? s.projection : s.recurrent;
      };
      if (phase % 2 == 0) {
        const RowState<P>*begin = share(part), *end = share(part + 1);
        second ? visitor.Between(begin, end, step)
               : visitor.Visit(begin, end, step_at(turn - 1), step);
        for (const RowState<P>* s = begin; matrix.pairs() && step != kNoStep && s != end; ++s) {
          if (grid_.Live(s->row, step)) matrix.Prepare(operands(*s).left);
        }
        return;
      }
      int64_t live = 0;
      for (const RowState<P>& state : rows_) {
        if (!grid_.Live(state.row, step)) continue;
        factors[live] = operands(state).left;
        results[live++] = operands(state).product;
      }
      matrix.Multiply({factors.data()}, {results.data()}, live, part, members(), turn % 2);
    });
  }

 private:
  int members() const { return starts_.size() - 1; }
  int64_t size() const { return starts_.back() - starts_[0]; }

  const Grid& grid_;
  const Weights<P>& weights_;
  const std::vector<int64_t> starts_;
  const int products_;  // in a step
  Team team_;
  const Scratch<P> states_;
  const Operands<P> recurrent_, projection_;
  std::vector<RowState<P>> rows_;
};

}  // namespace

template <class P>
void RunTimeLoop(const Grid& grid, const LnCellTensors& t, bool backward, const LnRuntime& context,
                 const MakeVisitor<P>& make_visitor) {
  const LnCellProblem& p = grid.p;
  const Weights<P> weights(p, t, backward, context);
  const SequenceCosts costs{p.batch,
                            p.steps,
                            weights.recurrent.panels(),
                            weights.recurrent.bytes() + weights.projection.bytes(),
                            1.0 * sizeof(P) * (p.units + GateWidth(p) + 2 * p.projection),
                            RowCycles(p) * (backward ? 2 : 1),
                            kVectorBytes};
  const double cycles = WorthSharing(StepCycles(costs, 1, 1) * p.steps);
  const SequencePlan plan = PlanSequence(costs, Workers(context, cycles));
  const int64_t members = plan.blocks * plan.team;
  const Shares shares(grid);
  const auto starts = [&](int64_t block) {
    std::vector<int64_t> rows;
    for (int i = 0; i <= plan.team; ++i)
      rows.push_back(shares.Start(block * plan.team + i, members));
    return rows;
  };
  // Teams are few, and need their blocks beforehand. Other blocks take memory only while they run.
  std::deque<Block<P>> shared;
  for (int64_t i = 0; plan.team > 1 && i < plan.blocks; ++i)
    shared.emplace_back(grid, weights, starts(i));
  ParallelFor(context, members, cycles, [&](int64_t begin, int64_t end) {
    const auto visitor = make_visitor();
    for (int64_t i = begin; i < end; ++i) {
      if (plan.team > 1) {
        shared[i / plan.team].Join(i % plan.team, backward, *visitor);
      } else {
        Block<P>(grid, weights, starts(i)).Join(0, backward, *visitor);
      }
    }
  });
}

template void RunTimeLoop(const Grid&, const LnCellTensors&, bool, const LnRuntime&,
                          const MakeVisitor<float>&);
template void RunTimeLoop(const Grid&, const LnCellTensors&, bool, const LnRuntime&,
                          const MakeVisitor<double>&);

}  // namespace ln::LN_TARGET
