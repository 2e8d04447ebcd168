#include "cells/cpu/cell.h"

namespace ln::LN_TARGET {
namespace {

template <class P>
class Lstm final : public Cell<P> {
  using V = Vec<P>;
  using Math = Activations<P>;
  using Gates = LstmGates<Math, V>;
  using View = typename CellNorm<P>::View;

 public:
  Lstm(const LnCellProblem& problem, const LnCellTensors& params)
      : Cell<P>(problem, params),
        normalize_carry_(problem.normalize_carry),
        state_beta_(static_cast<const P*>(params.state_beta)),
        state_norm_(problem.units, problem.epsilon, params.state_gamma),
        gates_(CeilDiv(problem.units, kLanes<P>), 4 * kLanes<P>),
        rows_(3, problem.units),
        dgates_(1, 4 * problem.units) {}

  void Forward(const RowInputs<P>& in, P* new_h, P* new_c) override {
    const View state = UpdateState(in).state;
    ForEachVector<P>(this->units_, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      const V norm = state(j, lanes) + lanes.Load(state_beta_ + j);
      V h = GatesAt(j).Output(Math::Tanh(norm));
      if (in.zoneout) h = Zoneout<Math>(lanes.Load(in.zoneout + j), lanes.Load(in.h + j), h);
      lanes.Store(new_h + j, h);
      lanes.Store(new_c + j, normalize_carry_ ? norm : lanes.Load(state.x + j));
    });
  }

  void Backward(const RowInputs<P>& in, const RowGradients<P>& out,
                const typename ParameterSums<P>::Chunk& sums) override {
    const int64_t n = this->units_;
    const Views views = UpdateState(in);
    P *squashed = rows_[1], *dstate = rows_[2], *dgates = dgates_[0];
    const auto weight = [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      return in.zoneout ? lanes.Load(in.zoneout + j) : V{};
    };
    ForEachVector<P>(n, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      const V tanh = Math::Tanh(views.state(j, lanes) + lanes.Load(state_beta_ + j));
      const V dnorm =
          GatesAt(j).NormGradient(tanh, lanes.Load(out.dh + j) * (1 - weight(j, lanes)));
      kPadded.Store(squashed + j, tanh);
      kPadded.Store(dstate + j, normalize_carry_ ? dnorm + lanes.Load(out.dc + j) : dnorm);
    });
    state_norm_.Backward(views.state, dstate, dstate, sums.state_gamma, sums.state_beta);
    ForEachVector<P>(n, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      const Gates gates = GatesAt(j);
      const V dh = lanes.Load(out.dh + j), kept = weight(j, lanes);
      const V draw = lanes.Load(dstate + j) + (normalize_carry_ ? V{} : lanes.Load(out.dc + j));
      const Gates d =
          gates.Backward(lanes.Load(in.c + j), kPadded.Load(squashed + j), dh * (1 - kept), draw);
      lanes.Store(dgates + j, d.i);
      lanes.Store(dgates + n + j, d.f);
      lanes.Store(dgates + 2 * n + j, d.g);
      lanes.Store(dgates + 3 * n + j, d.o);
      lanes.Store(out.dh + j, in.zoneout ? dh * kept : V{});
      lanes.Store(out.dc + j, draw * gates.f);
    });
    this->input_norm_.Backward(views.input, dgates, out.dxw, sums.input_gamma, sums.input_bias);
    this->recurrent_norm_.Backward(views.recurrent, dgates, out.dhu, sums.recurrent_gamma,
                                   sums.recurrent_bias);
  }

 private:
  struct Views {
    View input, recurrent, state;
  };

  LN_INLINE Gates& GatesAt(uint64_t j) const {
    return *reinterpret_cast<Gates*>(gates_[j / kLanes<P>]);
  }

  // Leaves the gates and the raw cell state in scratch.
  Views UpdateState(const RowInputs<P>& in) const {
    const int64_t n = this->units_;
    const View input = this->input_norm_.Measure(in.xw);
    const View recurrent = this->recurrent_norm_.Measure(in.hu);
    const P *bias = this->bias_, *c = in.c;
    P* raw = rows_[0];
    ForEachVector<P>(n, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      const auto gate = [&](int64_t i) LN_ALWAYS_INLINE {
        return input(i, lanes) + (recurrent(i, lanes) + lanes.Load(bias + i));
      };
      const Gates gates = Gates::Activate(gate(j), gate(n + j), gate(2 * n + j), gate(3 * n + j));
      GatesAt(j) = gates;
      kPadded.Store(raw + j, gates.Raw(lanes.Load(c + j)));
    });
    return {input, recurrent, state_norm_.Measure(raw)};
  }

  const bool normalize_carry_;
  const P* const state_beta_;
  const CellNorm<P> state_norm_;
  const Scratch<P> gates_, rows_, dgates_;
};

}  // namespace

LN_DEFINE_CELL(LN_LSTM, Lstm)

}  // namespace ln::LN_TARGET
