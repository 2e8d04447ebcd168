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
      : units_(p.units),
        stride_(CeilDiv(p.units, kLanes<P>) * kLanes<P>),
        norms_(p, t),
        gates_(1, 4 * stride_),
        dgates_(2, GateWidth(p)) {}

  void Forward(const RowInputs<P>& in, P* new_h, P*) override {
    const P* const h = in.h;
    ForEachGates(in, [&](int64_t j, auto lanes, const Gates& gates, V) LN_ALWAYS_INLINE {
      lanes.Store(new_h + j, gates.Output(lanes.Load(h + j)));
    });
  }

  void Backward(const RowInputs<P>& in, const RowGradients<P>& out,
                typename RowCell<P>::Sums sums) override {
    const int64_t n = units_;
    const P* const h = in.h;
    P *const dinput = dgates_[0], *const drecurrent = dgates_[1], *const dh = out.dh;
    const View view = ForEachGates(
        in, [&](int64_t j, auto lanes, const Gates& gates, V recurrent_n) LN_ALWAYS_INLINE {
          const auto d = gates.Backward(lanes.Load(h + j), recurrent_n, lanes.Load(dh + j));
          lanes.Store(dinput + j, d.z);
          lanes.Store(dinput + n + j, d.r);
          lanes.Store(dinput + 2 * n + j, d.input_n);
          lanes.Store(drecurrent + j, d.z);
          lanes.Store(drecurrent + n + j, d.r);
          lanes.Store(drecurrent + 2 * n + j, d.recurrent_n);
          lanes.Store(dh + j, d.h);
        });
    norms_.Backward(view, dinput, drecurrent, out, sums);
  }

 private:
  // Calls body(j, lanes, gates, recurrent_n) for each vector of units.
  template <class Body>
  LN_INLINE View ForEachGates(const RowInputs<P>& in, Body body) const {
    const View view = norms_.Measure(in);
    const int64_t units = units_, stride = stride_;
    P *const z = gates_[0], *const r = z + stride, *const n = r + stride, *const u_n = n + stride;
    LN_UNROLL
    for (int g = 0; g < 2; ++g) {
      ForEachVector<P>(units, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
        kPadded.Store((g ? r : z) + j, view.Input(g, j, lanes) + view.Recurrent(g, j, lanes));
      });
    }
    Activations<P>::Sigmoid(z, 2 * stride);
    ForEachVector<P>(units, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      const V recurrent = view.Recurrent(2, j, lanes);
      kPadded.Store(u_n + j, recurrent);
      kPadded.Store(n + j,
                    Gates::Candidate(view.Input(2, j, lanes), kPadded.Load(r + j), recurrent));
    });
    Activations<P>::Tanh(n, units);
    ForEachVector<P>(units, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
      const Gates gates{kPadded.Load(z + j), kPadded.Load(r + j), kPadded.Load(n + j)};
      body(j, lanes, gates, kPadded.Load(u_n + j));
    });
    return view;
  }

  const int64_t units_, stride_;  // the second in whole vectors
  const GateNorms<P, kKind> norms_;
  const Scratch<P> gates_, dgates_;
};

}  // namespace

LN_DEFINE_FAMILY(Family::kGru, Gru)

}  // namespace ln::LN_TARGET
