#include "ops/cpu/target.h"

#include "ops/cpu/norm.h"

namespace ln::LN_TARGET {
namespace {

// Zeroes what an empty tensor still has to report.
void ClearWide(const LnNormProblem& p, void* values, int64_t count) {
  Clear(static_cast<char*>(values), count * (p.dtype == LN_FLOAT64 ? 8 : 4));
}

bool IsNarrow(const LnNormProblem& p) {
  return p.width <= 2 * (p.dtype == LN_FLOAT64 ? kLanes<double> : kLanes<float>);
}

void NormForward(const LnNormProblem& p, const LnNormForwardTensors& t, const LnRuntime& context) {
  if (p.outer * p.width * p.inner == 0) return ClearWide(p, t.stats, 2 * p.outer * p.inner);
  if (p.inner > 1) return NormColumns(p, t, context);
  if (IsNarrow(p)) return NormNarrow(p, t, context);
  // Split rows that are too few to share out, or too wide to stay in cache between passes.
  const bool split = p.width > 1 << 20 || (p.width > 1 << 15 && p.outer < 16);
  split ? NormSplit(p, t, context) : NormRows(p, t, context);
}

void NormBackward(const LnNormProblem& p, const LnNormBackwardTensors& t,
                  const LnRuntime& context) {
  if (p.outer * p.width * p.inner == 0) {
    ClearWide(p, t.dgamma, p.width);
    return ClearWide(p, t.dbeta, p.width);
  }
  if (p.inner > 1) return NormColumns(p, t, context);
  if (IsNarrow(p)) return NormNarrow(p, t, context);
  // Whole rows come in chunks here, each with its own dgamma and dbeta, so it takes more of them.
  const bool split = p.width > 1 << 15 && p.outer < 512;
  split ? NormSplit(p, t, context) : NormRows(p, t, context);
}

}  // namespace

extern const NormKernels kNormKernels = {NormForward, NormBackward};

}  // namespace ln::LN_TARGET
