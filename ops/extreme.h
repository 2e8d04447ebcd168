// Which rows the ordinary arithmetic can normalise, on the CPU and on a GPU.
#ifndef LN_OPS_EXTREME_H_
#define LN_OPS_EXTREME_H_

namespace ln {

// A row is "extreme" unless its 1 / sqrt(variance + epsilon), found in the ordinary way, is within
// this factor of 1. A sum that overflowed makes that 0 or NaN. Within the bound, squares that
// underflowed are lost in rounding, and a deviation's product with a gradient has room both ways.
template <class P>
constexpr P kOrdinaryRstd = static_cast<P>(sizeof(P) == 4 ? 0x1p50 : 0x1p400);

}  // namespace ln

#endif  // LN_OPS_EXTREME_H_
