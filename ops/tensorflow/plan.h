// Each op is described once, by a class that checks input shapes and says what to allocate and
// which pointer goes where. kernel.h and xla_kernel.h run that description. Such a class has
//
//   using Kernel = ...;                   the C function, from LN_KERNEL
//   explicit Op(const Attributes&);
//   Kernel::Problem Describe(Plan&) const;
//
// Both members throw std::invalid_argument on bad input.
#ifndef LN_OPS_TENSORFLOW_PLAN_H_
#define LN_OPS_TENSORFLOW_PLAN_H_

#include <cmath>
#include <stdexcept>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "ops/adapter/library.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace ln {

namespace tf = tensorflow;

template <class... Parts>
void Require(bool condition, const Parts&... message) {
  if (!condition) throw std::invalid_argument(absl::StrCat(message...));
}

template <class Body>
absl::Status Checked(Body body) {
  try {
    body();
    return absl::OkStatus();
  } catch (const std::invalid_argument& error) {
    return absl::InvalidArgumentError(error.what());
  }
}

class Attributes {
 public:
  explicit Attributes(tf::OpKernelConstruction* node) : node_(node) {}
  explicit Attributes(tf::shape_inference::InferenceContext* shapes) : shapes_(shapes) {}

  template <class Value>
  Value Get(const char* name) const {
    Value value{};
    const absl::Status status =
        node_ ? node_->GetAttr(name, &value) : shapes_->GetAttr(name, &value);
    Require(status.ok(), status.message());
    return value;
  }

  // An optional input is a list of at most one tensor.
  bool Has(const char* count_name) const {
    const int count = Get<int>(count_name);
    Require(count <= 1, count_name, " must be 0 or 1, got ", count);
    return count;
  }

  // Float attributes are single precision, so float64 needs a second one for the rest.
  double Double(const std::string& name) const {
    return static_cast<double>(Get<float>(name.c_str())) + Get<float>((name + "_low").c_str());
  }

  double Epsilon() const {
    const double epsilon = Double("epsilon");
    Require(epsilon >= 0 && std::isfinite(epsilon), "epsilon must be finite and >= 0, got ",
            epsilon);
    return epsilon;
  }

 private:
  tf::OpKernelConstruction* const node_ = nullptr;
  tf::shape_inference::InferenceContext* const shapes_ = nullptr;
};

// "T" and "P" of ln_ops.h.
struct Types {
  tf::DataType stored, wide;
  int32_t code;

  explicit Types(const Attributes& attributes)
      : stored(attributes.Get<tf::DataType>("T")),
        wide(stored == tf::DT_DOUBLE ? tf::DT_DOUBLE : tf::DT_FLOAT),
        code(stored == tf::DT_FLOAT    ? LN_FLOAT32
             : stored == tf::DT_DOUBLE ? LN_FLOAT64
             : stored == tf::DT_HALF   ? LN_FLOAT16
                                       : LN_BFLOAT16) {
    CheckWide("P", attributes.Get<tf::DataType>("P"));
  }

  void CheckWide(const char* name, tf::DataType given) const {
    Require(given == wide, name, " must be ", tf::DataTypeString(wide), " when T is ",
            tf::DataTypeString(stored), ", got ", tf::DataTypeString(given));
  }
};

// TensorShape's own constructor aborts the process on overflow.
inline tf::TensorShape Shape(absl::Span<const int64_t> sizes) {
  tf::TensorShape shape;
  const absl::Status status = tf::TensorShape::BuildTensorShape(sizes, &shape);
  Require(status.ok(), status.message());
  return shape;
}

// Inputs and outputs are declared in the order of the op's definition.
struct Plan {
  static constexpr int kNone = kNoSlot;

  struct Output {
    int slot;  // kNone if the kernel does not write it
    tf::DataType dtype;
    tf::TensorShape shape;
    int reusable = kNone;  // the input whose memory it may take
    // Outputs of one group are all left out if the graph reads none of them.
    int optional_group = kNone;
    // Whether nothing reads the reusable input afterwards. XLA would otherwise copy it first.
    bool consumes = false;
  };

  bool gpu = false;
  const char* device = "";
  absl::InlinedVector<tf::TensorShape, 20> input_shapes;
  absl::InlinedVector<int, 20> input_slots;  // kNone if the kernel does not read it
  absl::InlinedVector<Output, 10> outputs;

  const tf::TensorShape& NextShape() const { return input_shapes[input_slots.size()]; }

  // Returns the input's index.
  int Input(const char* name, int slot, const tf::TensorShape& expected) {
    if (NextShape() != expected) {
      Require(false, name, " must have shape ", expected.DebugString(), ", got ",
              NextShape().DebugString());
    }
    input_slots.push_back(slot);
    return input_slots.size() - 1;
  }

  // The next input's shape, which must have this rank.
  const tf::TensorShape& NextShape(const char* name, int rank) const {
    if (NextShape().dims() != rank) {
      Require(false, name, " must have rank ", rank, ", got shape ", NextShape().DebugString());
    }
    return NextShape();
  }
};

// What kernel.h and xla_kernel.h both start with.
template <class Op>
class Planner {
 public:
  using Problem = typename Op::Kernel::Problem;

  Planner(tf::OpKernelConstruction* node, bool gpu)
      : function(Function<typename Op::Kernel>::On(gpu)),
        gpu_(gpu),
        device_(node->device()->name()) {
    OP_REQUIRES_OK(node, Checked([&] { op_ = std::make_unique<Op>(Attributes(node)); }));
    OP_REQUIRES(
        node, function.run,
        absl::FailedPreconditionError(absl::StrCat("ln-layers has no ", gpu ? "GPU" : "CPU",
                                                   " kernels: ", function.library.obstacle)));
  }

  absl::Status Describe(Plan& plan, Problem& problem) const {
    plan.gpu = gpu_, plan.device = device_.c_str();
    return Checked([&] { problem = op_->Describe(plan); });
  }

  const Function<typename Op::Kernel>& function;

 private:
  const bool gpu_;
  const std::string device_;
  std::unique_ptr<Op> op_;
};

}  // namespace ln

#endif  // LN_OPS_TENSORFLOW_PLAN_H_
