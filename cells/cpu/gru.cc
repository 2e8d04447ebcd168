#include "cells/cpu/activations.h"
#include "cells/cpu/gate_norms.h"
#include "cells/equations.h"

namespace ln::LN_TARGET {
namespace {

template <class P, int kKind>
class Gru final : public RowCell<P> {
  using V = Vec<P>;
  using Gates = GruGates<Activations<P>, V>;
  using View = typename GateNorms<P, kKind>::View;

 public:
  Gru(const LnCellProblem& p, const LnCellTensors& t)
      : units_(p.units), norms_(p, t), dgates_(2, GateWidth(p)) {}

  void Forward(const RowInputs<P>& in, P* new_h, P*) override {
    ForEachGates(in, [&](int64_t j, auto lanes, const Gates& gates, V) LN_ALWAYS_INLINE {
      lanes.Store(new_h + j, gates.Output(lanes.Load(in.h + j)));
    });
  }

  void Backward(const RowInputs<P>& in, const RowGradients<P>& out,
                typename RowCell<P>::Sums sums) override {
    const int64_t n = units_;
    P *dinput = dgates_[0], *drecurrent = dgates_[1];
    const View view = ForEachGates(
        in, [&](int64_t j, auto lanes, const Gates& gates, V recurrent_n) LN_ALWAYS_INLINE {
          const auto d = gates.Backward(lanes.Load(in.h + j), recurrent_n, lanes.Load(out.dh + j));
          lanes.Store(dinput + j, d.z);
          lanes.Store(dinput + n + j, d.r);
          lanes.Store(dinput + 2 * n + j, d.input_n);
          lanes.Store(drecurrent + j, d.z);
          lanes.Store(drecurrent + n + j, d.r);
          lanes.Store(drecurrent + 2 * n + j, d.recurrent_n);
          lanes.Store(out.dh + j, d.h);
        });
    norms_.Backward(view, dinput, drecurrent, out, sums);
  }

 private:
  // Calls body(j, lanes, gates, recurrent_n) for each vector of units.
  template <class Body>
  LN_INLINE View ForEachGates(const RowInputs<P>& in, Body body) const {
    const View view = norms_.Measure(in);
    ForEachVector<P>(units_, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      const auto a = [&](int gate) LN_ALWAYS_INLINE { return view.Input(gate, j, lanes); };
      const auto u = [&](int gate) LN_ALWAYS_INLINE { return view.Recurrent(gate, j, lanes); };
      const V recurrent_n = u(2);
      body(j, lanes, Gates::Activate(a(0) + u(0), a(1) + u(1), a(2), recurrent_n), recurrent_n);
    });
    return view;
  }

  const int64_t units_;
  const GateNorms<P, kKind> norms_;
  const Scratch<P> dgates_;
};

}  // namespace

LN_DEFINE_FAMILY(Family::kGru, Gru)

}  // namespace ln::LN_TARGET
