// The kinds of cell, one row each. ln_layers/_kinds.py is the same table in Python.
#ifndef LN_CELLS_KINDS_H_
#define LN_CELLS_KINDS_H_

#include <iterator>
#include <type_traits>

#include "cells/ln_cells.h"

namespace ln {

struct Kind {
  const char* name;
  int gates;
  int states;       // h, then c
  int bias_rows;    // one for the sum of the two sides, or one for each side
  bool state_norm;  // whether it has state_gamma and state_beta
};

// In the order of the LN_LSTM, ... values.
inline constexpr Kind kKinds[] = {
    {"lstm", 4, 2, 1, true},
    {"gru", 3, 1, 2, false},
};
inline constexpr int kKindCount = std::size(kKinds);

inline const Kind& KindOf(const LnCellProblem& p) { return kKinds[p.kind]; }
inline int64_t GateWidth(const LnCellProblem& p) { return KindOf(p).gates * p.units; }

// Calls body(std::integral_constant<int, kind>), for a valid kind. Every row of the table is
// instantiated, so a backend that lacks one does not build.
template <int kKind = 0, class Body>
auto WithKind(int32_t kind, Body body) {
  if constexpr (kKind + 1 < kKindCount) {
    if (kind != kKind) return WithKind<kKind + 1>(kind, body);
  }
  return body(std::integral_constant<int, kKind>{});
}

}  // namespace ln

#endif  // LN_CELLS_KINDS_H_
