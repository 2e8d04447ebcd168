#include "cells/cpu/activations.h"
#include "cells/cpu/gate_norms.h"
#include "cells/equations.h"

namespace ln::LN_TARGET {
namespace {

template <class P, int kKind>
class Gru final : public RowCell<P> {
  using V = Vec<P>;
  using Gates = GruGates<Activations<P>, V>;
  using Job = RowJob<P>;
  using Row = typename Planes<P>::Row;
  enum { kUpdate, kReset, kCandidate, kRecurrentCandidate, kPlanes };  // of scratch

 public:
  Gru(const LnCellProblem& p, const LnCellTensors& t, int rows)
      : norms_(p, t, rows), units_(p.units), planes_(kPlanes, rows, p.units) {}

  void Forward(const Job* jobs, int count) override {
    Activate(jobs, count);
    for (int r = 0; r < count; ++r) {
      const Row row = planes_.At(r, count);
      const P* const h = jobs[r].in.h;
      P* const new_h = jobs[r].new_h;
      ForEachVector<P>(units_, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
        lanes.Store(new_h + j, Kept(row, j).Output(lanes.Load(h + j)));
      });
    }
  }

  void Backward(const Job* jobs, int count) override {
    Activate(jobs, count);
    for (int r = 0; r < count; ++r) {
      const auto view = norms_[r];
      typename GateNorms<P, kKind>::Slopes slopes(jobs[r]);
      const Row row = planes_.At(r, count);
      const P* const h = jobs[r].in.h;
      P* const dh = jobs[r].out.dh;
      ForEachVector<P>(units_, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
        const auto d = Kept(row, j).Backward(lanes.Load(h + j), row.Load(kRecurrentCandidate, j),
                                             lanes.Load(dh + j));
        view.Absorb(0, j, lanes, d.z, d.z, slopes);
        view.Absorb(1, j, lanes, d.r, d.r, slopes);
        view.Absorb(2, j, lanes, d.input_n, d.recurrent_n, slopes);
        lanes.Store(dh + j, d.h);
      });
      norms_.Note(r, slopes);
    }
    norms_.Propagate(jobs, count);
  }

 private:
  static LN_INLINE Gates Kept(const Row& row, int64_t j) {
    return {row.Load(kUpdate, j), row.Load(kReset, j), row.Load(kCandidate, j)};
  }

  void Activate(const Job* jobs, int count) {
    const int64_t units = units_;
    const Row all = planes_.At(0, count);
    norms_.Measure(jobs, count);
    for (int r = 0; r < count; ++r) {
      const auto view = norms_[r];
      const Row row = planes_.At(r, count);
      ForEachVector<P>(units, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
        row.Store(kUpdate, j, view.Input(0, j, lanes) + view.Recurrent(0, j, lanes));
        row.Store(kReset, j, view.Input(1, j, lanes) + view.Recurrent(1, j, lanes));
      });
    }
    Activations<P>::Sigmoid(all[kUpdate], 2 * all.plane_stride);
    for (int r = 0; r < count; ++r) {
      const auto view = norms_[r];
      const Row row = planes_.At(r, count);
      ForEachVector<P>(units, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
        const V recurrent = view.Recurrent(2, j, lanes);
        row.Store(kRecurrentCandidate, j, recurrent);
        row.Store(kCandidate, j,
                  Gates::Candidate(view.Input(2, j, lanes), row.Load(kReset, j), recurrent));
      });
    }
    Activations<P>::Tanh(all[kCandidate], all.plane_stride);
  }

  GateNorms<P, kKind> norms_;
  const int64_t units_;
  const Planes<P> planes_;
};

}  // namespace

LN_DEFINE_FAMILY(Family::kGru, Gru)

}  // namespace ln::LN_TARGET
