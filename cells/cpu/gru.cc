#include "cells/cpu/cell.h"

namespace ln::LN_TARGET {
namespace {

template <class P>
class Gru final : public Cell<P> {
  using V = Vec<P>;
  using Math = Activations<P>;
  using Gates = GruGates<Math, V>;
  using View = typename CellNorm<P>::View;

 public:
  Gru(const LnCellProblem& problem, const LnCellTensors& params)
      : Cell<P>(problem, params), dgates_(2, 3 * problem.units) {}

  void Forward(const RowInputs<P>& in, P* new_h, P*) override {
    ForEachGates(in, [&](int64_t j, auto lanes, const Gates& gates, V) LN_ALWAYS_INLINE {
      const V h = lanes.Load(in.h + j), output = gates.Output(h);
      lanes.Store(new_h + j,
                  in.zoneout ? Zoneout<Math>(lanes.Load(in.zoneout + j), h, output) : output);
    });
  }

  void Backward(const RowInputs<P>& in, const RowGradients<P>& out,
                const typename ParameterSums<P>::Chunk& sums) override {
    const int64_t n = this->units_;
    P *dinput = dgates_[0], *drecurrent = dgates_[1];
    const auto [input, recurrent] = ForEachGates(
        in, [&](int64_t j, auto lanes, const Gates& gates, V recurrent_n) LN_ALWAYS_INLINE {
          const V dh = lanes.Load(out.dh + j);
          const V kept = in.zoneout ? lanes.Load(in.zoneout + j) : V{};
          const auto d = gates.Backward(lanes.Load(in.h + j), recurrent_n, dh * (1 - kept));
          lanes.Store(dinput + j, d.z);
          lanes.Store(dinput + n + j, d.r);
          lanes.Store(dinput + 2 * n + j, d.input_n);
          lanes.Store(drecurrent + j, d.z);
          lanes.Store(drecurrent + n + j, d.r);
          lanes.Store(drecurrent + 2 * n + j, d.recurrent_n);
          lanes.Store(out.dh + j, d.h + dh * kept);
        });
    this->input_norm_.Backward(input, dinput, out.dxw, sums.input_gamma, sums.input_bias);
    this->recurrent_norm_.Backward(recurrent, drecurrent, out.dhu, sums.recurrent_gamma,
                                   sums.recurrent_bias);
  }

 private:
  // Calls body(j, lanes, gates, recurrent_n) for each vector of units. Returns the two norms.
  template <class Body>
  LN_INLINE std::pair<View, View> ForEachGates(const RowInputs<P>& in, Body body) const {
    const int64_t n = this->units_;
    const View input = this->input_norm_.Measure(in.xw);
    const View recurrent = this->recurrent_norm_.Measure(in.hu);
    const P* bias = this->bias_;
    ForEachVector<P>(n, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      const auto a = [&](int64_t i)
                         LN_ALWAYS_INLINE { return input(i, lanes) + lanes.Load(bias + i); };
      const auto u = [&](int64_t i) LN_ALWAYS_INLINE {
        return recurrent(i, lanes) + lanes.Load(bias + 3 * n + i);
      };
      const V recurrent_n = u(2 * n + j);
      body(j, lanes, Gates::Activate(a(j) + u(j), a(n + j) + u(n + j), a(2 * n + j), recurrent_n),
           recurrent_n);
    });
    return {input, recurrent};
  }

  const Scratch<P> dgates_;
};

}  // namespace

LN_DEFINE_CELL(LN_GRU, Gru)

}  // namespace ln::LN_TARGET
