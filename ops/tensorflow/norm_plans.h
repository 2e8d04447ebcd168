// LnLayersNorm and its gradient, described as plan.h asks.
#ifndef LN_OPS_TENSORFLOW_NORM_PLANS_H_
#define LN_OPS_TENSORFLOW_NORM_PLANS_H_

#include "absl/algorithm/container.h"
#include "ops/fields.h"
#include "ops/tensorflow/plan.h"

namespace ln {

inline int64_t FirstAxis(int64_t axis, int64_t count, int rank) {
  const int64_t first = axis < 0 ? axis + rank : axis;
  Require(first >= 0 && first < rank && count <= rank - first, "axis ", axis, " with axis_count ",
          count, " is out of range for x of rank ", rank);
  return first;
}

class NormBase {
 protected:
  explicit NormBase(const Attributes& attributes)
      : types_(attributes),
        axis_(attributes.Get<int64_t>("axis")),
        axis_count_(attributes.Get<int64_t>("axis_count")),
        rms_(attributes.Get<bool>("rms")),
        epsilon_(attributes.Epsilon()),
        unread_(attributes.Get<std::vector<std::string>>("unread")) {}

  struct Shapes {
    tf::TensorShape x, parameter, stats;
    LnNormProblem problem;
  };

  // Reads the next input's shape as that of x.
  Shapes ReadShapes(const Plan& plan) const {
    const tf::TensorShape& x = plan.NextShape();
    const int64_t first = FirstAxis(axis_, axis_count_, x.dims());
    const auto sizes = x.dim_sizes();
    const auto all = absl::MakeConstSpan(sizes);
    const tf::TensorShape parameter = Shape(all.subspan(first, axis_count_));
    const int64_t outer = Shape(all.subspan(0, first)).num_elements();
    const int64_t inner = Shape(all.subspan(first + axis_count_)).num_elements();
    return {x,
            parameter,
            Shape({2, outer, inner}),
            {sizeof(LnNormProblem), types_.code, rms_, outer, parameter.num_elements(), inner,
             epsilon_}};
  }

  // The slot of an output that the `unread` attribute may leave out.
  int UnlessUnread(const char* name, int slot) const {
    return absl::c_linear_search(unread_, name) ? Plan::kNone : slot;
  }

  const Types types_;

 private:
  const int64_t axis_, axis_count_;
  const bool rms_;
  const double epsilon_;
  const std::vector<std::string> unread_;
};

class NormOp : NormBase {
 public:
  using Kernel = NormForward;

  explicit NormOp(const Attributes& attributes)
      : NormBase(attributes),
        residual_(attributes.Has("num_residual")),
        gamma_(HasParameter(attributes, "Tgamma")),
        beta_(HasParameter(attributes, "Tbeta")) {}

  LnNormProblem Describe(Plan& plan) const {
    using T = LnNormForwardTensors;
    const Shapes shapes = ReadShapes(plan);
    const int x = plan.Input("x", LN_SLOT(T, x), shapes.x);
    plan.outputs.push_back({LN_SLOT(T, y), types_.stored, shapes.x, x});
    plan.outputs.push_back(
        {UnlessUnread("stats", LN_SLOT(T, stats)), types_.wide, shapes.stats, Plan::kNone, 0});
    if (residual_) {
      const int residual = plan.Input("residual", LN_SLOT(T, residual), shapes.x);
      plan.outputs.push_back(
          {UnlessUnread("sum", LN_SLOT(T, sum)), types_.stored, shapes.x, residual, 1});
    }
    if (gamma_) plan.Input("gamma", LN_SLOT(T, gamma), shapes.parameter);
    if (beta_) plan.Input("beta", LN_SLOT(T, beta), shapes.parameter);
    return shapes.problem;
  }

 private:
  bool HasParameter(const Attributes& attributes, const char* name) const {
    const auto dtypes = attributes.Get<tf::DataTypeVector>(name);
    Require(dtypes.size() <= 1, name, " must list at most one type, got ", dtypes.size());
    if (!dtypes.empty()) types_.CheckWide(name, dtypes[0]);
    return !dtypes.empty();
  }

  const bool residual_, gamma_, beta_;
};

class NormGradOp : NormBase {
 public:
  using Kernel = NormBackward;

  explicit NormGradOp(const Attributes& attributes)
      : NormBase(attributes), gamma_(attributes.Has("num_gamma")) {}

  LnNormProblem Describe(Plan& plan) const {
    using T = LnNormBackwardTensors;
    const Shapes shapes = ReadShapes(plan);
    plan.Input("x", LN_SLOT(T, x), shapes.x);
    const int dy = plan.Input("dy", LN_SLOT(T, dy), shapes.x);
    plan.Input("stats", LN_SLOT(T, stats), shapes.stats);
    if (gamma_) plan.Input("gamma", LN_SLOT(T, gamma), shapes.parameter);
    plan.outputs.push_back({LN_SLOT(T, dx), types_.stored, shapes.x, dy});
    plan.outputs.push_back({UnlessUnread("dgamma", LN_SLOT(T, dgamma)), types_.wide,
                            shapes.parameter, Plan::kNone, 0});
    plan.outputs.push_back(
        {UnlessUnread("dbeta", LN_SLOT(T, dbeta)), types_.wide, shapes.parameter, Plan::kNone, 1});
    return shapes.problem;
  }

 private:
  const bool gamma_;
};

}  // namespace ln

#endif  // LN_OPS_TENSORFLOW_NORM_PLANS_H_
