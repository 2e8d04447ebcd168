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
  static constexpr int kGamma = kKinds[kKind].Param("state_gamma"),
                       kBeta = kKinds[kKind].Param("state_beta");

 public:
  Lstm(const LnCellProblem& p, const LnCellTensors& t)
      : units_(p.units),
        normalize_carry_(p.normalize_carry),
        clip_(p.cell_clip),
        state_beta_(static_cast<const P*>(t.params[kBeta])),
        norms_(p, t),
        state_norm_(p.units, p.epsilon, t.params[kGamma]),
        gates_(CeilDiv(p.units, kLanes<P>), 4 * kLanes<P>),
        rows_(3, p.units),
        dgates_(1, GateWidth(p)) {}

  void Forward(const RowInputs<P>& in, P* new_h, P* new_c) override {
    const auto state = UpdateState(in).state;
    ForEachVector<P>(units_, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      const V norm = Clipped(state(j, lanes) + lanes.Load(state_beta_ + j));
      lanes.Store(new_h + j, GatesAt(j).Output(Math::Tanh(norm)));
      lanes.Store(new_c + j, normalize_carry_ ? norm : lanes.Load(state.x + j));
    });
  }

  void Backward(const RowInputs<P>& in, const RowGradients<P>& out,
                typename RowCell<P>::Sums sums) override {
    const int64_t n = units_;
    const Views views = UpdateState(in);
    P *squashed = rows_[1], *dstate = rows_[2], *dgates = dgates_[0];
    ForEachVector<P>(n, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      const V norm = views.state(j, lanes) + lanes.Load(state_beta_ + j);
      const V tanh = Math::Tanh(Clipped(norm));
      V dnorm = GatesAt(j).NormGradient(tanh, lanes.Load(out.dh + j));
      if (normalize_carry_) dnorm += lanes.Load(out.dc + j);
      if (out.new_h) lanes.Store(out.new_h + j, GatesAt(j).Output(tanh));
      kPadded.Store(squashed + j, tanh);
      kPadded.Store(dstate + j, clip_ ? ClipGradient<Math>(norm, Splat(clip_), dnorm) : dnorm);
    });
    state_norm_.Backward(views.state, dstate, dstate, sums[kGamma], sums[kBeta]);
    ForEachVector<P>(n, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      const Gates gates = GatesAt(j);
      const V draw = lanes.Load(dstate + j) + (normalize_carry_ ? V{} : lanes.Load(out.dc + j));
      const Gates d = gates.Backward(lanes.Load(in.c + j), kPadded.Load(squashed + j),
                                     lanes.Load(out.dh + j), draw);
      lanes.Store(dgates + j, d.i);
      lanes.Store(dgates + n + j, d.f);
      lanes.Store(dgates + 2 * n + j, d.g);
      lanes.Store(dgates + 3 * n + j, d.o);
      lanes.Store(out.dh + j, V{});
      lanes.Store(out.dc + j, draw * gates.f);
    });
    norms_.Backward(views.gates, dgates, dgates, out, sums);
  }

 private:
  struct Views {
    typename GateNorms<P, kKind>::View gates;
    typename CellNorm<P>::View state;
  };

  LN_INLINE V Clipped(V norm) const { return clip_ ? Clip<Math>(norm, Splat(clip_)) : norm; }

  LN_INLINE Gates& GatesAt(uint64_t j) const {
    return *reinterpret_cast<Gates*>(gates_[j / kLanes<P>]);
  }

  // Leaves the gates and the raw cell state in scratch.
  Views UpdateState(const RowInputs<P>& in) const {
    const auto view = norms_.Measure(in);
    const P* c = in.c;
    P* raw = rows_[0];
    ForEachVector<P>(units_, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      const auto gate = [&](int g) LN_ALWAYS_INLINE {
        return view.Input(g, j, lanes) + view.Recurrent(g, j, lanes);
      };
      const Gates gates = Gates::Activate(gate(0), gate(1), gate(2), gate(3));
      GatesAt(j) = gates;
      kPadded.Store(raw + j, gates.Raw(lanes.Load(c + j)));
    });
    return {view, state_norm_.Measure(raw)};
  }

  const int64_t units_;
  const bool normalize_carry_;
  const P clip_;
  const P* const state_beta_;
  const GateNorms<P, kKind> norms_;
  const CellNorm<P> state_norm_;
  const Scratch<P> gates_, rows_, dgates_;
};

}  // namespace

LN_DEFINE_FAMILY(Family::kLstm, Lstm)

}  // namespace ln::LN_TARGET
