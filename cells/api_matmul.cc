// The entry points of ln_matmul_v2, compiled into both the CPU and the CUDA library.
#include "cells/backend.h"
#include "ops/checks.h"

namespace backend = ln::backend;

static LnMatmulProblem ReadProblem(const LnMatmulProblem* given) {
  const auto p = ln::Sized("problem", given);
  if (p.dtype != LN_FLOAT32 && p.dtype != LN_FLOAT64) {
    ln::Reject("dtype", "LN_FLOAT32 or LN_FLOAT64", p.dtype);
  }
  if (p.form < LN_A_B || p.form > LN_AT_B) ln::Reject("form", "LN_A_B, LN_A_BT or LN_AT_B", p.form);
  ln::CheckSizes({{"rows", p.rows}, {"a_columns", p.a_columns}, {"c_columns", p.c_columns}});
  return p;
}

static LnMatmulTensors ReadTensors(const LnMatmulProblem& p, const LnMatmulTensors* given) {
  auto t = ln::Sized("tensors", given);
  const bool sums_rows = p.form == LN_AT_B;
  ln::CheckPointer("a", t.a, p.rows && p.a_columns);
  ln::CheckPointer("b", t.b, (sums_rows ? p.rows : p.a_columns) && p.c_columns);
  ln::CheckPointer("c", t.c, (sums_rows ? p.a_columns : p.rows) && p.c_columns);
  ln::CheckPointer("mask", t.mask, p.masked && p.rows);
  if (!p.masked) t.mask = nullptr;
  return t;
}

size_t ln_matmul_v2_workspace(const LnMatmulProblem* problem) {
  return ln::WorkspaceEntry(problem, ReadProblem, backend::MatmulWorkspace);
}

int ln_matmul_v2(const LnMatmulProblem* problem, const LnMatmulTensors* tensors,
                 const LnRuntime* runtime) {
  return ln::KernelEntry(problem, ReadProblem, tensors, ReadTensors, runtime,
                         backend::MatmulWorkspace, backend::Matmul);
}

int ln_matmul_prepare(const LnMatmulProblem* problem, const LnRuntime* runtime) {
  return ln::Guarded([&] {
    ReadProblem(problem);
    backend::PrepareMatmul(ln::CheckedRuntime(runtime, 0));
  });
}
