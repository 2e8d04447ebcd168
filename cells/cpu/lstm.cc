#include "cells/cpu/activations.h"
#include "cells/cpu/gate_norms.h"
#include "cells/equations.h"

namespace ln::LN_TARGET {
namespace {

template <class P, int kKind>
class Lstm final : public RowCell<P> {
  using V = Vec<P>;
  using Math = Activations<P>;
  using Gates = LstmGates<Math, V>;
  using Job = RowJob<P>;
  using Row = typename Planes<P>::Row;
  static constexpr int kGamma = kKinds[kKind].Param("state_gamma"),
                       kBeta = kKinds[kKind].Param("state_beta");
  // The planes of scratch, with the three sigmoids side by side.
  enum { kInput, kForget, kOutput, kCandidate, kRaw, kSquashed, kDraw, kPlanes };

 public:
  Lstm(const LnCellProblem& p, const LnCellTensors& t, int rows)
      : norms_(p, t, rows),
        state_norm_(p.units, p.epsilon, t.params[kGamma]),
        units_(p.units),
        normalize_carry_(t.carry ? *static_cast<const P*>(t.carry) > P{0.5} : p.normalize_carry),
        clip_(p.cell_clip),
        state_beta_(static_cast<const P*>(t.params[kBeta])),
        planes_(kPlanes, rows, p.units) {}

  void Forward(const Job* jobs, int count) override {
    Squash(jobs, count);
    for (int r = 0; r < count; ++r) {
      const Row row = planes_.At(r, count);
      P *const new_h = jobs[r].new_h, *const new_c = normalize_carry_ ? nullptr : jobs[r].new_c;
      ForEachVector<P>(units_, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
        lanes.Store(new_h + j, Kept(row, j).Output(row.Load(kSquashed, j)));
        if (new_c) lanes.Store(new_c + j, row.Load(kRaw, j));
      });
    }
  }

  void Backward(const Job* jobs, int count) override {
    Squash(jobs, count);
    for (int r = 0; r < count; ++r) BackToStateNorm(jobs[r], r, planes_.At(r, count));
    state_norm_.Propagate(count, [&](int r) { return planes_.At(r, count)[kDraw]; });
    for (int r = 0; r < count; ++r) BackToGateNorms(jobs[r], r, planes_.At(r, count));
    norms_.Propagate(jobs, count);
  }

 private:
  static LN_INLINE Gates Kept(const Row& row, int64_t j) {
    return {row.Load(kInput, j), row.Load(kForget, j), row.Load(kCandidate, j),
            row.Load(kOutput, j)};
  }

  // Everything up to the tanh of the normalised cell state.
  void Squash(const Job* jobs, int count) {
    const int64_t units = units_;
    const Row all = planes_.At(0, count);
    norms_.Measure(jobs, count);
    for (int r = 0; r < count; ++r) {
      const auto view = norms_[r];
      const Row row = planes_.At(r, count);
      ForEachVector<P>(units, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
        constexpr int kPlaneOf[] = {kInput, kForget, kCandidate, kOutput};
        LN_UNROLL
        for (int g = 0; g < 4; ++g) {
          row.Store(kPlaneOf[g], j, view.Input(g, j, lanes) + view.Recurrent(g, j, lanes));
        }
      });
    }
    Math::Sigmoid(all[kInput], 3 * all.plane_stride);
    Math::Tanh(all[kCandidate], all.plane_stride);
    for (int r = 0; r < count; ++r) {
      const Row row = planes_.At(r, count);
      const P* const c = jobs[r].in.c;
      state_norm_.Sum(r, row[kRaw], [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
        const V raw = lanes.Keep(Kept(row, j).Raw(lanes.Load(c + j)));
        row.Store(kRaw, j, raw);
        return raw;
      });
    }
    state_norm_.Measure(count);
    const P *const beta = state_beta_, clip = clip_;
    for (int r = 0; r < count; ++r) {
      const auto state = state_norm_[r];
      const Row row = planes_.At(r, count);
      P* const new_c = normalize_carry_ ? jobs[r].new_c : nullptr;
      ForEachVector<P>(units, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
        V norm = state(j, lanes) + lanes.Load(beta + j);
        if (clip) norm = Clamp<P>(norm, Splat(-clip), Splat(clip));
        if (new_c) lanes.Store(new_c + j, norm);
        row.Store(kSquashed, j, norm);
      });
    }
    Math::Tanh(all[kSquashed], all.plane_stride);
  }

  LN_INLINE void BackToStateNorm(const Job& job, int r, const Row row) {
    const auto state = state_norm_[r];
    const P *const dh = job.out.dh, *const dc = job.out.dc, clip = clip_;
    P *const new_h = job.new_h, *const dgamma = job.sums[kGamma], *const dbeta = job.sums[kBeta];
    const bool carried = normalize_carry_;
    Sums<P, 2> slopes;
    slopes.Reset();
    ForEachVector<P>(units_, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      const V squashed = row.Load(kSquashed, j);
      V dnorm = Kept(row, j).NormGradient(squashed, lanes.Load(dh + j));
      if (carried) dnorm += lanes.Load(dc + j);
      if (new_h) lanes.Store(new_h + j, Kept(row, j).Output(squashed));
      if (clip) {
        const V norm = state(j, lanes) + lanes.Load(state_beta_ + j);
        dnorm = ClipGradient<Math>(norm, Splat(clip), dnorm);
      }
      dnorm = lanes.Keep(dnorm);
      state.Absorb(j, lanes, dnorm, row[kDraw], dgamma, slopes);
      AddTo(dbeta + j, dnorm);
    });
    state_norm_.Note(r, slopes);
  }

  LN_INLINE void BackToGateNorms(const Job& job, int r, const Row row) {
    const auto view = norms_[r];
    typename GateNorms<P, kKind>::Slopes slopes(job);
    const P* const c = job.in.c;
    P *const dh = job.out.dh, *const dc = job.out.dc;
    const bool carried = normalize_carry_;
    ForEachVector<P>(units_, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      const Gates gates = Kept(row, j);
      const V draw = lanes.Load(row[kDraw] + j) + (carried ? V{} : lanes.Load(dc + j));
      const Gates d =
          gates.Backward(lanes.Load(c + j), row.Load(kSquashed, j), lanes.Load(dh + j), draw);
      const V each[] = {d.i, d.f, d.g, d.q};
      LN_UNROLL
      for (int g = 0; g < 4; ++g) view.Absorb(g, j, lanes, each[g], each[g], slopes);
      lanes.Store(dh + j, V{});
      lanes.Store(dc + j, draw * gates.f);
    });
    norms_.Note(r, slopes);
  }

  GateNorms<P, kKind> norms_;
  GroupNorm<P> state_norm_;
  const int64_t units_;
  const bool normalize_carry_;
  const P clip_;
  const P* const state_beta_;
  const Planes<P> planes_;
};

}  // namespace

LN_DEFINE_FAMILY(Family::kLstm, Lstm)

}  // namespace ln::LN_TARGET
