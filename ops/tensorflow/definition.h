// Defines an op through the C API, and registers its kernels. Python calls the two functions here.
#ifndef LN_OPS_TENSORFLOW_DEFINITION_H_
#define LN_OPS_TENSORFLOW_DEFINITION_H_

#include "ops/tensorflow/kernel.h"

namespace ln {

// For each op, what registers its kernel on a type of device.
inline std::vector<std::function<void(const std::string& device)>> kernel_registrars;

class Definition {
 public:
  explicit Definition(const char* name) : name_(name), op_(tf::NewOpDefinitionBuilder(name)) {}

  Definition Attr(const char* text) const { return With(tf::OpDefinitionBuilderAddAttr, text); }
  Definition Input(const char* text) const { return With(tf::OpDefinitionBuilderAddInput, text); }
  Definition Output(const char* text) const { return With(tf::OpDefinitionBuilderAddOutput, text); }

  // The attributes that Types and Attributes::Epsilon read.
  Definition WithTypesAndEpsilon() const {
    return Attr("T: {float, double, half, bfloat16}")
        .Attr("P: {float, double} = DT_FLOAT")
        .Attr("epsilon: float = 0.001")
        .Attr("epsilon_low: float = 0");
  }

  // With no GPU kernel, a graph that lands on a card runs the op on the CPU.
  Definition WithoutGpuKernel() const {
    Definition changed = *this;
    changed.gpu_ = false;
    return changed;
  }

  // Output number kLikeFirstInput has the first input's shape. A shape function of the C API can
  // read no attribute but a dtype, so ln_layers/_backends/tensorflow/shapes.py gives the others.
  template <class Op, int kLikeFirstInput>
  void Register() const {
    const tf::Owned<tf::Status> status(tf::NewStatus());
    tf::OpDefinitionBuilderSetShapeInferenceFunction(op_, InferShapes<kLikeFirstInput>);
    tf::RegisterOpDefinition(op_, status.get());
    kernel_registrars.push_back([name = name_, gpu = gpu_](const std::string& device) {
      if (device == "GPU" && !gpu) return;
      using K = Kernel<Op>;
      const auto create = device == "CPU"           ? K::template Create<false, false>
                          : device == "GPU"         ? K::template Create<true, false>
                          : device == "XLA_CPU_JIT" ? K::template Create<false, true>
                                                    : K::template Create<true, true>;
      const tf::Owned<tf::Status> status(tf::NewStatus());
      tf::RegisterKernelBuilder(
          name, tf::NewKernelBuilder(name, device.c_str(), create, K::Compute, K::Delete),
          status.get());
    });
  }

 private:
  Definition With(void (*add)(tf::OpBuilder*, const char*), const char* text) const {
    add(op_, text);
    return *this;
  }

  template <int kLikeFirstInput>
  static void InferShapes(tf::Inference* shapes, tf::Status* status) {
    tf::ShapeInferenceContextSetUnknownShape(shapes, status);
    if (kLikeFirstInput == Plan::kNone) return;
    const tf::Owned<tf::ShapeHandle> shape(tf::NewShapeHandle());
    tf::ShapeInferenceContextGetInput(shapes, 0, shape.get(), status);
    if (tf::GetCode(status) != tf::kOk) return;
    tf::ShapeInferenceContextSetOutput(shapes, kLikeFirstInput, shape.get(), status);
  }

  const char* name_;
  tf::OpBuilder* op_;
  bool gpu_ = true;
};

// tf.load_op_library makes Python functions only for ops that are defined while the library loads.
struct AtLoad {
  explicit AtLoad(void (*define)()) {
    if (!tf::Missing()) define();
  }
};

// Returns null, or the name of a function that TensorFlow lacks. Then no op has been defined.
extern "C" LN_API const char* ln_tensorflow_connect(int (*threads)(), decltype(load_adapter) load) {
  Threads::ask_size = threads;
  load_adapter = load;
  return tf::Missing();
}

// XLA's own registry closes at the first graph that runs. But it finds kernels in this one, under
// the device types XLA_CPU_JIT and XLA_GPU_JIT, so they can come at any time.
extern "C" LN_API void ln_tensorflow_register_kernels(const char* device) {
  for (const auto& registrar : kernel_registrars) registrar(device);
}

}  // namespace ln

#endif  // LN_OPS_TENSORFLOW_DEFINITION_H_
