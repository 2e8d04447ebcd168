// A few batch rows of one cell step, in the arithmetic type. The step and sequence kernels feed it.
#ifndef LN_CELLS_CPU_CELL_H_
#define LN_CELLS_CPU_CELL_H_

#include <memory>

#include "cells/cpu/target.h"
#include "ops/cpu/scratch.h"

namespace ln::LN_TARGET {

// A rough cost of one row forward. Backward costs about twice that.
inline double RowCycles(const LnCellProblem& p) { return 3.0 * GateWidth(p) + 200; }

template <class P>
struct RowInputs {
  const P *xw, *hu;  // [G], as the products left them
  const P *h, *c;    // [H]
};

// dh and dc arrive as the gradients of the new state, and leave as those of the old one.
template <class P>
struct RowGradients {
  P *dxw, *dhu;  // [G]
  P *dh, *dc;    // [H]
};

// Partial sums of the parameter gradients: one set for each bundle of batch rows.
template <class P>
class ParameterSums {
 public:
  struct Set {
    P* start;
    const int64_t* offsets;
    P* operator[](int param) const { return start + offsets[param]; }
  };

  ParameterSums(const LnCellProblem& p, int64_t bundles)
      : problem_(p), bundles_(bundles), sums_(bundles, LayOut()) {}

  void Reset(int64_t bundle) const { Clear(sums_[bundle], sums_.stride()); }

  Set operator[](int64_t bundle) const { return {sums_[bundle], offsets_}; }

  void Finish(const LnCellTensors& out, const LnRuntime& context) const {
    for (int i = 0; i < KindOf(problem_).params; ++i) {
      SumPartials(context, sums_, bundles_, offsets_[i], Size(i), out.dparams[i]);
    }
  }

 private:
  int64_t Size(int param) const { return KindOf(problem_).Parts(param) * problem_.units; }

  // A norm adds to whole vectors from any gate's start, so each parameter has a spare one.
  int64_t LayOut() {
    int64_t end = 0;
    for (int i = 0; i < KindOf(problem_).params; ++i) {
      offsets_[i] = end;
      end += Padded(Size(i) + kLanes<P>);
    }
    return end;
  }

  const LnCellProblem problem_;
  const int64_t bundles_;
  int64_t offsets_[kMostParams];
  const Scratch<P> sums_;
};

template <class P>
struct RowJob {
  RowInputs<P> in;
  // They may be h and c themselves. Going back, an LSTM writes new_h again if it is set.
  P *new_h, *new_c;
  RowGradients<P> out = {};
  typename ParameterSums<P>::Set sums = {};
};

// A cell takes rows in groups, so that their sums, roots and activations overlap. A group's scratch
// should stay in the L1 cache.
template <class P>
int GroupRows(const LnCellProblem& p) {
  return std::clamp<int64_t>(std::min(512 / p.units, p.batch), 1, kLanes<P>);
}

// Holds scratch, so each thread needs its own.
template <class P>
class RowCell {
 public:
  virtual ~RowCell() = default;
  virtual void Forward(const RowJob<P>* jobs, int count) = 0;
  virtual void Backward(const RowJob<P>* jobs, int count) = 0;
};

// Each family's file defines this for its own kinds, with LN_DEFINE_FAMILY.
template <class P, Family kFamily>
std::unique_ptr<RowCell<P>> MakeInFamily(const LnCellProblem& p, const LnCellTensors& t, int rows);

#define LN_DEFINE_FAMILY_FOR(kFamily, Class, P)                                            \
  template <>                                                                              \
  std::unique_ptr<RowCell<P>> MakeInFamily<P, kFamily>(const LnCellProblem& p,             \
                                                       const LnCellTensors& t, int rows) { \
    return WithKind(p.kind, [&](auto kind) -> std::unique_ptr<RowCell<P>> {                \
      constexpr int kKind = decltype(kind)::value;                                         \
      if constexpr (kKinds[kKind].family == kFamily)                                       \
        return std::make_unique<Class<P, kKind>>(p, t, rows);                              \
      return nullptr;                                                                      \
    });                                                                                    \
  }
#define LN_DEFINE_FAMILY(kFamily, Class) \
  LN_DEFINE_FAMILY_FOR(kFamily, Class, float) LN_DEFINE_FAMILY_FOR(kFamily, Class, double)

// For up to `rows` jobs at a time.
template <class P>
std::unique_ptr<RowCell<P>> MakeCell(const LnCellProblem& p, const LnCellTensors& t, int rows) {
  return WithKind(p.kind, [&](auto kind) {
    return MakeInFamily<P, kKinds[decltype(kind)::value].family>(p, t, rows);
  });
}

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_CELL_H_
