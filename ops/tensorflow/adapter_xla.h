// The adapter for XLA, which puts an op into a program as a custom call.
#ifndef LN_OPS_TENSORFLOW_ADAPTER_XLA_H_
#define LN_OPS_TENSORFLOW_ADAPTER_XLA_H_

#include <map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "ops/tensorflow/adapter_common.h"
#include "ops/tensorflow/adapter_xla_headers.h"
#include "ops/xla/handler.h"

// Declared here because its header cannot be included together with ffi/api/ffi.h.
namespace xla::ffi {
const XLA_FFI_Api* GetXlaFfiApi();
}

namespace ln {

// For each kernel, what writes its problem as ops/xla/handler.h reads it, in MLIR's syntax.
inline std::map<std::string, std::string (*)(const void* problem)> problem_writers;

inline std::string Target(const char* kernel) { return absl::StrCat("ln_layers_", kernel); }

template <class Kernel>
void RegisterHandlers() {
  using H = Handler<Kernel>;
  const XLA_FFI_Api* api = ffi::GetXlaFfiApi();
  ffi::Ffi::RegisterStaticHandler(api, Target(Kernel::kName), "Host", H::OnHost);
  ffi::Ffi::RegisterStaticHandler(api, Target(Kernel::kName), "CUDA",
                                  {nullptr, nullptr, H::BeforeStream, H::OnStream},
                                  XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE);
  problem_writers[Kernel::kName] = [](const void* given) {
    auto problem = *static_cast<const typename Kernel::Problem*>(given);
    std::string text;
    ForEachField(problem, [&](const char* name, auto value) {
      if constexpr (std::is_integral_v<decltype(value)>) {
        absl::StrAppendFormat(&text, ", %s = %d : i64", name, value);
      } else {
        absl::StrAppendFormat(&text, ", %s = %.16e : f64", name, value);
      }
    });
    return text;
  };
}

// Registers these kernels' handlers when it is constructed.
template <class... Kernels>
struct WithHandlers {
  WithHandlers() { (RegisterHandlers<Kernels>(), ...); }
};

inline xla::Shape RowMajor(tf::DataType dtype, absl::Span<const int64_t> sizes) {
  xla::PrimitiveType type = xla::PRIMITIVE_TYPE_INVALID;
  tf::DataTypeToPrimitiveType(dtype, &type).IgnoreError();  // The op definitions allow no other.
  return xla::ShapeUtil::MakeShapeWithDescendingLayout(type, sizes);
}

inline bool HasStaticShapes(void* context) {
  tf::XlaOpKernelContext op(Unwrap(context));
  for (int i = 0; i < op.num_inputs(); ++i) {
    const auto shape = op.InputXlaShape(i);
    if (!shape.ok() || !shape->is_static()) return false;
  }
  return true;
}

inline void Compile(void* context, const CustomCall* call) {
  tf::XlaOpKernelContext op(Unwrap(context));
  std::vector<xla::XlaOp> operands;
  std::vector<xla::Shape> operand_shapes, result_shapes;
  for (int i = 0; i < op.num_inputs(); ++i) {
    operands.push_back(op.Input(i));
    operand_shapes.push_back(RowMajor(op.input_type(i), op.InputShape(i).dim_sizes()));
  }

  const auto sizes = [&](int i) {
    return absl::MakeSpan(call->outputs[i].sizes, call->outputs[i].rank);
  };
  std::vector<int> output_slots;
  std::vector<std::pair<xla::ShapeIndex, std::pair<int64_t, xla::ShapeIndex>>> aliases;
  for (int i = 0; i < op.num_outputs(); ++i) {
    const CustomCall::Output& output = call->outputs[i];
    if (output.slot == kNoSlot) continue;
    if (output.consumed >= 0) {
      aliases.push_back({{static_cast<int64_t>(output_slots.size())}, {output.consumed, {}}});
    }
    output_slots.push_back(output.slot);
    // An alias needs one shape on both sides. XLA would copy a reshaped operand, but not a result.
    result_shapes.push_back(output.consumed >= 0 ? operand_shapes[output.consumed]
                                                 : RowMajor(op.expected_output_dtype(i), sizes(i)));
  }
  result_shapes.push_back(RowMajor(tf::DT_UINT8, {call->workspace_bytes}));

  const std::string attributes = absl::StrFormat(
      "{inputs = array<i32: %s>, outputs = array<i32: %s>%s}",
      absl::StrJoin(absl::MakeSpan(call->input_slots, operands.size()), ", "),
      absl::StrJoin(output_slots, ", "), problem_writers.at(call->kernel)(call->problem));
  const xla::XlaOp results = xla::CustomCallWithLayout(
      op.builder(), Target(call->kernel), operands, xla::ShapeUtil::MakeTupleShape(result_shapes),
      operand_shapes, attributes, /*has_side_effect=*/false, aliases, /*literal=*/nullptr,
      xla::SCHEDULE_NONE, xla::API_VERSION_TYPED_FFI);
  for (int i = 0, written = 0; i < op.num_outputs(); ++i) {
    if (call->outputs[i].slot == kNoSlot) {
      op.SetConstantOutput(i, tf::Tensor(op.expected_output_dtype(i), tf::TensorShape({0})));
    } else {
      op.SetOutput(i, xla::Reshape(xla::GetTupleElement(results, written++), sizes(i)));
    }
  }
}

extern "C" LN_API const Adapter ln_adapter = {ReadSwitches, nullptr,         nullptr,
                                              nullptr,      HasStaticShapes, Compile};

}  // namespace ln

#endif  // LN_OPS_TENSORFLOW_ADAPTER_XLA_H_
