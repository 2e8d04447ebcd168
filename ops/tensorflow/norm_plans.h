// LnLayersNorm and its gradient, described as plan.h asks.
#ifndef LN_OPS_TENSORFLOW_NORM_PLANS_H_
#define LN_OPS_TENSORFLOW_NORM_PLANS_H_

#include "ops/fields.h"
#include "ops/tensorflow/plan.h"

namespace ln {

class NormBase {
 protected:
  explicit NormBase(const Attributes& attributes)
      : types_(attributes),
        axis_(attributes.Int("axis")),
        axis_count_(attributes.Int("axis_count")),
        rms_(attributes.Bool("rms")),
        epsilon_(attributes.Epsilon()) {}

  struct Shapes {
    Shape x, parameter, stats;
    LnNormProblem problem;
  };

  // Reads the next input's shape as that of x.
  Shapes ReadShapes(const Plan& plan) const {
    const Shape& x = plan.NextShape();
    const int64_t rank = x.size(), first = axis_ < 0 ? axis_ + rank : axis_;
    Require(first >= 0 && first < rank && axis_count_ <= rank - first, "axis ", axis_,
            " with axis_count ", axis_count_, " is out of range for x of rank ", rank);
    const auto begin = x.begin() + first, end = begin + axis_count_;
    const Shape parameter(begin, end);
    const int64_t outer = Elements(Shape(x.begin(), begin)), inner = Elements(Shape(end, x.end()));
    return {
        x,
        parameter,
        {2, outer, inner},
        {sizeof(LnNormProblem), types_.code, rms_, outer, Elements(parameter), inner, epsilon_}};
  }

  // The slot of an output that the `unread` attribute may leave out.
  static int UnlessUnread(const Attributes& attributes, const char* name, int slot) {
    return attributes.IsUnread(name) ? Plan::kNone : slot;
  }

  const Types types_;

 private:
  const int64_t axis_, axis_count_;
  const bool rms_;
  const double epsilon_;
};

class NormOp : NormBase {
  using T = LnNormForwardTensors;

 public:
  using Kernel = NormForward;

  explicit NormOp(const Attributes& attributes)
      : NormBase(attributes),
        residual_(attributes.Has("num_residual")),
        gamma_(HasParameter(attributes, "Tgamma")),
        beta_(HasParameter(attributes, "Tbeta")),
        stats_(UnlessUnread(attributes, "stats", LN_SLOT(T, stats))),
        sum_(UnlessUnread(attributes, "sum", LN_SLOT(T, sum))) {}

  LnNormProblem Describe(Plan& plan) const {
    const Shapes shapes = ReadShapes(plan);
    const int x = plan.Input("x", LN_SLOT(T, x), shapes.x);
    plan.outputs.push_back({LN_SLOT(T, y), types_.stored, shapes.x, x});
    plan.outputs.push_back({stats_, types_.wide, shapes.stats, Plan::kNone, 0});
    if (residual_) {
      const int residual = plan.Input("residual", LN_SLOT(T, residual), shapes.x);
      plan.outputs.push_back({sum_, types_.stored, shapes.x, residual, 1});
    }
    if (gamma_) plan.Input("gamma", LN_SLOT(T, gamma), shapes.parameter);
    if (beta_) plan.Input("beta", LN_SLOT(T, beta), shapes.parameter);
    return shapes.problem;
  }

 private:
  bool HasParameter(const Attributes& attributes, const char* name) const {
    const auto dtypes = attributes.TypeList(name);
    Require(dtypes.size() <= 1, name, " must list at most one type, got ", dtypes.size());
    if (!dtypes.empty()) types_.CheckWide(name, dtypes[0]);
    return !dtypes.empty();
  }

  const bool residual_, gamma_, beta_;
  const int stats_, sum_;
};

class NormGradOp : NormBase {
  using T = LnNormBackwardTensors;

 public:
  using Kernel = NormBackward;

  explicit NormGradOp(const Attributes& attributes)
      : NormBase(attributes),
        gamma_(attributes.Has("num_gamma")),
        dgamma_(UnlessUnread(attributes, "dgamma", LN_SLOT(T, dgamma))),
        dbeta_(UnlessUnread(attributes, "dbeta", LN_SLOT(T, dbeta))) {}

  LnNormProblem Describe(Plan& plan) const {
    const Shapes shapes = ReadShapes(plan);
    plan.Input("x", LN_SLOT(T, x), shapes.x);
    const int dy = plan.Input("dy", LN_SLOT(T, dy), shapes.x);
    plan.Input("stats", LN_SLOT(T, stats), shapes.stats);
    if (gamma_) plan.Input("gamma", LN_SLOT(T, gamma), shapes.parameter);
    plan.outputs.push_back({LN_SLOT(T, dx), types_.stored, shapes.x, dy});
    plan.outputs.push_back({dgamma_, types_.wide, shapes.parameter, Plan::kNone, 0});
    plan.outputs.push_back({dbeta_, types_.wide, shapes.parameter, Plan::kNone, 1});
    return shapes.problem;
  }

 private:
  const bool gamma_;
  const int dgamma_, dbeta_;
};

}  // namespace ln

#endif  // LN_OPS_TENSORFLOW_NORM_PLANS_H_
