// TensorFlow's headers for writing an XLA kernel, without those that take half of the compile time.
//
// xla_op_kernel.h includes the whole of XLA's compiler, for classes that it only points to.
// Defining a header's include guard skips that header. No class's layout can change that way: one
// that held a skipped class by value would not compile.
#ifndef LN_OPS_TENSORFLOW_ADAPTER_XLA_HEADERS_H_
#define LN_OPS_TENSORFLOW_ADAPTER_XLA_HEADERS_H_

// Set only for the release that this list was made for. Any other gets every header.
#ifdef LN_TENSORFLOW_2_22
#define TENSORFLOW_COMPILER_TF2XLA_XLA_COMPILER_H_
#define TENSORFLOW_COMPILER_TF2XLA_XLA_CONTEXT_H_
#define TENSORFLOW_COMPILER_TF2XLA_XLA_EXPRESSION_H_
#define TENSORFLOW_COMPILER_TF2XLA_XLA_RESOURCE_H_
#define TENSORFLOW_CORE_COMMON_RUNTIME_LOCAL_DEVICE_H_

namespace tensorflow {
class XlaCompiler;
class XlaContext;
class XlaExpression;
class XlaResource;
}  // namespace tensorflow
#endif

#include "tensorflow/compiler/tf2xla/type_util.h"
#include "tensorflow/compiler/tf2xla/xla_op_kernel.h"
#include "xla/hlo/builder/xla_builder.h"

#endif  // LN_OPS_TENSORFLOW_ADAPTER_XLA_HEADERS_H_
