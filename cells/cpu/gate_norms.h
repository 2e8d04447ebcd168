// What turns x W and h U into a cell's gates: one class for each placement of the norm.
//
//   Measure(in)                 gives a view, whose Input and Recurrent add up to a gate
//   Backward(view, ..., sums)   takes the gradients of those two, and writes dxw and dhu
#ifndef LN_CELLS_CPU_GATE_NORMS_H_
#define LN_CELLS_CPU_GATE_NORMS_H_

#include "cells/cpu/cell.h"
#include "cells/cpu/cell_norm.h"

namespace ln::LN_TARGET {

// LN(xw + offset) and LN(hu). The bias has a row for each, or one row for their sum.
template <class P, int kKind>
class ProductNorms {
  static constexpr const Kind& kTable = kKinds[kKind];
  static constexpr int kInputGamma = kTable.Param("input_gamma"), kBias = kTable.Param("bias"),
                       kRecurrentGamma = kTable.Param("recurrent_gamma");
  static constexpr bool kTwoRows = kTable.Parts(kBias) == 2 * kTable.gates;

 public:
  struct View {
    typename CellNorm<P>::View input, recurrent;
    const P* bias;
    int64_t units;

    template <class Lanes>
    LN_INLINE Vec<P> Input(int gate, int64_t j, Lanes lanes) const {
      const int64_t i = gate * units + j;
      return kTwoRows ? input(i, lanes) + lanes.Load(bias + i) : input(i, lanes);
    }
    template <class Lanes>
    LN_INLINE Vec<P> Recurrent(int gate, int64_t j, Lanes lanes) const {
      const int64_t i = gate * units + j;
      return recurrent(i, lanes) + lanes.Load(bias + kTwoRows * kTable.gates * units + i);
    }
  };

  ProductNorms(const LnCellProblem& p, const LnCellTensors& t)
      : units_(p.units),
        width_(GateWidth(p)),
        bias_(static_cast<const P*>(t.params[kBias])),
        offset_(static_cast<const P*>(t.input_offset)),
        input_(width_, p.epsilon, t.params[kInputGamma]),
        recurrent_(width_, p.epsilon, t.params[kRecurrentGamma]),
        scratch_(2, width_) {
    Clear(scratch_[1], scratch_.stride());
  }

  LN_INLINE View Measure(const RowInputs<P>& in) const {
    if (offset_) Add(in.xw, offset_, width_, scratch_[0]);
    return {input_.Measure(offset_ ? scratch_[0] : in.xw), recurrent_.Measure(in.hu), bias_,
            units_};
  }

  LN_INLINE void Backward(const View& view, const P* dinput, const P* drecurrent,
                          const RowGradients<P>& out, typename RowCell<P>::Sums sums) const {
    input_.Backward(view.input, dinput, out.dxw, sums[kInputGamma], sums[kBias]);
    recurrent_.Backward(view.recurrent, drecurrent, out.dhu, sums[kRecurrentGamma],
                        kTwoRows ? sums[kBias] + width_ : scratch_[1]);
  }

 private:
  const int64_t units_, width_;
  const P *const bias_, *const offset_;
  const CellNorm<P> input_, recurrent_;
  const Scratch<P> scratch_;  // xw with its offset, and sums that nobody reads
};

template <class P, int kKind>
using GateNorms = ProductNorms<P, kKind>;

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_GATE_NORMS_H_
