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

}  // namespace

template <class P>
TimeLoop<P>::TimeLoop(const LnCellProblem& p, const LnCellTensors& t, bool backward,
                      const LnRuntime& context)
    : grid{p, t.mask, t.reset},
      backward(backward),
      context(context),
      weights(p, t.recurrent_kernel, backward, context),
      h(p.batch, p.units),
      c(p.batch, p.units),
      // The extra line keeps rows of a power-of-two length out of one another's cache sets.
      left(p.batch, weights.depth() + 16),
      product(p.batch, weights.columns() + 16) {
  for (int64_t row = 0; row < p.batch; ++row) first_live.push_back(grid.FirstLive(row));
}

template <class P>
void TimeLoop<P>::Run(const std::function<Visit()>& start) const {
  const LnCellProblem& p = grid.p;
  const SequenceCosts costs{p.batch,
                            p.steps,
                            weights.panels(),
                            1.0 * sizeof(P) * p.units * GateWidth(p),
                            1.0 * sizeof(P) * (p.units + GateWidth(p)),
                            RowCycles(p) * (backward ? 2 : 1),
                            kVectorBytes};
  const double cycles = WorthSharing(StepCycles(costs, 1, 1) * p.steps);
  const SequencePlan plan = PlanSequence(costs, Workers(context, cycles));
  const int64_t threads = plan.blocks * plan.team;
  const Shares shares(grid);
  std::deque<Team> teams;
  // A visit, and then a product and a visit for each step.
  for (int64_t i = 0; i < plan.blocks; ++i) teams.emplace_back(plan.team, 1 + 2 * p.steps);
  const auto step_at = [&](int64_t turn) {
    return turn < 0 || turn >= p.steps ? kNoStep : backward ? p.steps - 1 - turn : turn;
  };

  ParallelFor(context, threads, cycles, [&](int64_t first, int64_t last) {
    const Visit visit = start();
    std::vector<const P*> factors;
    std::vector<P*> results;
    std::vector<int64_t> starts(plan.team + 1);
    for (int64_t i = first; i < last; ++i) {
      const int64_t block = i / plan.team;
      for (int part = 0; part <= plan.team; ++part) {
        starts[part] = shares.Start(block * plan.team + part, threads);
      }
      teams[block].Join(i % plan.team, [&](int64_t phase, int part) {
        const int64_t turn = phase / 2, step = step_at(turn);
        if (phase % 2 == 0) return visit(starts[part], starts[part + 1], step_at(turn - 1), step);
        factors.clear();
        results.clear();
        for (int64_t row = starts.front(); row < starts.back(); ++row) {
          if (!grid.Live(row, step)) continue;
          factors.push_back(left[row]);
          results.push_back(product[row]);
        }
        weights.Multiply({factors.data()}, {results.data()}, factors.size(), part, plan.team,
                         turn % 2);
      });
    }
  });
}

template struct TimeLoop<float>;
template struct TimeLoop<double>;

}  // namespace ln::LN_TARGET
