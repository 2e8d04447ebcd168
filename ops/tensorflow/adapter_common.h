// What both of the C++ adapters have.
#ifndef LN_OPS_TENSORFLOW_ADAPTER_COMMON_H_
#define LN_OPS_TENSORFLOW_ADAPTER_COMMON_H_

#include "ops/ln_ops.h"
#include "ops/tensorflow/adapter.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/util/determinism.h"
#include "tsl/platform/tensor_float_32_utils.h"

namespace ln {

namespace tf = tensorflow;

// TF_OpKernelContext is the C API's name for this class.
inline tf::OpKernelContext* Unwrap(void* context) {
  return static_cast<tf::OpKernelContext*>(context);
}

inline void ReadSwitches(Switches* switches) {
  *switches = {tsl::tensor_float_32_execution_enabled(), tf::OpDeterminismRequired()};
}

}  // namespace ln

#endif  // LN_OPS_TENSORFLOW_ADAPTER_COMMON_H_
