// Each op is described once, by a class that checks input shapes and says what to allocate and
// which pointer goes where. kernel.h runs that description. Such a class has
//
//   using Kernel = ...;                   the C function, from LN_KERNEL
//   explicit Op(const Attributes&);
//   Kernel::Problem Describe(Plan&) const;
//
// Both members throw tf::Error on bad input.
#ifndef LN_OPS_TENSORFLOW_PLAN_H_
#define LN_OPS_TENSORFLOW_PLAN_H_

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "ops/adapter/library.h"
#include "ops/tensorflow/adapter.h"
#include "ops/tensorflow/c_api.h"

namespace ln {

using Shape = std::vector<int64_t>;

// Values in messages, as TensorFlow writes them.
inline std::string Text(std::string_view text) { return std::string(text); }
inline std::string Text(tf::DataType dtype) {
  return dtype == tf::kFloat    ? "float"
         : dtype == tf::kDouble ? "double"
         : dtype == tf::kHalf   ? "half"
                                : "bfloat16";
}
inline std::string Text(double number) {
  char text[32];
  std::snprintf(text, sizeof text, "%g", number);
  return text;
}
template <class Integer, class = std::enable_if_t<std::is_integral_v<Integer>>>
std::string Text(Integer number) {
  return std::to_string(number);
}
inline std::string Text(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ",") + Text(size);
  return "[" + text + "]";
}

template <class... Parts>
void Require(bool condition, const Parts&... message) {
  if (!condition) throw tf::Error(tf::kInvalidArgument, (Text(message) + ...));
}

// It also guards TensorFlow, which aborts the process on a shape that overflows.
inline int64_t Elements(const Shape& shape) {
  int64_t elements = 1;
  for (const int64_t size : shape) {
    const int64_t before = elements;
    Require(!__builtin_mul_overflow(before, size, &elements),
            "Encountered overflow when multiplying ", before, " with ", size);
  }
  return elements;
}

class Attributes {
 public:
  Attributes(tf::Node* node, tf::Status* status) : node_(node), status_(status) {}

  bool Bool(const char* name) const { return Get(tf::OpKernelConstruction_GetAttrBool, name); }
  int64_t Int(const char* name) const { return Get(tf::OpKernelConstruction_GetAttrInt64, name); }
  float Float(const char* name) const { return Get(tf::OpKernelConstruction_GetAttrFloat, name); }
  tf::DataType Type(const char* name) const {
    return Get(tf::OpKernelConstruction_GetAttrType, name);
  }

  std::vector<tf::DataType> TypeList(const char* name) const {
    std::vector<tf::DataType> types(SizeOf(name).count);
    tf::OpKernelConstruction_GetAttrTypeList(node_, name, types.data(), types.size(), status_);
    tf::Check(status_);
    return types;
  }

  std::string String(const char* name) const {
    std::string text(SizeOf(name).bytes, '\0');
    tf::OpKernelConstruction_GetAttrString(node_, name, text.data(), text.size(), status_);
    tf::Check(status_);
    return text;
  }

  // Whether the `unread` attribute, a list of strings, names this output.
  bool IsUnread(std::string_view output) const {
    const auto [count, bytes] = SizeOf("unread");
    if (!count) return false;
    std::vector<char*> starts(count);
    std::vector<size_t> lengths(count);
    std::string storage(bytes, '\0');
    tf::OpKernelConstruction_GetAttrStringList(node_, "unread", starts.data(), lengths.data(),
                                               count, storage.data(), bytes, status_);
    tf::Check(status_);
    for (int i = 0; i < count; ++i) {
      if (std::string_view(starts[i], lengths[i]) == output) return true;
    }
    return false;
  }

  // An optional input is a list of at most one tensor.
  bool Has(const char* count_name) const {
    const int64_t count = Int(count_name);
    Require(count <= 1, count_name, " must be 0 or 1, got ", count);
    return count;
  }

  // Float attributes are single precision, so float64 needs a second one for the rest.
  double Double(const std::string& name) const {
    return static_cast<double>(Float(name.c_str())) + Float((name + "_low").c_str());
  }

  double Epsilon() const {
    const double epsilon = Double("epsilon");
    Require(epsilon >= 0 && std::isfinite(epsilon), "epsilon must be finite and >= 0, got ",
            epsilon);
    return epsilon;
  }

 private:
  struct Size {
    int32_t count, bytes;
  };

  template <class Value>
  Value Get(void (*read)(tf::Node*, const char*, Value*, tf::Status*), const char* name) const {
    Value value{};
    read(node_, name, &value, status_);
    tf::Check(status_);
    return value;
  }

  Size SizeOf(const char* name) const {
    Size size{};
    tf::OpKernelConstruction_GetAttrSize(node_, name, &size.count, &size.bytes, status_);
    tf::Check(status_);
    return {std::max(size.count, 0), std::max(size.bytes, 0)};  // -1 stands for "none"
  }

  tf::Node* const node_;
  tf::Status* const status_;
};

// "T" and "P" of ln_ops.h.
struct Types {
  tf::DataType stored, wide;
  int32_t code;

  explicit Types(const Attributes& attributes)
      : stored(attributes.Type("T")),
        wide(stored == tf::kDouble ? tf::kDouble : tf::kFloat),
        code(stored == tf::kFloat    ? LN_FLOAT32
             : stored == tf::kDouble ? LN_FLOAT64
             : stored == tf::kHalf   ? LN_FLOAT16
                                     : LN_BFLOAT16) {
    CheckWide("P", attributes.Type("P"));
  }

  void CheckWide(const char* name, tf::DataType given) const {
    Require(given == wide, name, " must be ", wide, " when T is ", stored, ", got ", given);
  }
};

// Inputs and outputs are declared in the order of the op's definition.
struct Plan {
  static constexpr int kNone = kNoSlot;

  struct Output {
    int slot;  // kNone if the kernel does not write it
    tf::DataType dtype;
    Shape shape;
    int reusable = kNone;  // the input whose memory it may take
    // On a GPU, outputs of one group are all left out if the graph reads none of them.
    int optional_group = kNone;
    // Whether nothing reads the reusable input afterwards. XLA would otherwise copy it first.
    bool consumes = false;
  };

  bool gpu = false;
  Switches switches;
  tf::Context* context = nullptr;  // only during Describe
  std::vector<Shape> input_shapes;
  std::vector<int> input_slots;  // kNone if the kernel does not read it
  std::vector<Output> outputs;

  const Shape& NextShape() const { return input_shapes[input_slots.size()]; }

  // Returns the input's index.
  int Input(std::string_view name, int slot, const Shape& expected) {
    Require(NextShape() == expected, name, " must have shape ", expected, ", got ", NextShape());
    input_slots.push_back(slot);
    return input_slots.size() - 1;
  }

  // The next input's shape, which must have this rank.
  const Shape& NextShape(const char* name, size_t rank) const {
    Require(NextShape().size() == rank, name, " must have rank ", rank, ", got shape ",
            NextShape());
    return NextShape();
  }
};

}  // namespace ln

#endif  // LN_OPS_TENSORFLOW_PLAN_H_
