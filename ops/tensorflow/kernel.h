// Runs an op described by plan.h as a TensorFlow kernel: on the CPU, on a GPU or under XLA.
#ifndef LN_OPS_TENSORFLOW_KERNEL_H_
#define LN_OPS_TENSORFLOW_KERNEL_H_

#include <map>

#include "ops/huge_pages.h"
#include "ops/tensorflow/plan.h"
#include "ops/tensorflow/recycled_buffer.h"
#include "ops/tensorflow/threads.h"

namespace ln {

// Python's, which may first compile the adapter. It gives null, or why there is none.
inline const char* (*load_adapter)(int xla, const Adapter** adapter) = nullptr;

inline const Adapter& AdapterFor(bool xla) {
  static std::atomic<const Adapter*> loaded[2];
  const Adapter* adapter = loaded[xla];
  if (adapter) return *adapter;
  if (const char* const obstacle = load_adapter(xla, &adapter)) {
    // This code lets XLA's automatic clustering go on without XLA.
    throw tf::Error(xla ? tf::kUnimplemented : tf::kFailedPrecondition, obstacle);
  }
  loaded[xla] = adapter;
  return *adapter;
}

template <class Op>
class Kernel {
  using Problem = typename Op::Kernel::Problem;
  using Slots = ln::Slots<typename Op::Kernel::Tensors>;

 public:
  template <bool kGpu, bool kXla>
  static void* Create(tf::Node* node) {
    Kernel* kernel = nullptr;
    tf::Guarded(node, tf::OpKernelConstruction_Failure, [&](tf::Status* status) {
      kernel = new Kernel(Attributes(node, status), kGpu, kXla);
    });
    return kernel;
  }

  static void Compute(void* self, tf::Context* context) {
    tf::Guarded(context, tf::OpKernelContext_Failure, [&](tf::Status* status) {
      Kernel& kernel = *static_cast<Kernel*>(self);
      const Adapter* adapter = kernel.gpu_ || kernel.xla_ ? &AdapterFor(kernel.xla_) : nullptr;
      const Call call{context, status, adapter};
      kernel.xla_ ? kernel.Compile(call) : kernel.Run(call);
    });
  }

  static void Delete(void* self) { delete static_cast<Kernel*>(self); }

 private:
  struct Call {
    tf::Context* context;
    tf::Status* status;
    const Adapter* adapter;  // null for the CPU outside XLA
  };

  struct Described {
    std::vector<int64_t> key;
    Plan plan;
    Problem problem;
  };

  Kernel(const Attributes& attributes, bool gpu, bool xla)
      : op_(attributes), function_(Function<typename Op::Kernel>::On(gpu)), gpu_(gpu), xla_(xla) {
    if (function_.run) return;
    throw tf::Error(tf::kFailedPrecondition, Text("ln-layers has no ") + (gpu ? "GPU" : "CPU") +
                                                 " kernels: " + function_.library.obstacle);
  }

  // Also fills in `data` with each input's address. The last description usually serves again.
  std::shared_ptr<const Described> Describe(const Call& call, std::vector<void*>& data) {
    Switches switches;
    if (call.adapter) call.adapter->read_switches(&switches);
    data.resize(tf::NumInputs(call.context));
    std::vector<int64_t> key;  // each input's rank and sizes, then the switches
    key.reserve(4 * data.size() + 2);
    for (size_t i = 0; i < data.size(); ++i) {
      tf::Tensor* input = nullptr;
      tf::GetInput(call.context, i, &input, call.status);
      tf::Check(call.status);
      // The context keeps the memory. A reference of ours would keep an output from taking it.
      const tf::Owned<tf::Tensor> owned(input);
      const int rank = tf::NumDims(input);
      key.push_back(rank);
      for (int axis = 0; axis < rank; ++axis) key.push_back(tf::Dim(input, axis));
      data[i] = tf::TensorData(input);
    }
    key.insert(key.end(), {switches.tf32, switches.deterministic});
    if (const std::lock_guard<std::mutex> lock(mutex_); last_ && last_->key == key) return last_;

    const auto fresh = std::make_shared<Described>();
    Plan& plan = fresh->plan;
    plan.gpu = gpu_, plan.switches = switches, plan.context = call.context;
    for (auto rank = key.begin(); plan.input_shapes.size() < data.size(); rank += *rank + 1) {
      plan.input_shapes.emplace_back(rank + 1, rank + 1 + *rank);
    }
    fresh->problem = op_.Describe(plan);
    for (const Plan::Output& output : plan.outputs) Elements(output.shape);
    fresh->key = std::move(key);
    const std::lock_guard<std::mutex> lock(mutex_);
    return last_ = fresh;
  }

  void Compile(const Call& call) {
    if (!call.adapter->has_static_shapes(call.context)) {
      throw tf::Error(tf::kUnimplemented,
                      "under XLA, ln-layers' kernels need shapes that do not depend on the data. "
                      "Trace this function inside `with ln_layers.standard_ops():`");
    }
    std::vector<void*> no_data;
    const auto described = Describe(call, no_data);
    std::vector<CustomCall::Output> outputs;
    for (const Plan::Output& output : described->plan.outputs) {
      outputs.push_back({output.slot, output.consumes ? output.reusable : Plan::kNone,
                         static_cast<int>(output.shape.size()), output.shape.data()});
    }
    const CustomCall custom{Op::Kernel::kName, &described->problem,
                            described->plan.input_slots.data(), outputs.data(),
                            static_cast<int64_t>(function_.workspace(&described->problem))};
    call.adapter->compile(call.context, &custom);
  }

  void Run(const Call& call) {
    std::vector<void*> inputs;
    const auto described = Describe(call, inputs);
    const Plan& plan = described->plan;
    const Problem& problem = described->problem;
    Slots slots;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (plan.input_slots[i] != Plan::kNone) slots[plan.input_slots[i]] = inputs[i];
    }
    for (size_t i = 0; i < plan.outputs.size(); ++i) {
      if (IsWanted(call, plan, i)) {
        slots[plan.outputs[i].slot] = Allocate(call, plan.outputs[i], i);
      } else {
        Allocate(call, {Plan::kNone, plan.outputs[i].dtype, {0}}, i);
      }
    }

    LnRuntime runtime{};
    runtime.size = sizeof runtime;
    tf::Owned<tf::Tensor> workspace;
    if (const int64_t bytes = function_.workspace(&problem)) {
      tf::AllocatorAttributes on_device;
      workspace.reset(
          tf::AllocateTemp(call.context, tf::kUint8, &bytes, 1, &on_device, call.status));
      tf::Check(call.status);
      runtime.workspace = tf::TensorData(workspace.get());
      runtime.workspace_bytes = bytes;
    }
    if (gpu_) {
      runtime.stream = call.adapter->stream(call.context);
      Check(Prepare(call, problem, runtime));
    } else {
      Threads::Lend(runtime);
    }
    Check(function_.run(&problem, &slots, &runtime));
  }

  void Check(int result) const {
    if (result == LN_OK) return;
    throw tf::Error(result == LN_INVALID_ARGUMENT ? tf::kInvalidArgument
                    : result == LN_OUT_OF_MEMORY  ? tf::kResourceExhausted
                                                  : tf::kInternal,
                    function_.last_error());
  }

  // The preparation can do without its memory.
  int Prepare(const Call& call, const Problem& problem, LnRuntime runtime) const {
    const int64_t bytes = function_.PreparationBytes(problem);
    int result = LN_OK;
    auto prepare = [&](void* memory) {
      runtime.workspace = memory;
      runtime.workspace_bytes = memory ? bytes : 0;
      result = function_.Prepare(problem, runtime);
    };
    const auto use = [](void* closure, void* memory) {
      (*static_cast<decltype(prepare)*>(closure))(memory);
    };
    call.adapter->lend(call.context, bytes, use, &prepare);
    return result;
  }

  bool IsWanted(const Call& call, const Plan& plan, int index) const {
    const int group = plan.outputs[index].optional_group;
    if (plan.outputs[index].slot == Plan::kNone) return false;
    if (group == Plan::kNone || !gpu_) return true;
    for (size_t i = 0; i < plan.outputs.size(); ++i) {
      if (plan.outputs[i].optional_group == group && call.adapter->is_read(call.context, i))
        return true;
    }
    return false;
  }

  // Sets the output, and returns its address.
  void* Allocate(const Call& call, const Plan::Output& output, int index) {
    const Shape& shape = output.shape;
    size_t bytes = 0;
    const bool large =
        !gpu_ && !__builtin_mul_overflow(Elements(shape), tf::DataTypeSize(output.dtype), &bytes) &&
        bytes >= RecycledBuffers::kSmallest;
    // An attempt to take an input's memory cannot be undone, so once it fails, recycling is tried.
    const bool reusable = output.reusable != Plan::kNone;
    const auto record = large && reusable ? RecordOf(index, false) : nullptr;
    if (large && (!reusable || (record && record->Pays()))) {
      if (void* const data = RecycledBuffers::Take(bytes)) {
        const tf::Owned<tf::Tensor> tensor(tf::NewTensor(output.dtype, shape.data(), shape.size(),
                                                         data, bytes, RecyclingRecord::End,
                                                         record ? record->Begin() : nullptr));
        tf::SetOutput(call.context, index, tensor.get(), call.status);
        tf::Check(call.status);
        return data;
      }
    }
    int taken = Plan::kNone;
    const tf::Owned<tf::Tensor> tensor(
        tf::ForwardInputOrAllocateOutput(call.context, &output.reusable, reusable, index,
                                         shape.data(), shape.size(), &taken, call.status));
    tf::Check(call.status);
    void* const data = tf::TensorData(tensor.get());
    if (!gpu_ && taken < 0) {
      AdviseHugePages(data, bytes);
      if (large && reusable) RecordOf(index, true);
    }
    return data;
  }

  std::shared_ptr<RecyclingRecord> RecordOf(int output, bool create) {
    const std::lock_guard<std::mutex> lock(mutex_);
    auto& record = records_[output];
    if (create && !record) record = std::make_shared<RecyclingRecord>();
    return record;
  }

  const Op op_;
  const Function<typename Op::Kernel>& function_;
  const bool gpu_, xla_;
  std::mutex mutex_;
  std::shared_ptr<const Described> last_;
  std::map<int, std::shared_ptr<RecyclingRecord>> records_;
};

}  // namespace ln

#endif  // LN_OPS_TENSORFLOW_KERNEL_H_
