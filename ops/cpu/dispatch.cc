// The CPU library's backend: picks the best instruction set, or the one that LN_LAYERS_ISA names.
#include "ops/cpu/dispatch.h"

#include <cstdlib>
#include <vector>

#include "ops/backend.h"
#include "ops/cpu/target.h"

namespace ln {

namespace {

struct Choice {
  const char* name;
  InstructionSet set;
};

// Lowest first.
std::vector<Choice> Available() {
  std::vector<Choice> choices;
#ifdef LN_HAS_BASELINE
  choices.push_back({"baseline", InstructionSet::kBaseline});
#endif
#ifdef LN_HAS_AVX2
  // Every processor with these two also has F16C, which older compilers cannot ask about.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    choices.push_back({"avx2", InstructionSet::kAvx2});
  }
#endif
#ifdef LN_HAS_AVX512
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    choices.push_back({"avx512", InstructionSet::kAvx512});
  }
#endif
#ifdef LN_HAS_NEON
  choices.push_back({"neon", InstructionSet::kNeon});
#endif
  return choices;
}

Choice Choose() {
  const std::vector<Choice> choices = Available();
  const char* variable = std::getenv("LN_LAYERS_ISA");
  const std::string wanted = variable ? variable : "";
  if (wanted.empty() && !choices.empty()) return choices.back();
  std::string names;
  for (const Choice& choice : choices) {
    if (wanted == choice.name) return choice;
    names += (names.empty() ? "" : ", ") + std::string(choice.name);
  }
  throw Error(LN_INVALID_ARGUMENT,
              "LN_LAYERS_ISA must be one of " + names + " on this machine, got '" + wanted + "'");
}

const Choice& Chosen() {
  static const Choice choice = Choose();
  return choice;
}

}  // namespace

InstructionSet ChosenInstructionSet() { return Chosen().set; }

LN_DISPATCH(NormKernels, kNormKernels)

namespace backend {

const char* Target() { return Chosen().name; }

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
