// The op for the products around a sequence, described as ops/tensorflow/plan.h asks.
#ifndef LN_CELLS_TENSORFLOW_MATMUL_PLAN_H_
#define LN_CELLS_TENSORFLOW_MATMUL_PLAN_H_

#include "cells/fields.h"
#include "ops/tensorflow/plan.h"

namespace ln {

// The op's definition allows no other name.
inline int32_t FormNamed(const std::string& name) {
  return name == "a_b" ? LN_A_B : name == "a_bt" ? LN_A_BT : LN_AT_B;
}

class MatmulOp {
 public:
  using Kernel = Matmul;

  explicit MatmulOp(const Attributes& attributes)
      : dtype_(attributes.Type("T")),
        form_(FormNamed(attributes.String("form"))),
        masked_(attributes.Has("num_mask")) {}

  LnMatmulProblem Describe(Plan& plan) const {
    const Shape& a = plan.NextShape("a", 3);
    plan.Input("a", LN_SLOT(LnMatmulTensors, a), a);
    const Shape& b = plan.NextShape("b", form_ == LN_AT_B ? 3 : 2);
    const int64_t k = a[2], n = form_ == LN_A_BT ? b.front() : b.back();
    const Shape grid{a[0], a[1]}, rows{a[0], a[1], n};
    const Shape matrix = form_ == LN_A_BT ? Shape{n, k} : Shape{k, n};
    plan.Input("b", LN_SLOT(LnMatmulTensors, b), form_ == LN_AT_B ? rows : matrix);
    if (masked_) plan.Input("mask", LN_SLOT(LnMatmulTensors, mask), grid);
    plan.outputs.push_back({LN_SLOT(LnMatmulTensors, c), dtype_, form_ == LN_AT_B ? matrix : rows});
    const int32_t code = dtype_ == tf::kDouble ? LN_FLOAT64 : LN_FLOAT32;
    return {sizeof(LnMatmulProblem), code, form_, masked_, Elements(grid), k, n};
  }

 private:
  const tf::DataType dtype_;
  const int32_t form_;
  const bool masked_;
};

}  // namespace ln

#endif  // LN_CELLS_TENSORFLOW_MATMUL_PLAN_H_
