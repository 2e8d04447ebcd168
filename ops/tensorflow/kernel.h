// Runs an op described by plan.h as a TensorFlow kernel, on the CPU or a GPU.
#ifndef LN_OPS_TENSORFLOW_KERNEL_H_
#define LN_OPS_TENSORFLOW_KERNEL_H_

#include "ops/adapter/pool.h"
#include "ops/huge_pages.h"
#include "ops/tensorflow/plan.h"
#include "ops/tensorflow/recycled_buffer.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"
#include "tensorflow/core/platform/threadpool.h"
#include "xla/stream_executor/stream.h"

namespace ln {

template <class Op>
class Kernel : public tf::OpKernel {
  using Slots = ln::Slots<typename Op::Kernel::Tensors>;

 public:
  explicit Kernel(tf::OpKernelConstruction* node)
      : OpKernel(node), gpu_(node->device_type() == tf::DEVICE_GPU), planner_(node, gpu_) {}

  void Compute(tf::OpKernelContext* tensors) override {
    Plan plan;
    for (int i = 0; i < num_inputs(); ++i) plan.input_shapes.push_back(tensors->input(i).shape());
    typename Op::Kernel::Problem problem;
    OP_REQUIRES_OK(tensors, planner_.Describe(plan, problem));
    Slots slots;
    for (int i = 0; i < num_inputs(); ++i) {
      if (plan.input_slots[i] != Plan::kNone) slots[plan.input_slots[i]] = tensors->input(i).data();
    }
    for (int i = 0; i < num_outputs(); ++i) {
      OP_REQUIRES_OK(tensors, Allocate(plan, i, tensors, slots));
    }

    const auto& function = planner_.function;
    LnRuntime runtime{sizeof(LnRuntime)};
    tf::Tensor workspace;
    if (const int64_t bytes = function.workspace(&problem)) {
      OP_REQUIRES_OK(tensors, tensors->allocate_temp(tf::DT_UINT8, {bytes}, &workspace));
      runtime.workspace = workspace.data();
      runtime.workspace_bytes = bytes;
    }
    if (gpu_) {
      runtime.stream = tensors->op_device_context()->stream()->platform_specific_handle().stream;
    } else {
      const auto* threads = tensors->device()->tensorflow_cpu_worker_threads();
      UsePool(threads->workers, threads->num_threads, runtime);
    }
    int status = Prepare(problem, runtime, tensors);
    if (status == LN_OK) status = function.run(&problem, &slots, &runtime);
    OP_REQUIRES(tensors, status == LN_OK,
                absl::Status(status == LN_INVALID_ARGUMENT ? absl::StatusCode::kInvalidArgument
                             : status == LN_OUT_OF_MEMORY  ? absl::StatusCode::kResourceExhausted
                                                           : absl::StatusCode::kInternal,
                             function.last_error()));
  }

 private:
  int Prepare(const typename Op::Kernel::Problem& problem, LnRuntime runtime,
              tf::OpKernelContext* tensors) const {
    const int64_t bytes = planner_.function.PreparationBytes(problem);
    tf::AllocationAttributes at_once;  // The preparation can do without.
    at_once.retry_on_failure = false;
    tf::Tensor memory;
    const bool taken =
        bytes && tensors->allocate_temp(tf::DT_UINT8, {bytes}, &memory, {}, at_once).ok();
    runtime.workspace = taken ? memory.data() : nullptr;
    runtime.workspace_bytes = taken ? bytes : 0;
    return planner_.function.Prepare(problem, runtime);
  }

  bool Wanted(const Plan& plan, int index, tf::OpKernelContext* tensors) const {
    const int group = plan.outputs[index].optional_group;
    if (plan.outputs[index].slot == Plan::kNone) return false;
    if (group == Plan::kNone) return true;
    for (int i = 0; i < num_outputs(); ++i) {
      if (plan.outputs[i].optional_group == group && tensors->output_required(i)) return true;
    }
    return false;
  }

  absl::Status Allocate(const Plan& plan, int index, tf::OpKernelContext* tensors,
                        Slots& slots) const {
    const Plan::Output& output = plan.outputs[index];
    tf::Tensor* tensor = nullptr;
    if (!Wanted(plan, index, tensors)) return tensors->allocate_output(index, {0}, &tensor);
    if (output.reusable == Plan::kNone || !tensors->forward_input_to_output_with_shape(
                                              output.reusable, index, output.shape, &tensor)) {
      TF_RETURN_IF_ERROR(AllocateFresh(output, index, tensors));
      tensor = tensors->mutable_output(index);
    }
    slots[output.slot] = tensor->data();
    return absl::OkStatus();
  }

  absl::Status AllocateFresh(const Plan::Output& output, int index,
                             tf::OpKernelContext* tensors) const {
    // Anything but ordinary host memory must come from TensorFlow's allocator.
    const tf::AllocatorAttributes wanted = tensors->output_alloc_attr(index);
    if (!gpu_ && !wanted.gpu_compatible() && wanted.scope_id == 0) {
      const size_t bytes = output.shape.num_elements() * size_t{1} * tf::DataTypeSize(output.dtype);
      if (const tf::core::RefCountPtr<RecycledBuffer> buffer{RecycledBuffer::Create(bytes)}) {
        tensors->set_output(index, tf::Tensor(output.dtype, output.shape, buffer.get()));
        return absl::OkStatus();
      }
    }
    tf::Tensor* tensor = nullptr;
    TF_RETURN_IF_ERROR(tensors->allocate_output(index, output.shape, &tensor));
    if (!gpu_) AdviseHugePages(tensor->data(), tensor->TotalBytes());
    return absl::OkStatus();
  }

  const bool gpu_;
  const Planner<Op> planner_;
};

// The GPU kernel is registered even without the CUDA library. It then fails with the reason, where
// soft placement would quietly move the op to the CPU.
#define LN_REGISTER_KERNELS(name, Op)                                             \
  REGISTER_KERNEL_BUILDER(Name(name).Device(tensorflow::DEVICE_CPU), Kernel<Op>); \
  REGISTER_KERNEL_BUILDER(Name(name).Device(tensorflow::DEVICE_GPU), Kernel<Op>)

// The attributes that every op has. Types and Attributes::Epsilon read them.
#define LN_REGISTER_OP(name)                      \
  REGISTER_OP(name)                               \
      .Attr("T: {float, double, half, bfloat16}") \
      .Attr("P: {float, double} = DT_FLOAT")      \
      .Attr("epsilon: float = 0.001")             \
      .Attr("epsilon_low: float = 0")

using tf::shape_inference::InferenceContext;
using tf::shape_inference::ShapeHandle;

// For shape functions: the named output, or list of outputs, is shaped like the named input.
inline absl::Status SameShape(InferenceContext* c, const char* output, const char* input) {
  std::vector<ShapeHandle> shapes;
  TF_RETURN_IF_ERROR(c->input(input, &shapes));
  return c->set_output(output, shapes);
}

}  // namespace ln

#endif  // LN_OPS_TENSORFLOW_KERNEL_H_
