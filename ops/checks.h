// Argument checks for the C entry points, and the barrier that keeps exceptions inside them.
#ifndef LN_OPS_CHECKS_H_
#define LN_OPS_CHECKS_H_

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <initializer_list>
#include <new>
#include <string>

#include "ops/backend.h"

namespace ln {

inline thread_local std::string last_error;

[[noreturn]] inline void Reject(const char* name, const char* rule, double value) {
  char text[200];
  std::snprintf(text, sizeof text, "%s must be %s, got %.15g", name, rule, value);
  throw Error(LN_INVALID_ARGUMENT, text);
}

inline void CheckPointer(const char* name, const void* pointer, bool needed = true) {
  if (needed && !pointer) throw Error(LN_INVALID_ARGUMENT, std::string(name) + " is NULL");
}

inline void CheckDtypeAndEpsilon(int32_t dtype, double epsilon) {
  if (dtype < LN_FLOAT32 || dtype > LN_BFLOAT16) Reject("dtype", "an LN_* dtype, 0 to 3", dtype);
  if (!(epsilon >= 0 && std::isfinite(epsilon))) Reject("epsilon", "finite and >= 0", epsilon);
}

struct Size {
  const char* name;
  int64_t value;
};

// The bound leaves room to turn any product of the sizes into bytes without overflow.
inline void CheckSizes(std::initializer_list<Size> sizes) {
  double product = 1;
  for (const Size& size : sizes) {
    if (size.value < 0) Reject(size.name, ">= 0", static_cast<double>(size.value));
    if (size.value > 0) product *= static_cast<double>(size.value);
  }
  if (product > 0x1p52) Reject("the product of the sizes", "at most 2^52", product);
}

// A copy of a caller's struct, which must be this version's.
template <class Struct>
Struct Sized(const char* name, const Struct* given) {
  CheckPointer(name, given);
  if (given->size != sizeof(Struct)) {
    Reject((std::string(name) + "->size").c_str(), std::to_string(sizeof(Struct)).c_str(),
           static_cast<double>(given->size));
  }
  return *given;
}

// The runtime to run with, once it is known to hold `workspace_bytes` of scratch.
inline LnRuntime CheckedRuntime(const LnRuntime* given, size_t workspace_bytes) {
  const LnRuntime runtime = given ? Sized("runtime", given) : LnRuntime{};
  if (workspace_bytes == 0) return runtime;
  CheckPointer("workspace", runtime.workspace);
  if (const auto offset = reinterpret_cast<uintptr_t>(runtime.workspace) % 16) {
    Reject("the workspace's address modulo 16", "0", static_cast<double>(offset));
  }
  if (runtime.workspace_bytes < workspace_bytes) {
    Reject("workspace_bytes", ("at least " + std::to_string(workspace_bytes)).c_str(),
           static_cast<double>(runtime.workspace_bytes));
  }
  return runtime;
}

template <class Body>
int Guarded(Body body) {
  try {
    body();
    return LN_OK;
  } catch (const Error& error) {
    last_error = error.what();
    return error.status;
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";
    return LN_OUT_OF_MEMORY;
  }
}

// The two kinds of entry point. `read_problem` and `read_tensors` check a caller's struct, and
// return it as the backend takes it.
template <class Problem>
size_t WorkspaceEntry(const Problem* problem, Problem (*read_problem)(const Problem*),
                      size_t (*workspace)(const Problem&)) {
  size_t bytes = 0;
  Guarded([&] { bytes = workspace(read_problem(problem)); });
  return bytes;
}

template <class Problem, class Tensors>
int KernelEntry(const Problem* problem, Problem (*read_problem)(const Problem*),
                const Tensors* tensors, Tensors (*read_tensors)(const Problem&, const Tensors*),
                const LnRuntime* runtime, size_t (*workspace)(const Problem&),
                void (*run)(const Problem&, const Tensors&, const LnRuntime&)) {
  return Guarded([&] {
    const Problem p = read_problem(problem);
    const Tensors t = read_tensors(p, tensors);
    run(p, t, CheckedRuntime(runtime, workspace(p)));
  });
}

}  // namespace ln

#endif  // LN_OPS_CHECKS_H_
