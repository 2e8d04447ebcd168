// How an adapter calls the kernel libraries. It needs no framework's headers.
#ifndef LN_OPS_ADAPTER_LIBRARY_H_
#define LN_OPS_ADAPTER_LIBRARY_H_

#include <string>

#include "ops/adapter/dynamic.h"
#include "ops/ln_ops.h"

namespace ln {

// The kernel libraries are opened by path rather than linked: both export the same names, and a
// cached adapter then works wherever the package is installed.
struct Library {
  void* handle = nullptr;
  std::string obstacle = "no kernel library was loaded";
  // Python's first-use check of a layer on this device. It gives null, or what is wrong.
  const char* (*check)(const void* problem, const char* device) = nullptr;
};
inline Library cpu_library, gpu_library;

// Python calls this once for each device type, before any op runs. If `path` is null, ops on that
// device type fail with `obstacle`.
extern "C" LN_API void ln_adapter_use_library(int gpu, const char* path, const char* obstacle) {
  Library& library = gpu ? gpu_library : cpu_library;
  if (!path) library.obstacle = obstacle;
  library.handle = path ? OpenLibrary(path, library.obstacle) : nullptr;
}

extern "C" LN_API void ln_adapter_use_check(int gpu, decltype(Library::check) check) {
  (gpu ? gpu_library : cpu_library).check = check;
}

// Declares the class that stands for the C function ln_<name>_v2 in the templates here.
#define LN_KERNEL(Class, name, ProblemStruct, TensorsStruct, prepare) \
  struct Class {                                                      \
    using Problem = ProblemStruct;                                    \
    using Tensors = TensorsStruct;                                    \
    static constexpr char kName[] = #name;                            \
    static constexpr const char* kPrepare = prepare;                  \
  }

// The C functions of one kernel. They are null if the library is not loaded.
template <class Kernel>
class Function {
  using Problem = typename Kernel::Problem;

 public:
  static const Function& On(bool gpu) {
    static const Function cpu_function(cpu_library), gpu_function(gpu_library);
    return gpu ? gpu_function : cpu_function;
  }

  size_t PreparationBytes(const Problem& problem) const {
    return preparation_bytes_ ? preparation_bytes_(&problem) : 0;
  }
  int Prepare(const Problem& problem, const LnRuntime& runtime) const {
    return prepare_ ? prepare_(&problem, &runtime) : LN_OK;
  }

  const Library& library;
  size_t (*workspace)(const Problem*) = nullptr;
  int (*run)(const Problem*, const void* tensors, const LnRuntime*) = nullptr;
  const char* (*last_error)() = nullptr;

 private:
  explicit Function(const Library& library) : library(library) {
    if (!library.handle) return;
    const std::string name = std::string("ln_") + Kernel::kName + "_v2";
    Find(name + "_workspace", workspace);
    Find(name, run);
    Find("ln_last_error", last_error);
    if (!Kernel::kPrepare) return;
    Find(Kernel::kPrepare, prepare_);
    Find(std::string(Kernel::kPrepare) + "_workspace", preparation_bytes_);
  }

  template <class Pointer>
  void Find(const std::string& name, Pointer& pointer) {
    pointer = reinterpret_cast<Pointer>(FindSymbol(library.handle, name.c_str()));
  }

  int (*prepare_)(const Problem*, const LnRuntime*) = nullptr;
  size_t (*preparation_bytes_)(const Problem*) = nullptr;
};

// After its size, a tensors struct holds only pointers, so a field is known by its position.
#define LN_SLOT(Tensors, field) static_cast<int>(offsetof(Tensors, field) / sizeof(void*))

inline constexpr int kNoSlot = -1;  // for a tensor that the kernel is not given

template <class Tensors>
struct Slots {
  static constexpr int kCount = sizeof(Tensors) / sizeof(void*);

  const void*& operator[](int slot) { return pointers[slot - 1]; }

  size_t size = sizeof(Tensors);
  const void* pointers[kCount - 1] = {};
};

}  // namespace ln

#endif  // LN_OPS_ADAPTER_LIBRARY_H_
