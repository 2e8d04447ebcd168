// Sigmoid and tanh, within a few ulp. Huge inputs saturate, and a NaN stays a NaN.
#ifndef LN_CELLS_CPU_ACTIVATIONS_H_
#define LN_CELLS_CPU_ACTIVATIONS_H_

#include "ops/cpu/simd.h"

namespace ln::LN_TARGET {

// In place, on scratch that is padded to whole vectors. A cell gives them as much as it can at a
// time, because one vector is a long chain of operations that each wait for the last.
template <class P>
struct Activations {
  static void Sigmoid(P* values, int64_t n);
  static void Tanh(P* values, int64_t n);
};

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_ACTIVATIONS_H_
