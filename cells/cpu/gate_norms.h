// What turns x W and h U into a cell's gates: one class for each placement of the norm.
//
//   Measure(in)                 gives a view, whose Input and Recurrent add up to a gate
//   Backward(view, ..., sums)   takes the gradients of those two, and writes dxw and dhu
#ifndef LN_CELLS_CPU_GATE_NORMS_H_
#define LN_CELLS_CPU_GATE_NORMS_H_

#include <array>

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
        shifted_(1, width_) {}

  LN_INLINE View Measure(const RowInputs<P>& in) const {
    const P *xw = in.xw, *offset = offset_;
    P* const shifted = shifted_[0];
    const auto shift = [=](int64_t i, auto lanes) LN_ALWAYS_INLINE {
      const Vec<P> x = lanes.Load(xw + i) + lanes.Load(offset + i);
      kPadded.Store(shifted + i, x);
      return x;
    };
    const auto recurrent = recurrent_.MomentsOf(in.hu);
    const auto input = offset ? input_.Moments(shift) : input_.MomentsOf(xw);
    return {input_.Measure(offset ? shifted : xw, input), recurrent_.Measure(in.hu, recurrent),
            bias_, units_};
  }

  LN_INLINE void Backward(const View& view, const P* dinput, const P* drecurrent,
                          const RowGradients<P>& out, typename ParameterSums<P>::Chunk sums) const {
    const auto input = input_.Slopes(view.input, dinput);
    const auto recurrent = recurrent_.Slopes(view.recurrent, drecurrent);
    input_.Backward(view.input, input, dinput, out.dxw, sums[kInputGamma], sums[kBias]);
    recurrent_.template Backward<kTwoRows>(view.recurrent, recurrent, drecurrent, out.dhu,
                                           sums[kRecurrentGamma], sums[kBias] + width_);
  }

 private:
  const int64_t units_, width_;
  const P *const bias_, *const offset_;
  const CellNorm<P> input_, recurrent_;
  const Scratch<P> shifted_;  // xw with its offset
};

// LN(xw + offset + hu), over all the gates or over each. It counts as the recurrent side.
template <class P, int kKind>
class SumNorms {
  static constexpr const Kind& kTable = kKinds[kKind];
  static constexpr int kGamma = kTable.Param("gate_gamma"), kBias = kTable.Param("bias"),
                       kGroups = kTable.Groups();

 public:
  struct View {
    std::array<typename CellNorm<P>::View, kGroups> groups;
    const P* bias;
    int64_t units;

    // Unlike zero, adding this compiles to nothing.
    template <class Lanes>
    LN_INLINE Vec<P> Input(int, int64_t, Lanes) const {
      return -Vec<P>{};
    }
    template <class Lanes>
    LN_INLINE Vec<P> Recurrent(int gate, int64_t j, Lanes lanes) const {
      const int64_t i = gate * units + j;
      return (kGroups == 1 ? groups[0](i, lanes) : groups[gate](j, lanes)) + lanes.Load(bias + i);
    }
  };

  SumNorms(const LnCellProblem& p, const LnCellTensors& t)
      : units_(p.units),
        width_(GateWidth(p)),
        bias_(static_cast<const P*>(t.params[kBias])),
        offset_(Parameter<P>::OrZeros(t.input_offset)),
        sum_(1, width_ + kLanes<P>) {
    for (int g = 0; g < kGroups; ++g) {
      norms_.emplace_back(Start(1), p.epsilon, static_cast<const P*>(t.params[kGamma]) + Start(g));
    }
  }

  LN_INLINE View Measure(const RowInputs<P>& in) const {
    Sums<P, 2> moments[kGroups];
    for (int g = 0; g < kGroups; ++g) {
      const P *xw = in.xw + Start(g), *hu = in.hu + Start(g);
      const Parameter<P> offset = offset_.From(Start(g));
      P* const sum = sum_[0] + Start(g);
      moments[g] = norms_[g].Moments([=](int64_t i, auto lanes) LN_ALWAYS_INLINE {
        const Vec<P> x = lanes.Load(xw + i) + lanes.Load(offset + i) + lanes.Load(hu + i);
        kPadded.Store(sum + i, x);
        return x;
      });
    }
    return {MeasureEach(moments, std::make_integer_sequence<int, kGroups>()), bias_, units_};
  }

  LN_INLINE void Backward(const View& view, const P*, const P* dgates, const RowGradients<P>& out,
                          typename ParameterSums<P>::Chunk sums) const {
    for (int g = 0; g < kGroups; ++g) {
      const int64_t i = Start(g);
      const auto slopes = norms_[g].Slopes(view.groups[g], dgates + i);
      norms_[g].Backward(view.groups[g], slopes, dgates + i, out.dhu + i, sums[kGamma] + i,
                         sums[kBias] + i);
    }
    Convert(out.dhu, width_, out.dxw);
  }

 private:
  int64_t Start(int group) const { return group * (width_ / kGroups); }

  template <int... kGroup>
  LN_INLINE auto MeasureEach(const Sums<P, 2>* moments,
                             std::integer_sequence<int, kGroup...>) const {
    return std::array{norms_[kGroup].Measure(sum_[0] + Start(kGroup), moments[kGroup])...};
  }

  const int64_t units_, width_;
  const P* const bias_;
  const Parameter<P> offset_;
  const Scratch<P> sum_;
  std::vector<CellNorm<P>> norms_;
};

template <class P, int kKind>
using GateNorms = std::conditional_t<kKinds[kKind].placement == Placement::kProducts,
                                     ProductNorms<P, kKind>, SumNorms<P, kKind>>;

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_GATE_NORMS_H_
