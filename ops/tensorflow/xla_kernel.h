// Runs an op described by plan.h inside an XLA program, as a custom call.
#ifndef LN_OPS_TENSORFLOW_XLA_KERNEL_H_
#define LN_OPS_TENSORFLOW_XLA_KERNEL_H_

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "ops/tensorflow/plan.h"
#include "ops/tensorflow/xla_headers.h"
#include "ops/xla/handler.h"

// Declared here because its header cannot be included together with ffi/api/ffi.h.
namespace xla::ffi {
const XLA_FFI_Api* GetXlaFfiApi();
}

namespace ln {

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
    Problem problem;
    OP_REQUIRES_OK(context, planner_.Describe(plan, problem));

    std::vector<int> output_slots;
    std::vector<std::pair<xla::ShapeIndex, std::pair<int64_t, xla::ShapeIndex>>> aliases;
    for (const Plan::Output& output : plan.outputs) {
      if (output.slot == Plan::kNone) continue;
      if (output.consumes) {
        aliases.push_back({{static_cast<int64_t>(output_slots.size())}, {output.reusable, {}}});
      }
      output_slots.push_back(output.slot);
      // An alias needs one shape on both sides. XLA would copy a reshaped operand, but not a
      // result.
      result_shapes.push_back(output.consumes ? operand_shapes[output.reusable]
                                              : RowMajor(output.dtype, output.shape));
    }
    const int64_t workspace_bytes = planner_.function.workspace(&problem);
    result_shapes.push_back(RowMajor(tf::DT_UINT8, Shape({workspace_bytes})));

    const xla::XlaOp results = xla::CustomCallWithLayout(
        context->builder(), Target(), operands, xla::ShapeUtil::MakeTupleShape(result_shapes),
        operand_shapes, CallAttributes(problem, plan.input_slots, output_slots),
        /*has_side_effect=*/false, aliases, /*literal=*/nullptr, xla::SCHEDULE_NONE,
        xla::API_VERSION_TYPED_FFI);
    for (int i = 0, written = 0; i < num_outputs(); ++i) {
      if (plan.outputs[i].slot == Plan::kNone) {
        context->SetConstantOutput(i, tf::Tensor(plan.outputs[i].dtype, Shape({0})));
      } else {
        const xla::XlaOp result = xla::GetTupleElement(results, written++);
        context->SetOutput(i, xla::Reshape(result, plan.outputs[i].shape.dim_sizes()));
      }
    }
  }

  static bool RegisterHandlers() {
    using H = Handler<typename Op::Kernel>;
    const XLA_FFI_Api* api = ffi::GetXlaFfiApi();
    ffi::Ffi::RegisterStaticHandler(api, Target(), "Host", H::OnHost);
    ffi::Ffi::RegisterStaticHandler(api, Target(), "CUDA",
                                    {nullptr, nullptr, H::BeforeStream, H::OnStream},
                                    XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE);
    return true;
  }

 private:
  using Problem = typename Op::Kernel::Problem;

  static std::string Target() { return absl::StrCat("ln_layers_", Op::Kernel::kName); }

  // As ops/xla/handler.h reads them, in MLIR's syntax.
  static std::string CallAttributes(Problem problem, absl::Span<const int> inputs,
                                    absl::Span<const int> outputs) {
    std::string text = absl::StrCat("{inputs = array<i32: ", absl::StrJoin(inputs, ", "),
                                    ">, outputs = array<i32: ", absl::StrJoin(outputs, ", "), ">");
    ForEachField(problem, [&](const char* name, auto value) {
      if constexpr (std::is_integral_v<decltype(value)>) {
        absl::StrAppendFormat(&text, ", %s = %d : i64", name, value);
      } else {
        absl::StrAppendFormat(&text, ", %s = %.16e : f64", name, value);
      }
    });
    return text + "}";
  }

  static xla::Shape RowMajor(tf::DataType dtype, const tf::TensorShape& shape) {
    xla::PrimitiveType type = xla::PRIMITIVE_TYPE_INVALID;
    tf::DataTypeToPrimitiveType(dtype, &type).IgnoreError();  // The op definitions allow no other.
    return xla::ShapeUtil::MakeShapeWithDescendingLayout(type, shape.dim_sizes());
  }

  const Planner<Op> planner_;
};

// Only for the devices that have a handler.
#define LN_REGISTER_XLA_KERNEL(name, Op)                                               \
  REGISTER_XLA_OP(Name(name).Device({tf::DEVICE_CPU_XLA_JIT, tf::DEVICE_GPU_XLA_JIT}), \
                  XlaKernel<Op>);                                                      \
  [[maybe_unused]] static const bool k##Op##HasHandlers = XlaKernel<Op>::RegisterHandlers()

}  // namespace ln

#endif  // LN_OPS_TENSORFLOW_XLA_KERNEL_H_
