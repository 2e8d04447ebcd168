// Runs an op described by plan.h inside an XLA program, as a custom call.
#ifndef LN_OPS_TENSORFLOW_XLA_KERNEL_H_
#define LN_OPS_TENSORFLOW_XLA_KERNEL_H_

#include "absl/strings/escaping.h"
#include "ops/huge_pages.h"
#include "ops/tensorflow/plan.h"
#include "tensorflow/compiler/tf2xla/type_util.h"
#include "tensorflow/compiler/tf2xla/xla_op_kernel.h"
#include "tensorflow/compiler/tf2xla/xla_op_registry.h"
#include "xla/ffi/api/ffi.h"
#include "xla/hlo/builder/xla_builder.h"

// Declared here because its header cannot be included together with ffi/api/ffi.h.
namespace xla::ffi {
const XLA_FFI_Api* GetXlaFfiApi();
}

namespace ln {

namespace ffi = xla::ffi;

// Stored in the custom call in hexadecimal. The last result is the workspace.
struct StoredCall {
  Problem problem;
  char function[32];
  int8_t input_slots[kMaxSlots], output_slots[kMaxSlots];
};

template <class Op>
class XlaKernel : public tf::XlaOpKernel {
 public:
  explicit XlaKernel(tf::OpKernelConstruction* node)
      : XlaOpKernel(node), planner_(node, node->device_type() == tf::DEVICE_GPU_XLA_JIT) {}

  void Compile(tf::XlaOpKernelContext* context) override {
    Plan plan;
    std::vector<xla::XlaOp> operands;
    std::vector<xla::Shape> operand_shapes, result_shapes;
    for (int i = 0; i < num_inputs(); ++i) {
      plan.input_shapes.push_back(context->InputShape(i));
      operands.push_back(context->Input(i));
      operand_shapes.push_back(RowMajor(input_type(i), plan.input_shapes[i]));
      const auto shape = context->InputXlaShape(i);
      OP_REQUIRES_OK(context, shape.status());
      OP_REQUIRES(context, shape->is_static(),
                  absl::UnimplementedError(
                      "under XLA, ln-layers' kernels need shapes that do not depend on the data. "
                      "Trace this function inside `with ln_layers.standard_ops():`"));
    }
    OP_REQUIRES_OK(context, planner_.Describe(plan));

    StoredCall call{plan.problem, {}, {}, {}};
    std::strcpy(call.function, Op::kFunction);
    std::copy(plan.input_slots.begin(), plan.input_slots.end(), call.input_slots);
    for (int i = 0; i < num_outputs(); ++i) {
      const Plan::Output& output = plan.outputs[i];
      call.output_slots[i] = output.slot;
      result_shapes.push_back(
          RowMajor(output.dtype, output.slot == Plan::kNone ? Shape({0}) : output.shape));
    }
    const int64_t workspace_bytes = planner_.function.workspace(&plan.problem);
    result_shapes.push_back(RowMajor(tf::DT_UINT8, Shape({workspace_bytes})));

    const std::string stored =
        absl::BytesToHexString({reinterpret_cast<char*>(&call), sizeof call});
    const xla::XlaOp results = xla::CustomCallWithLayout(
        context->builder(), "ln_layers", operands, xla::ShapeUtil::MakeTupleShape(result_shapes),
        operand_shapes, absl::StrCat("{call = \"", stored, "\"}"), /*has_side_effect=*/false,
        /*output_operand_aliasing=*/{}, /*literal=*/nullptr, xla::SCHEDULE_NONE,
        xla::API_VERSION_TYPED_FFI);
    for (int i = 0; i < num_outputs(); ++i) context->SetOutput(i, xla::GetTupleElement(results, i));
  }

 private:
  static xla::Shape RowMajor(tf::DataType dtype, const tf::TensorShape& shape) {
    xla::PrimitiveType type = xla::PRIMITIVE_TYPE_INVALID;
    tf::DataTypeToPrimitiveType(dtype, &type).IgnoreError();  // The op definitions allow no other.
    return xla::ShapeUtil::MakeShapeWithDescendingLayout(type, shape.dim_sizes());
  }

  const Planner<Op> planner_;
};

inline ffi::Error RunStored(bool gpu, LnRuntime context, ffi::RemainingArgs inputs,
                            ffi::RemainingRets outputs, std::string_view stored) {
  std::string bytes;
  if (!absl::HexStringToBytes(stored, &bytes) || bytes.size() != sizeof(StoredCall)) {
    return ffi::Error::InvalidArgument("this program was compiled by another ln-layers version");
  }
  StoredCall call;
  std::memcpy(&call, bytes.data(), sizeof call);
  Slots slots = {};
  for (size_t i = 0; i < inputs.size(); ++i) {
    slots[call.input_slots[i]] = inputs.get<ffi::AnyBuffer>(i)->untyped_data();
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const ffi::AnyBuffer output = **outputs.get<ffi::AnyBuffer>(i);
    if (!gpu) AdviseHugePages(output.untyped_data(), output.size_bytes());
    if (i + 1 == outputs.size()) {
      context.workspace = output.untyped_data();
      context.workspace_bytes = output.size_bytes();
    } else if (call.output_slots[i] != Plan::kNone) {
      slots[call.output_slots[i]] = output.untyped_data();
    }
  }
  const Library& library = gpu ? gpu_library : cpu_library;
  const Function function(library, call.function);
  if (!function.run) return ffi::Error::Internal(library.problem);
  if (function.run(&call.problem, slots, &context) == LN_OK) return ffi::Error::Success();
  return ffi::Error::Internal(function.last_error());
}

inline ffi::Error RunOnHost(ffi::ThreadPool pool, ffi::RemainingArgs inputs,
                            ffi::RemainingRets outputs, std::string_view stored) {
  LnRuntime context{};
  UsePool(&pool, pool.num_threads(), context);
  return RunStored(false, context, inputs, outputs, stored);
}

inline ffi::Error RunOnStream(void* stream, ffi::RemainingArgs inputs, ffi::RemainingRets outputs,
                              std::string_view stored) {
  LnRuntime context{};
  context.stream = stream;
  return RunStored(true, context, inputs, outputs, stored);
}

template <class Context>
auto Binding() {
  return ffi::Ffi::Bind()
      .Ctx<Context>()
      .RemainingArgs()
      .RemainingRets()
      .template Attr<std::string_view>("call");
}

XLA_FFI_DEFINE_HANDLER(kHostHandler, RunOnHost, Binding<ffi::ThreadPool>());
XLA_FFI_DEFINE_HANDLER(kStreamHandler, RunOnStream, Binding<ffi::PlatformStream<void*>>());
XLA_FFI_REGISTER_HANDLER(ffi::GetXlaFfiApi(), "ln_layers", "Host", kHostHandler);
XLA_FFI_REGISTER_HANDLER(ffi::GetXlaFfiApi(), "ln_layers", "CUDA", kStreamHandler);

}  // namespace ln

#endif  // LN_OPS_TENSORFLOW_XLA_KERNEL_H_
