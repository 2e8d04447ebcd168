#include "cells/cpu/activations.h"
#include "cells/cpu/gate_norms.h"
#include "cells/equations.h"

namespace ln::LN_TARGET {
namespace {

template <class P, int kKind>
class Lstm {
  using V = Vec<P>;
  using Math = Activations<P>;
  using Gates = LstmGates<Math, V>;
  using Job = RowJob<P>;
  static constexpr int kGamma = kKinds[kKind].Param("state_gamma"),
                       kBeta = kKinds[kKind].Param("state_beta");

 public:
  Lstm(const LnCellProblem& p, const LnCellTensors& t)
      : units_(p.units),
        normalize_carry_(t.carry ? *static_cast<const P*>(t.carry) > P{0.5} : p.normalize_carry),
        clip_(p.cell_clip),
        state_beta_(static_cast<const P*>(t.params[kBeta])),
        norms_(p, t),
        state_norm_(p.units, p.epsilon, t.params[kGamma]),
        stride_(CeilDiv(p.units, kLanes<P>) * kLanes<P>),
        gates_(1, 4 * stride_),
        rows_(3, p.units),
        dgates_(1, GateWidth(p)) {}

  void Measure(const Job& job) { gate_view_ = norms_.Measure(job.in); }

  void Activate(const Job&) {
    const auto view = gate_view_;
    const Stored gates{gates_[0], stride_};
    const int64_t n = units_;
    LN_UNROLL
    for (int g = 0; g < 4; ++g) {
      ForEachVector<P>(n, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
        kPadded.Store(gates.Gate(g) + j, view.Input(g, j, lanes) + view.Recurrent(g, j, lanes));
      });
    }
    Math::Tanh(gates.Gate(2), n);
    Math::Sigmoid(gates.data, 3 * gates.stride);
  }

  void UpdateState(const Job& job) {
    const Stored gates{gates_[0], stride_};
    const P* const c = job.in.c;
    P* const raw = rows_[kRaw];
    const auto moments = state_norm_.Moments([&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      const V value = lanes.Keep(gates[j].Raw(lanes.Load(c + j)));
      kPadded.Store(raw + j, value);
      return value;
    });
    state_view_ = state_norm_.Measure(raw, moments);
  }

  // Normalises the cell state, and takes its tanh.
  void Squash(const Job& job) {
    const auto state = state_view_;
    const P *const beta = state_beta_, clip = clip_;
    P* const normalised = normalize_carry_ && job.new_c ? job.new_c : rows_[kSpare];
    P* const squashed = rows_[kSquashed];
    ForEachVector<P>(units_, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      V norm = state(j, lanes) + lanes.Load(beta + j);
      if (clip) norm = Clamp<P>(norm, Splat(-clip), Splat(clip));
      lanes.Store(normalised + j, norm);
      kPadded.Store(squashed + j, norm);
    });
    Math::Tanh(squashed, units_);
  }

  void Output(const Job& job) {
    const Stored gates{gates_[0], stride_};
    const P* const squashed = rows_[kSquashed];
    P* const new_h = job.new_h;
    ForEachVector<P>(units_, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      lanes.Store(new_h + j, gates[j].Output(kPadded.Load(squashed + j)));
    });
    if (!normalize_carry_) Convert(rows_[kRaw], units_, job.new_c);
  }

  void BackThroughState(const Job& job) {
    const auto state = state_view_;
    const Stored stored{gates_[0], stride_};
    const P *const squashed = rows_[kSquashed], *const dh = job.out.dh, *const dc = job.out.dc;
    P *const dstate = rows_[kSpare], *const new_h = job.new_h;
    const bool carried = normalize_carry_, clips = clip_;
    ForEachVector<P>(units_, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      const V tanh = kPadded.Load(squashed + j);
      V dnorm = stored[j].NormGradient(tanh, lanes.Load(dh + j));
      if (carried) dnorm += lanes.Load(dc + j);
      if (new_h) lanes.Store(new_h + j, stored[j].Output(tanh));
      if (clips) {
        const V norm = state(j, lanes) + lanes.Load(state_beta_ + j);
        dnorm = ClipGradient<Math>(norm, Splat(clip_), dnorm);
      }
      kPadded.Store(dstate + j, dnorm);
    });
    state_norm_.Backward(state, state_norm_.Slopes(state, dstate), dstate, dstate, job.sums[kGamma],
                         job.sums[kBeta]);
  }

  void BackThroughGates(const Job& job) {
    const int64_t n = units_;
    const Stored stored{gates_[0], stride_};
    const P *const squashed = rows_[kSquashed], *const dstate = rows_[kSpare], *const c = job.in.c;
    P *const dgates = dgates_[0], *const dh = job.out.dh, *const dc = job.out.dc;
    const bool carried = normalize_carry_;
    ForEachVector<P>(n, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      const Gates gates = stored[j];
      const V draw = lanes.Load(dstate + j) + (carried ? V{} : lanes.Load(dc + j));
      const Gates d =
          gates.Backward(lanes.Load(c + j), kPadded.Load(squashed + j), lanes.Load(dh + j), draw);
      lanes.Store(dgates + j, d.i);
      lanes.Store(dgates + n + j, d.f);
      lanes.Store(dgates + 2 * n + j, d.g);
      lanes.Store(dgates + 3 * n + j, d.o);
      lanes.Store(dh + j, V{});
      lanes.Store(dc + j, draw * gates.f);
    });
  }

  void BackThroughNorms(const Job& job) {
    norms_.Backward(gate_view_, dgates_[0], dgates_[0], job.out, job.sums);
  }

  template <auto... kLast>
  using Steps =
      Stages<&Lstm::Measure, &Lstm::Activate, &Lstm::UpdateState, &Lstm::Squash, kLast...>;
  using Forward = Steps<&Lstm::Output>;
  using Backward = Steps<&Lstm::BackThroughState, &Lstm::BackThroughGates, &Lstm::BackThroughNorms>;

 private:
  enum { kRaw, kSquashed, kSpare };  // of rows_

  // The gates in scratch, with the three sigmoids side by side.
  struct Stored {
    P* data;
    int64_t stride;

    LN_INLINE P* Gate(int gate) const { return data + (gate < 2 ? gate : 5 - gate) * stride; }
    LN_INLINE Gates operator[](int64_t j) const {
      return {kPadded.Load(Gate(0) + j), kPadded.Load(Gate(1) + j), kPadded.Load(Gate(2) + j),
              kPadded.Load(Gate(3) + j)};
    }
  };

  const int64_t units_;
  const bool normalize_carry_;
  const P clip_;
  const P* const state_beta_;
  const GateNorms<P, kKind> norms_;
  const CellNorm<P> state_norm_;
  const int64_t stride_;  // whole vectors
  const Scratch<P> gates_, rows_, dgates_;
  typename GateNorms<P, kKind>::View gate_view_;
  typename CellNorm<P>::View state_view_;
};

}  // namespace

LN_DEFINE_FAMILY(Family::kLstm, Lstm)

}  // namespace ln::LN_TARGET
