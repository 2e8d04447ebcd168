#include "cells/cpu/activations.h"
#include "cells/cpu/gate_norms.h"
#include "cells/equations.h"

namespace ln::LN_TARGET {
namespace {

template <class P, int kKind>
class Gru {
  using V = Vec<P>;
  using Gates = GruGates<Activations<P>, V>;
  using Job = RowJob<P>;

 public:
  Gru(const LnCellProblem& p, const LnCellTensors& t)
      : units_(p.units),
        stride_(CeilDiv(p.units, kLanes<P>) * kLanes<P>),
        norms_(p, t),
        gates_(1, 4 * stride_),
        dgates_(2, GateWidth(p)) {}

  void Measure(const Job& job) { view_ = norms_.Measure(job.in); }

  void OpenGates(const Job&) {
    const auto view = view_;
    const int64_t units = units_, stride = stride_;
    P* const gates = gates_[0];
    LN_UNROLL
    for (int g = 0; g < 2; ++g) {
      ForEachVector<P>(units, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
        kPadded.Store(gates + g * stride + j,
                      view.Input(g, j, lanes) + view.Recurrent(g, j, lanes));
      });
    }
    Activations<P>::Sigmoid(gates, 2 * stride);
  }

  void Propose(const Job&) {
    const auto view = view_;
    P *const r = gates_[0] + stride_, *const n = r + stride_, *const u_n = n + stride_;
    ForEachVector<P>(units_, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      const V recurrent = view.Recurrent(2, j, lanes);
      kPadded.Store(u_n + j, recurrent);
      kPadded.Store(n + j,
                    Gates::Candidate(view.Input(2, j, lanes), kPadded.Load(r + j), recurrent));
    });
    Activations<P>::Tanh(n, units_);
  }

  void Output(const Job& job) {
    const P* const h = job.in.h;
    P* const new_h = job.new_h;
    ForEachGates([&](int64_t j, auto lanes, const Gates& gates, V)
                     LN_ALWAYS_INLINE { lanes.Store(new_h + j, gates.Output(lanes.Load(h + j))); });
  }

  void BackThroughGates(const Job& job) {
    const int64_t n = units_;
    const P* const h = job.in.h;
    P *const dinput = dgates_[0], *const drecurrent = dgates_[1], *const dh = job.out.dh;
    ForEachGates([&](int64_t j, auto lanes, const Gates& gates, V recurrent_n) LN_ALWAYS_INLINE {
      const auto d = gates.Backward(lanes.Load(h + j), recurrent_n, lanes.Load(dh + j));
      lanes.Store(dinput + j, d.z);
      lanes.Store(dinput + n + j, d.r);
      lanes.Store(dinput + 2 * n + j, d.input_n);
      lanes.Store(drecurrent + j, d.z);
      lanes.Store(drecurrent + n + j, d.r);
      lanes.Store(drecurrent + 2 * n + j, d.recurrent_n);
      lanes.Store(dh + j, d.h);
    });
  }

  void BackThroughNorms(const Job& job) {
    norms_.Backward(view_, dgates_[0], dgates_[1], job.out, job.sums);
  }

  template <auto... kLast>
  using Steps = Stages<&Gru::Measure, &Gru::OpenGates, &Gru::Propose, kLast...>;
  using Forward = Steps<&Gru::Output>;
  using Backward = Steps<&Gru::BackThroughGates, &Gru::BackThroughNorms>;

 private:
  // Calls body(j, lanes, gates, recurrent_n) for each vector of units.
  template <class Body>
  LN_INLINE void ForEachGates(Body body) const {
    const P *const z = gates_[0], *const r = z + stride_, *const n = r + stride_;
    const P* const u_n = n + stride_;
    ForEachVector<P>(units_, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      const Gates gates{kPadded.Load(z + j), kPadded.Load(r + j), kPadded.Load(n + j)};
      body(j, lanes, gates, kPadded.Load(u_n + j));
    });
  }

  const int64_t units_, stride_;  // the second in whole vectors
  const GateNorms<P, kKind> norms_;
  const Scratch<P> gates_, dgates_;
  typename GateNorms<P, kKind>::View view_;
};

}  // namespace

LN_DEFINE_FAMILY(Family::kGru, Gru)

}  // namespace ln::LN_TARGET
