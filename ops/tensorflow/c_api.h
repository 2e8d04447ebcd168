// The part of TensorFlow's stable C API that the ops use. It is declared here and found at run
// time, so building needs no TensorFlow, and one binary serves every release.
#ifndef LN_OPS_TENSORFLOW_C_API_H_
#define LN_OPS_TENSORFLOW_C_API_H_

#include <cstdint>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <vector>

#include "ops/adapter/dynamic.h"

#if defined(_WIN32)
#include <psapi.h>
#elif defined(__APPLE__)
#include <mach-o/dyld.h>
#else
#include <link.h>
#endif

namespace ln::tf {

// TF_OpDefinitionBuilder, TF_KernelBuilder, TF_OpKernelConstruction, TF_OpKernelContext,
// TF_ShapeInferenceContext, TF_ShapeHandle, TF_Status and TF_Tensor.
struct OpBuilder;
struct KernelBuilder;
struct Node;
struct Context;
struct Inference;
struct ShapeHandle;
struct Status;
struct Tensor;

enum DataType : int { kFloat = 1, kDouble = 2, kUint8 = 4, kBfloat16 = 14, kHalf = 19 };
enum Code : int {
  kOk = 0,
  kInvalidArgument = 3,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kUnimplemented = 12,
  kInternal = 13,
};

struct StringView {
  const char* data;
  size_t size;
};

struct AllocatorAttributes {
  size_t size = sizeof(size_t) + 1;  // up to the end of the last field
  unsigned char on_host = 0;
};

// Each function's result, its name after "TF_", and its parameters.
#define LN_TF_FUNCTIONS(X)                                                                         \
  X(Status*, NewStatus)                                                                            \
  X(void, DeleteStatus, Status*)                                                                   \
  X(void, SetStatus, Status*, Code, const char*)                                                   \
  X(Code, GetCode, const Status*)                                                                  \
  X(const char*, Message, const Status*)                                                           \
  X(OpBuilder*, NewOpDefinitionBuilder, const char*)                                               \
  X(void, OpDefinitionBuilderAddAttr, OpBuilder*, const char*)                                     \
  X(void, OpDefinitionBuilderAddInput, OpBuilder*, const char*)                                    \
  X(void, OpDefinitionBuilderAddOutput, OpBuilder*, const char*)                                   \
  X(void, OpDefinitionBuilderSetShapeInferenceFunction, OpBuilder*, void (*)(Inference*, Status*)) \
  X(void, RegisterOpDefinition, OpBuilder*, Status*)                                               \
  X(ShapeHandle*, NewShapeHandle)                                                                  \
  X(void, DeleteShapeHandle, ShapeHandle*)                                                         \
  X(void, ShapeInferenceContextGetInput, Inference*, int, ShapeHandle*, Status*)                   \
  X(void, ShapeInferenceContextSetOutput, Inference*, int, ShapeHandle*, Status*)                  \
  X(void, ShapeInferenceContextSetUnknownShape, Inference*, Status*)                               \
  X(KernelBuilder*, NewKernelBuilder, const char* op, const char* device, void* (*)(Node*),        \
    void (*)(void*, Context*), void (*)(void*))                                                    \
  X(void, RegisterKernelBuilder, const char*, KernelBuilder*, Status*)                             \
  X(void, OpKernelConstruction_Failure, Node*, Status*)                                            \
  X(void, OpKernelConstruction_GetAttrSize, Node*, const char*, int32_t* count, int32_t* bytes,    \
    Status*)                                                                                       \
  X(void, OpKernelConstruction_GetAttrBool, Node*, const char*, unsigned char*, Status*)           \
  X(void, OpKernelConstruction_GetAttrFloat, Node*, const char*, float*, Status*)                  \
  X(void, OpKernelConstruction_GetAttrInt64, Node*, const char*, int64_t*, Status*)                \
  X(void, OpKernelConstruction_GetAttrType, Node*, const char*, DataType*, Status*)                \
  X(void, OpKernelConstruction_GetAttrTypeList, Node*, const char*, DataType*, int, Status*)       \
  X(void, OpKernelConstruction_GetAttrString, Node*, const char*, char*, size_t, Status*)          \
  X(void, OpKernelConstruction_GetAttrStringList, Node*, const char*, char**, size_t* lengths,     \
    int count, void* storage, size_t bytes, Status*)                                               \
  X(void, OpKernelContext_Failure, Context*, Status*)                                              \
  X(StringView, GetDeviceName, Context*)                                                           \
  X(int, NumInputs, Context*)                                                                      \
  X(void, GetInput, Context*, int, Tensor**, Status*)                                              \
  X(void, SetOutput, Context*, int, const Tensor*, Status*)                                        \
  X(Tensor*, ForwardInputOrAllocateOutput, Context*, const int* inputs, int count, int output,     \
    const int64_t* sizes, int rank, int* forwarded, Status*)                                       \
  X(Tensor*, AllocateTemp, Context*, DataType, const int64_t* sizes, int rank,                     \
    AllocatorAttributes*, Status*)                                                                 \
  X(Tensor*, NewTensor, DataType, const int64_t* sizes, int rank, void* data, size_t bytes,        \
    void (*release)(void* data, size_t bytes, void*), void*)                                       \
  X(void, DeleteTensor, Tensor*)                                                                   \
  X(int, NumDims, const Tensor*)                                                                   \
  X(int64_t, Dim, const Tensor*, int)                                                              \
  X(void*, TensorData, const Tensor*)                                                              \
  X(size_t, DataTypeSize, DataType)

#define LN_TF_DECLARE(Result, name, ...) inline Result (*name)(__VA_ARGS__);
LN_TF_FUNCTIONS(LN_TF_DECLARE)

// The loaded libraries that may hold the C API.
inline std::vector<void*> Candidates() {
#ifdef _WIN32  // There the file's name has changed between releases.
  DWORD bytes = 0;
  EnumProcessModules(GetCurrentProcess(), nullptr, 0, &bytes);
  std::vector<HMODULE> modules(bytes / sizeof(HMODULE));
  EnumProcessModules(GetCurrentProcess(), modules.data(), bytes, &bytes);
  return {modules.begin(), modules.end()};
#else
  std::vector<std::string> paths;
#ifdef __APPLE__
  for (uint32_t i = 0; const char* path = _dyld_get_image_name(i); ++i) paths.push_back(path);
#else
  const auto add = [](dl_phdr_info* library, size_t, void* list) {
    static_cast<std::vector<std::string>*>(list)->push_back(library->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(add, &paths);
#endif
  std::vector<void*> libraries;
  for (const std::string& path : paths) {
    if (path.find("/libtensorflow_framework.") == path.npos) continue;
    libraries.push_back(dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD));
  }
  return libraries;
#endif
}

// Finds the functions, once. Returns the name of one that this TensorFlow lacks, or null.
inline const char* Missing() {
  static const char* const missing = []() -> const char* {
    for (void* const library : Candidates()) {
      if (!library || !FindSymbol(library, "TF_NewKernelBuilder")) continue;
#define LN_TF_FIND(Result, name, ...)                                        \
  name = reinterpret_cast<decltype(name)>(FindSymbol(library, "TF_" #name)); \
  if (!name) return "TF_" #name;
      LN_TF_FUNCTIONS(LN_TF_FIND)
      return nullptr;
    }
    return "TF_NewKernelBuilder";
  }();
  return missing;
}

struct Deleter {
  void operator()(Status* status) const { DeleteStatus(status); }
  void operator()(Tensor* tensor) const { DeleteTensor(tensor); }
  void operator()(ShapeHandle* shape) const { DeleteShapeHandle(shape); }
};

template <class T>
using Owned = std::unique_ptr<T, Deleter>;

struct Error : std::runtime_error {
  Error(Code code, const std::string& message) : runtime_error(message), code(code) {}
  Code code;
};

inline void Check(const Status* status) {
  if (const Code code = GetCode(status)) throw Error(code, Message(status));
}

// Runs body(status), and passes what it throws to `fail`. No exception may reach TensorFlow.
template <class Owner, class Body>
void Guarded(Owner* owner, void (*fail)(Owner*, Status*), Body body) {
  const Owned<Status> status(NewStatus());
  try {
    return body(status.get());
  } catch (const Error& error) {
    SetStatus(status.get(), error.code, error.what());
  } catch (const std::bad_alloc&) {
    SetStatus(status.get(), kResourceExhausted, "out of memory");
  } catch (const std::exception& error) {
    SetStatus(status.get(), kInternal, error.what());
  }
  fail(owner, status.get());
}

}  // namespace ln::tf

#endif  // LN_OPS_TENSORFLOW_C_API_H_
