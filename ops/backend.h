// What the CPU and CUDA libraries each implement behind the shared entry points in ops/api.cc.
// Arguments arrive checked, but tensors may be empty. Failures are thrown as ln::Error.
#ifndef LN_OPS_BACKEND_H_
#define LN_OPS_BACKEND_H_

#include <stdexcept>
#include <string>

#include "ops/ln_ops.h"

namespace ln {

struct Error : std::runtime_error {
  Error(int status, const std::string& message) : std::runtime_error(message), status(status) {}
  int status;
};

namespace backend {

const char* Target();

size_t ForwardWorkspace(const LnNormProblem& problem);
size_t BackwardWorkspace(const LnNormProblem& problem);
void Run(const LnNormProblem& problem, const LnNormForwardTensors& tensors,
         const LnRuntime& context);
void Run(const LnNormProblem& problem, const LnNormBackwardTensors& tensors,
         const LnRuntime& context);

}  // namespace backend
}  // namespace ln

#endif  // LN_OPS_BACKEND_H_
