// What turns x W and h U into a cell's gates: one class for each placement of the norm.
//
//   Measure(jobs, count)     takes the statistics of a group of rows
//   norms[row]               gives a view, whose Input and Recurrent add up to a gate
//   view.Absorb(...)         takes the gradients of those two, a vector at a time
//   Note(row, slopes)        ends a row
//   Propagate(jobs, count)   finishes the group's dxw and dhu
#ifndef LN_CELLS_CPU_GATE_NORMS_H_
#define LN_CELLS_CPU_GATE_NORMS_H_

#include <array>

#include "cells/cpu/cell.h"
#include "cells/cpu/group_norm.h"

namespace ln::LN_TARGET {

template <class P>
LN_INLINE void AddTo(P* padded, Vec<P> v) {
  kPadded.Store(padded, kPadded.Load(padded) + v);
}

// LN(xw + offset) and LN(hu). The bias has a row for each, or one row for their sum.
template <class P, int kKind>
class ProductNorms {
  static constexpr const Kind& kTable = kKinds[kKind];
  static constexpr int kInputGamma = kTable.Param("input_gamma"), kBias = kTable.Param("bias"),
                       kRecurrentGamma = kTable.Param("recurrent_gamma");
  static constexpr bool kTwoRows = kTable.Parts(kBias) == 2 * kTable.gates;

 public:
  struct Slopes {
    Sums<P, 2> input, recurrent;
    P *dxw, *dhu, *dinput_gamma, *drecurrent_gamma, *dbias;

    LN_INLINE explicit Slopes(const RowJob<P>& job)
        : dxw(job.out.dxw),
          dhu(job.out.dhu),
          dinput_gamma(job.sums[kInputGamma]),
          drecurrent_gamma(job.sums[kRecurrentGamma]),
          dbias(job.sums[kBias]) {
      input.Reset(), recurrent.Reset();
    }
  };

  struct View {
    typename GroupNorm<P>::View input, recurrent;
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
    template <class Lanes>
    LN_INLINE void Absorb(int gate, int64_t j, Lanes lanes, Vec<P> dinput, Vec<P> drecurrent,
                          Slopes& s) const {
      const int64_t i = gate * units + j;
      dinput = lanes.Keep(dinput), drecurrent = lanes.Keep(drecurrent);
      input.Absorb(i, lanes, dinput, s.dxw, s.dinput_gamma, s.input);
      recurrent.Absorb(i, lanes, drecurrent, s.dhu, s.drecurrent_gamma, s.recurrent);
      AddTo(s.dbias + i, dinput);
      if (kTwoRows) AddTo(s.dbias + kTable.gates * units + i, drecurrent);
    }
  };

  ProductNorms(const LnCellProblem& p, const LnCellTensors& t, int rows)
      : input_(GateWidth(p), p.epsilon, t.params[kInputGamma]),
        recurrent_(GateWidth(p), p.epsilon, t.params[kRecurrentGamma]),
        units_(p.units),
        bias_(static_cast<const P*>(t.params[kBias])),
        offset_(Parameter<P>::OrZeros(t.input_offset)),
        shifted_(rows, GateWidth(p)) {}

  LN_INLINE void Measure(const RowJob<P>* jobs, int count) {
    const Parameter<P> offset = offset_;
    for (int row = 0; row < count; ++row) {
      const P *const xw = jobs[row].in.xw, *const hu = jobs[row].in.hu;
      P* const shifted = shifted_[row];
      input_.Sum(row, shifted, [=](int64_t i, auto lanes) LN_ALWAYS_INLINE {
        const Vec<P> x = lanes.Load(xw + i) + lanes.Load(offset + i);
        kPadded.Store(shifted + i, x);
        return x;
      });
      recurrent_.Sum(row, hu,
                     [=](int64_t i, auto lanes) LN_ALWAYS_INLINE { return lanes.Load(hu + i); });
    }
    input_.Measure(count);
    recurrent_.Measure(count);
  }

  LN_INLINE View operator[](int row) const { return {input_[row], recurrent_[row], bias_, units_}; }

  LN_INLINE void Note(int row, const Slopes& slopes) {
    input_.Note(row, slopes.input);
    recurrent_.Note(row, slopes.recurrent);
  }

  LN_INLINE void Propagate(const RowJob<P>* jobs, int count) const {
    input_.Propagate(count, [=](int row) { return jobs[row].out.dxw; });
    recurrent_.Propagate(count, [=](int row) { return jobs[row].out.dhu; });
  }

 private:
  GroupNorm<P> input_, recurrent_;
  const int64_t units_;
  const P* const bias_;
  const Parameter<P> offset_;
  const Scratch<P> shifted_;  // xw with its offset
};

// LN(xw + offset + hu), over all the gates or over each. It counts as the recurrent side.
template <class P, int kKind>
class SumNorms {
  static constexpr const Kind& kTable = kKinds[kKind];
  static constexpr int kGamma = kTable.Param("gate_gamma"), kBias = kTable.Param("bias"),
                       kNorms = kTable.Norms();

 public:
  struct Slopes {
    Sums<P, 2> each[kNorms];
    P *dhu, *dgamma, *dbias;

    LN_INLINE explicit Slopes(const RowJob<P>& job)
        : dhu(job.out.dhu), dgamma(job.sums[kGamma]), dbias(job.sums[kBias]) {
      LN_UNROLL
      for (int n = 0; n < kNorms; ++n) each[n].Reset();
    }
  };

  struct View {
    std::array<typename GroupNorm<P>::View, kNorms> norms;
    const P* bias;
    int64_t units;

    // Unlike zero, adding this compiles to nothing.
    template <class Lanes>
    LN_INLINE Vec<P> Input(int, int64_t, Lanes) const {
      return -Vec<P>{};
    }
    template <class Lanes>
    LN_INLINE Vec<P> Recurrent(int gate, int64_t j, Lanes lanes) const {
      const int n = kNorms == 1 ? 0 : gate;
      return norms[n]((gate - n) * units + j, lanes) + lanes.Load(bias + gate * units + j);
    }
    template <class Lanes>
    LN_INLINE void Absorb(int gate, int64_t j, Lanes lanes, Vec<P>, Vec<P> d, Slopes& s) const {
      const int n = kNorms == 1 ? 0 : gate;
      d = lanes.Keep(d);
      norms[n].Absorb((gate - n) * units + j, lanes, d, s.dhu + n * units, s.dgamma + n * units,
                      s.each[n]);
      AddTo(s.dbias + gate * units + j, d);
    }
  };

  SumNorms(const LnCellProblem& p, const LnCellTensors& t, int rows)
      : units_(p.units),
        width_(GateWidth(p)),
        bias_(static_cast<const P*>(t.params[kBias])),
        offset_(Parameter<P>::OrZeros(t.input_offset)),
        sums_(rows, width_ + kLanes<P>) {
    for (int n = 0; n < kNorms; ++n) {
      norms_.emplace_back(Start(1), p.epsilon, static_cast<const P*>(t.params[kGamma]) + Start(n));
    }
  }

  LN_INLINE void Measure(const RowJob<P>* jobs, int count) {
    for (int n = 0; n < kNorms; ++n) {
      const Parameter<P> offset = offset_.From(Start(n));
      for (int row = 0; row < count; ++row) {
        const P *xw = jobs[row].in.xw + Start(n), *hu = jobs[row].in.hu + Start(n);
        P* const sum = sums_[row] + Start(n);
        norms_[n].Sum(row, sum, [=](int64_t i, auto lanes) LN_ALWAYS_INLINE {
          const Vec<P> x = lanes.Load(xw + i) + lanes.Load(offset + i) + lanes.Load(hu + i);
          kPadded.Store(sum + i, x);
          return x;
        });
      }
      norms_[n].Measure(count);
    }
  }

  LN_INLINE View operator[](int row) const {
    View view{{}, bias_, units_};
    LN_UNROLL
    for (int n = 0; n < kNorms; ++n) view.norms[n] = norms_[n][row];
    return view;
  }

  LN_INLINE void Note(int row, const Slopes& slopes) {
    LN_UNROLL
    for (int n = 0; n < kNorms; ++n) norms_[n].Note(row, slopes.each[n]);
  }

  LN_INLINE void Propagate(const RowJob<P>* jobs, int count) const {
    for (int n = 0; n < kNorms; ++n) {
      norms_[n].Propagate(count, [&](int row) { return jobs[row].out.dhu + Start(n); });
    }
    for (int row = 0; row < count; ++row) Convert(jobs[row].out.dhu, width_, jobs[row].out.dxw);
  }

 private:
  int64_t Start(int norm) const { return norm * (width_ / kNorms); }

  const int64_t units_, width_;
  const P* const bias_;
  const Parameter<P> offset_;
  const Scratch<P> sums_;
  std::vector<GroupNorm<P>> norms_;
};

template <class P, int kKind>
using GateNorms = std::conditional_t<kKinds[kKind].placement == Placement::kProducts,
                                     ProductNorms<P, kKind>, SumNorms<P, kKind>>;

// Scratch of several planes, each with a row for each row of a group. The rows of a plane, and the
// planes, are contiguous, so that one call activates them all.
template <class P>
class Planes {
 public:
  Planes(int planes, int rows, int64_t width)
      : stride_(CeilDiv(width, kLanes<P>) * kLanes<P>), data_(1, planes * rows * stride_) {}

  struct Row {
    P* data;
    int64_t plane_stride;

    LN_INLINE P* operator[](int plane) const { return data + plane * plane_stride; }
    LN_INLINE Vec<P> Load(int plane, int64_t j) const { return kPadded.Load((*this)[plane] + j); }
    LN_INLINE void Store(int plane, int64_t j, Vec<P> v) const {
      kPadded.Store((*this)[plane] + j, v);
    }
  };

  // In a group of `count` rows.
  LN_INLINE Row At(int row, int count) const { return {data_[0] + row * stride_, count * stride_}; }

 private:
  const int64_t stride_;
  const Scratch<P> data_;
};

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_GATE_NORMS_H_
