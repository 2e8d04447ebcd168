// What the shims for version 0.1's entry points share. Each file supplies its `Upgrade` overloads.
#ifndef LN_OPS_API_0_1_H_
#define LN_OPS_API_0_1_H_

#include "ops/ln_ops.h"

namespace ln {

inline LnRuntime RuntimeOf(const LnContext* context) {
  const LnContext c = context ? *context : LnContext{};
  return {sizeof(LnRuntime), c.run_tasks,       c.pool,    c.threads,      c.stream,
          c.workspace,       c.workspace_bytes, c.product, c.product_state};
}

// A 0.1 struct as its successor. NULL stays NULL, for the entry point to reject.
template <class Struct>
class Upgraded {
 public:
  template <class Old>
  explicit Upgraded(const Old* old) : given_(old), value_(old ? Upgrade(*old) : Struct{}) {
    value_.size = sizeof value_;
  }
  const Struct* get() const { return given_ ? &value_ : nullptr; }

 private:
  bool given_;
  Struct value_;
};

template <class Problem, class Old>
size_t Shim(size_t (*workspace)(const Problem*), const Old* problem) {
  return workspace(Upgraded<Problem>(problem).get());
}

template <class Problem, class Tensors, class OldProblem, class OldTensors>
int Shim(int (*run)(const Problem*, const Tensors*, const LnRuntime*), const OldProblem* problem,
         const OldTensors* tensors, const LnContext* context) {
  const LnRuntime runtime = RuntimeOf(context);
  return run(Upgraded<Problem>(problem).get(), Upgraded<Tensors>(tensors).get(), &runtime);
}

}  // namespace ln

#endif  // LN_OPS_API_0_1_H_
