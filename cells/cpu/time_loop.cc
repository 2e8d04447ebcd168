#include "cells/cpu/time_loop.h"

#include <deque>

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

// Rows that go through the steps together, and the team that takes them.
template <class P>
class Block {
 public:
  // `starts` has the first row of each member's share, and then the end.
  Block(const Grid& grid, const RecurrentMatrix<P>& weights, std::vector<int64_t> starts)
      : grid_(grid),
        weights_(weights),
        starts_(std::move(starts)),
        // A visit, and then a product and a visit for each step.
        team_(members(), 1 + 2 * grid.p.steps),
        states_(2 * size(), grid.p.units),
        // The extra line keeps rows of a power-of-two length out of one another's cache sets.
        left_(size(), weights.depth() + 16),
        product_(size(), weights.columns() + 16) {
    rows_.reserve(size());
    for (int64_t i = 0, row = starts_[0]; i < size(); ++i, ++row) {
      rows_.push_back(
          {row, grid.FirstLive(row), states_[2 * i], states_[2 * i + 1], left_[i], product_[i]});
    }
  }

  void Join(int member, bool backward, const Visit<P>& visit) {
    const int64_t steps = grid_.p.steps;
    const auto step_at = [&](int64_t turn) {
      return turn < 0 || turn >= steps ? kNoStep : backward ? steps - 1 - turn : turn;
    };
    const auto share = [&](int part) { return rows_.data() + (starts_[part] - starts_[0]); };
    std::vector<const P*> factors(size());
    std::vector<P*> results(size());
    team_.Join(member, [&](int64_t phase, int part) {
      const int64_t turn = phase / 2, step = step_at(turn);
      if (phase % 2 == 0) return visit(share(part), share(part + 1), step_at(turn - 1), step);
      int64_t live = 0;
      for (const RowState<P>& state : rows_) {
        if (!grid_.Live(state.row, step)) continue;
        factors[live] = state.left;
        results[live++] = state.product;
      }
      weights_.Multiply({factors.data()}, {results.data()}, live, part, members(), turn % 2);
    });
  }

 private:
  int members() const { return starts_.size() - 1; }
  int64_t size() const { return starts_.back() - starts_[0]; }

  const Grid& grid_;
  const RecurrentMatrix<P>& weights_;
  const std::vector<int64_t> starts_;
  Team team_;
  const Scratch<P> states_, left_, product_;
  std::vector<RowState<P>> rows_;
};

}  // namespace

template <class P>
void RunTimeLoop(const Grid& grid, const void* recurrent_kernel, bool backward,
                 const LnRuntime& context, const std::function<Visit<P>()>& start) {
  const LnCellProblem& p = grid.p;
  const RecurrentMatrix<P> weights(p, recurrent_kernel, backward, context);
  const SequenceCosts costs{p.batch,
                            p.steps,
                            weights.panels(),
                            1.0 * sizeof(P) * p.units * GateWidth(p),
                            1.0 * sizeof(P) * (p.units + GateWidth(p)),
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
    const Visit<P> visit = start();
    for (int64_t i = begin; i < end; ++i) {
      if (plan.team > 1) {
        shared[i / plan.team].Join(i % plan.team, backward, visit);
      } else {
        Block<P>(grid, weights, starts(i)).Join(0, backward, visit);
      }
    }
  });
}

template void RunTimeLoop(const Grid&, const void*, bool, const LnRuntime&,
                          const std::function<Visit<float>()>&);
template void RunTimeLoop(const Grid&, const void*, bool, const LnRuntime&,
                          const std::function<Visit<double>()>&);

}  // namespace ln::LN_TARGET
