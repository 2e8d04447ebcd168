// What the C API cannot give comes from two C++ adapters, one for a GPU and one for XLA. Each is
// compiled against the running TensorFlow when a kernel first needs it. Another compiler may have
// built the kernels, so only plain data passes between them.
#ifndef LN_OPS_TENSORFLOW_ADAPTER_H_
#define LN_OPS_TENSORFLOW_ADAPTER_H_

#include <cstddef>
#include <cstdint>

namespace ln {

// TensorFlow's global settings.
struct Switches {
  bool tf32 = false, deterministic = false;
};

// An op as a call of ops/xla/handler.h.
struct CustomCall {
  struct Output {
    int slot;      // kNoSlot leaves it empty
    int consumed;  // the input whose buffer it takes, or -1
    int rank;
    const int64_t* sizes;
  };
  const char* kernel;
  const void* problem;
  const int* input_slots;
  const Output* outputs;
  int64_t workspace_bytes;
};

// An adapter exports one as `ln_adapter`. Each `context` is a TF_OpKernelContext.
struct Adapter {
  void (*read_switches)(Switches*);

  // Only for a GPU.
  void* (*stream)(void* context);
  bool (*is_read)(void* context, int output);
  // Calls use(closure, memory), with null if that much memory is not free at once.
  void (*lend)(void* context, int64_t bytes, void (*use)(void* closure, void* memory),
               void* closure);

  // Only for XLA.
  bool (*has_static_shapes)(void* context);
  void (*compile)(void* context, const CustomCall*);
};

}  // namespace ln

#endif  // LN_OPS_TENSORFLOW_ADAPTER_H_
