// The CPU library's backend: picks the best instruction set, or the one that LN_LAYERS_ISA names.
#include "ops/cpu/dispatch.h"

#include <cstdlib>
#include <vector>

#include "ops/backend.h"
#include "ops/cpu/features.h"
#include "ops/cpu/target.h"

namespace ln {

namespace {

// Lowest first.
std::vector<const char*> Available() {
  const Features has = DetectFeatures();
  std::vector<const char*> sets;
  if (IsBuilt("baseline")) sets.push_back("baseline");
  if (IsBuilt("avx2") && has.avx2) sets.push_back("avx2");
  if (IsBuilt("avx512") && has.avx512) sets.push_back("avx512");
  if (IsBuilt("neon")) sets.push_back("neon");
  return sets;
}

const char* Choose() {
  const std::vector<const char*> sets = Available();
  const char* variable = std::getenv("LN_LAYERS_ISA");
  const std::string wanted = variable ? variable : "";
  if (wanted.empty() && !sets.empty()) return sets.back();
  std::string names;
  for (const char* set : sets) {
    if (wanted == set) return set;
    names += (names.empty() ? "" : ", ") + std::string(set);
  }
  throw Error(LN_INVALID_ARGUMENT,
              "LN_LAYERS_ISA must be one of " + names + " on this machine, got '" + wanted + "'");
}

}  // namespace

const char* ChosenInstructionSet() {
  static const char* const set = Choose();
  return set;
}

LN_DISPATCH(NormKernels, kNormKernels)

namespace backend {

const char* Target() { return ChosenInstructionSet(); }

size_t ForwardWorkspace(const LnNormProblem&) { return 0; }
size_t BackwardWorkspace(const LnNormProblem&) { return 0; }

void Run(const LnNormProblem& p, const LnNormForwardTensors& t, const LnRuntime& context) {
  ChosenNormKernels().forward(p, t, context);
}
void Run(const LnNormProblem& p, const LnNormBackwardTensors& t, const LnRuntime& context) {
  ChosenNormKernels().backward(p, t, context);
}

}  // namespace backend
}  // namespace ln
