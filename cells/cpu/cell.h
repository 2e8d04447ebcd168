// One batch row of one cell step, in the arithmetic type. The step and sequence kernels feed it.
#ifndef LN_CELLS_CPU_CELL_H_
#define LN_CELLS_CPU_CELL_H_

#include <memory>

#include "cells/cpu/activations.h"
#include "cells/cpu/cell_norm.h"
#include "cells/cpu/target.h"
#include "cells/equations.h"
#include "ops/cpu/scratch.h"

namespace ln::LN_TARGET {

// A rough cost of one row forward. Backward costs about twice that.
inline double RowCycles(const LnCellProblem& p) { return 3.0 * GateWidth(p) + 200; }

template <class P>
struct RowInputs {
  const P *xw, *hu;  // [G]
  const P *h, *c;    // [H]
  const P* zoneout;  // [H], or null
};

// dh and dc arrive as the gradients of the new state, and leave as those of the old one.
template <class P>
struct RowGradients {
  P *dxw, *dhu;  // [G], and may be xw and hu themselves
  P *dh, *dc;    // [H]
};

// Partial sums of the parameter gradients: one set for each chunk of batch rows.
template <class P>
class ParameterSums {
 public:
  struct Chunk {
    P *input_gamma, *input_bias, *recurrent_gamma, *recurrent_bias, *state_gamma, *state_beta;
  };

  ParameterSums(const LnCellProblem& problem, int64_t chunks)
      : problem_(problem),
        chunks_(chunks),
        wide_(Padded(GateWidth(problem))),
        narrow_(Padded(problem.units)),
        sums_(chunks, 4 * wide_ + 2 * narrow_) {}

  void Reset(int64_t chunk) const { Clear(sums_[chunk], sums_.stride()); }

  Chunk operator[](int64_t chunk) const {
    P *gates = sums_[chunk], *state = gates + 4 * wide_;
    return {gates, gates + wide_, gates + 2 * wide_, gates + 3 * wide_, state, state + narrow_};
  }

  void Finish(const LnCellTensors& out, const LnRuntime& context) const {
    const int64_t gates = GateWidth(problem_);
    const auto sum = [&](int64_t offset, int64_t n, void* to) {
      SumPartials(context, sums_, chunks_, offset, n, to);
    };
    sum(0, gates, out.dinput_gamma);
    sum(wide_, gates, out.dbias);
    sum(2 * wide_, gates, out.drecurrent_gamma);
    if (KindOf(problem_).bias_rows == 2) sum(3 * wide_, gates, static_cast<P*>(out.dbias) + gates);
    sum(4 * wide_, problem_.units, out.dstate_gamma);
    sum(4 * wide_ + narrow_, problem_.units, out.dstate_beta);
  }

 private:
  const LnCellProblem problem_;
  const int64_t chunks_, wide_, narrow_;
  const Scratch<P> sums_;
};

// Holds scratch, so each thread needs its own.
template <class P>
class Cell {
 public:
  Cell(const LnCellProblem& problem, const LnCellTensors& params)
      : units_(problem.units),
        bias_(static_cast<const P*>(params.bias)),
        input_norm_(GateWidth(problem), problem.epsilon, params.input_gamma),
        recurrent_norm_(GateWidth(problem), problem.epsilon, params.recurrent_gamma) {}
  virtual ~Cell() = default;

  // new_h and new_c may be h and c themselves.
  virtual void Forward(const RowInputs<P>& in, P* new_h, P* new_c) = 0;
  virtual void Backward(const RowInputs<P>& in, const RowGradients<P>& out,
                        const typename ParameterSums<P>::Chunk& sums) = 0;

 protected:
  const int64_t units_;
  const P* const bias_;
  const CellNorm<P> input_norm_, recurrent_norm_;
};

// Each kind's file defines this for its own kind, with LN_DEFINE_CELL.
template <class P, int kKind>
std::unique_ptr<Cell<P>> MakeCellOfKind(const LnCellProblem& problem, const LnCellTensors& params);

#define LN_DEFINE_CELL_FOR(kind, Class, P)                                        \
  template <>                                                                     \
  std::unique_ptr<Cell<P>> MakeCellOfKind<P, kind>(const LnCellProblem& problem,  \
                                                   const LnCellTensors& params) { \
    return std::make_unique<Class<P>>(problem, params);                           \
  }
#define LN_DEFINE_CELL(kind, Class) \
  LN_DEFINE_CELL_FOR(kind, Class, float) LN_DEFINE_CELL_FOR(kind, Class, double)

template <class P>
std::unique_ptr<Cell<P>> MakeCell(const LnCellProblem& problem, const LnCellTensors& params) {
  return WithKind(problem.kind,
                  [&](auto kind) { return MakeCellOfKind<P, kind.value>(problem, params); });
}

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_CELL_H_
