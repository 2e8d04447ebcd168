// The step and sequence ops and their gradients, described as ops/tensorflow/plan.h asks.
#ifndef LN_CELLS_TENSORFLOW_CELL_PLANS_H_
#define LN_CELLS_TENSORFLOW_CELL_PLANS_H_

#include "cells/fields.h"
#include "cells/kinds.h"
#include "ops/tensorflow/plan.h"
#include "tensorflow/core/util/determinism.h"
#include "tsl/platform/tensor_float_32_utils.h"

#define LN_CELL_SLOT(field) LN_SLOT(LnCellTensors, field)

namespace ln {

class CellBase {
 protected:
  explicit CellBase(const Attributes& attributes)
      : types_(attributes), zoneout_(attributes.Has("num_zoneout")) {
    options_.kind = KindNamed(attributes.Get<std::string>("cell"));
    options_.dtype = types_.code;
    options_.normalize_input = attributes.Get<bool>("normalize_input");
    options_.normalize_carry = attributes.Get<bool>("normalize_carry");
    options_.epsilon = attributes.Epsilon();
    const int states = attributes.Get<int>("num_states"),
              params = attributes.Get<int>("num_params");
    const int wanted = Params(options_).size();
    Require(states == kind().states, "states must hold ", kind().states, " tensors, got ", states);
    Require(params == wanted, "params must hold ", wanted, " tensors, got ", params);
  }

  const Kind& kind() const { return KindOf(options_); }

  // Every op starts with the inputs states, params and zoneout. This declares the first two.
  LnCellProblem StatesAndParams(Plan& plan) const {
    const tf::TensorShape& h = plan.NextShape("states[0]", 2);
    Require(h.dim_size(1) >= 1 && h.dim_size(1) < 1 << 30,
            "states[0] must have between 1 and 2^30 units, got ", h.dim_size(1));
    LnCellProblem p = options_;
    p.batch = h.dim_size(0);
    p.units = h.dim_size(1);
    StateInputs(plan, p, "each of states", LN_CELL_SLOT(h));
    for (const Param& param : Params(p)) plan.Input(param.name, param.slot, param.shape);
    return p;
  }

  // Returns the LN_ZONEOUT_* mode.
  int32_t Zoneout(Plan& plan, const tf::TensorShape& each) const {
    if (!zoneout_) return LN_ZONEOUT_NONE;
    const bool scalar = plan.NextShape().dims() == 0;
    plan.Input("zoneout, unless a scalar,", LN_CELL_SLOT(zoneout),
               scalar ? tf::TensorShape() : each);
    return scalar ? LN_ZONEOUT_SCALAR : LN_ZONEOUT_EACH;
  }

  // In the C struct, the field for c always follows that for h.
  void StateInputs(Plan& plan, const LnCellProblem& p, const char* name, int slot) const {
    for (int i = 0; i < kind().states; ++i) plan.Input(name, slot + i, Shape({p.batch, p.units}));
  }

  void StateOutputs(Plan& plan, const LnCellProblem& p, int slot) const {
    for (int i = 0; i < kind().states; ++i) {
      plan.outputs.push_back({slot + i, types_.stored, Shape({p.batch, p.units})});
    }
  }

  // Every gradient op starts with the outputs dstates and dparams.
  void StateAndParamGradients(Plan& plan, const LnCellProblem& p) const {
    StateOutputs(plan, p, LN_CELL_SLOT(dh));
    for (const Param& param : Params(p)) {
      plan.outputs.push_back({param.gradient_slot, types_.wide, param.shape});
    }
  }

  const Types types_;
  const bool zoneout_;
  LnCellProblem options_{sizeof(LnCellProblem)};  // what the attributes give

 private:
  struct Param {
    const char* name;
    int slot, gradient_slot;
    tf::TensorShape shape;
  };

  static int32_t KindNamed(const std::string& name) {
    const Kind* found = std::find_if(kKinds, kKinds + kKindCount,
                                     [&](const Kind& kind) { return name == kind.name; });
    Require(found != kKinds + kKindCount, "cell must name a kind of cell, got '", name, "'");
    return found - kKinds;
  }

  // The `params` list.
  static absl::InlinedVector<Param, 5> Params(const LnCellProblem& p) {
#define LN_PARAM(name, ...) \
  params.push_back({#name, LN_CELL_SLOT(name), LN_CELL_SLOT(d##name), Shape({__VA_ARGS__})})
    absl::InlinedVector<Param, 5> params;
    const int rows = KindOf(p).bias_rows;
    if (p.normalize_input) LN_PARAM(input_gamma, GateWidth(p));
    LN_PARAM(recurrent_gamma, GateWidth(p));
    rows == 1 ? LN_PARAM(bias, GateWidth(p)) : LN_PARAM(bias, rows, GateWidth(p));
    if (KindOf(p).state_norm) LN_PARAM(state_gamma, p.units), LN_PARAM(state_beta, p.units);
    return params;
#undef LN_PARAM
  }
};

class StepOp : protected CellBase {
 public:
  using Kernel = StepForward;

  explicit StepOp(const Attributes& attributes) : CellBase(attributes) {}

  LnCellProblem Describe(Plan& plan) const {
    const LnCellProblem p = Inputs(plan);
    StateOutputs(plan, p, LN_CELL_SLOT(new_h));
    return p;
  }

 protected:
  LnCellProblem Inputs(Plan& plan) const {
    LnCellProblem p = StatesAndParams(plan);
    p.zoneout = Zoneout(plan, Shape({p.batch, p.units}));
    plan.Input("xw", LN_CELL_SLOT(xw), Shape({p.batch, GateWidth(p)}));
    plan.Input("hu", LN_CELL_SLOT(hu), Shape({p.batch, GateWidth(p)}));
    return p;
  }
};

class StepGradOp : StepOp {
 public:
  using Kernel = StepBackward;

  explicit StepGradOp(const Attributes& attributes) : StepOp(attributes) {}

  LnCellProblem Describe(Plan& plan) const {
    const LnCellProblem p = Inputs(plan);
    StateInputs(plan, p, "each of dnew_states", LN_CELL_SLOT(dnew_h));
    StateAndParamGradients(plan, p);
    for (const int slot : {LN_CELL_SLOT(dxw), LN_CELL_SLOT(dhu)}) {
      plan.outputs.push_back({slot, types_.stored, Shape({p.batch, GateWidth(p)})});
    }
    return p;
  }
};

class SequenceBase : protected CellBase {
 protected:
  explicit SequenceBase(const Attributes& attributes)
      : CellBase(attributes),
        dropout_(attributes.Has("num_dropout")),
        mask_(attributes.Has("num_mask")),
        reset_(attributes.Has("num_reset")) {
    options_.time_major = attributes.Get<bool>("time_major");
    options_.reverse = attributes.Get<bool>("reverse");
    options_.zero_masked_output = attributes.Get<bool>("zero_masked_output");
    options_.return_sequences = attributes.Get<bool>("return_sequences");
    options_.max_gradient_growth = attributes.Get<float>("max_gradient_growth");
  }

  struct Layout {
    LnCellProblem problem;
    tf::TensorShape grid, wide, narrow, y;  // [B, S], [B, S, G], [B, S, H], and that or [B, H]
    tf::TensorShape saved_products, saved_h, saved_c;  // flat
    int xw;
  };

  // All but `reset`, which comes last in both ops.
  Layout Inputs(Plan& plan) const {
    Layout layout{StatesAndParams(plan)};
    LnCellProblem& p = layout.problem;
    const tf::TensorShape& xw = plan.input_shapes[plan.input_slots.size() + zoneout_];
    Require(xw.dims() == 3, "xw must have rank 3, got rank ", xw.dims());
    p.steps = xw.dim_size(p.time_major ? 0 : 1);
    p.allow_tf32 = tsl::tensor_float_32_execution_enabled();
    p.recurrence = tf::OpDeterminismRequired() ? LN_RECURRENCE_REPEATABLE : LN_RECURRENCE_AUTO;
    const int64_t first = p.time_major ? p.steps : p.batch,
                  second = p.time_major ? p.batch : p.steps;
    const tf::TensorShape state = Shape({p.batch, p.units});
    layout.grid = Shape({first, second});
    layout.wide = Shape({first, second, GateWidth(p)});
    layout.narrow = Shape({first, second, p.units});
    layout.y = p.return_sequences ? layout.narrow : state;
    layout.saved_products = Shape({layout.wide.num_elements()});
    layout.saved_h = Shape({layout.narrow.num_elements()});
    layout.saved_c = kind().states > 1 ? layout.saved_h : Shape({0});

    p.zoneout = Zoneout(plan, layout.narrow);
    layout.xw = plan.Input("xw", LN_CELL_SLOT(xw), layout.wide);
    plan.Input("recurrent_kernel", LN_CELL_SLOT(recurrent_kernel), Shape({p.units, GateWidth(p)}));
    if (dropout_) plan.Input("dropout", LN_CELL_SLOT(dropout), state);
    if (mask_) plan.Input("mask", LN_CELL_SLOT(mask), layout.grid);
    return layout;
  }

  void ResetInput(Plan& plan, const Layout& layout) const {
    if (reset_) plan.Input("reset", LN_CELL_SLOT(reset), layout.grid);
  }

 private:
  const bool dropout_, mask_, reset_;
};

class SequenceOp : SequenceBase {
 public:
  using Kernel = SequenceForward;

  explicit SequenceOp(const Attributes& attributes)
      : SequenceBase(attributes), save_(attributes.Get<bool>("save")) {}

  LnCellProblem Describe(Plan& plan) const {
    const Layout layout = Inputs(plan);
    ResetInput(plan, layout);
    plan.outputs.push_back({LN_CELL_SLOT(y), types_.stored, layout.y});
    StateOutputs(plan, layout.problem, LN_CELL_SLOT(new_h));
    const auto saved = [&](int slot, const tf::TensorShape& shape) {
      plan.outputs.push_back({save_ ? slot : Plan::kNone, types_.stored, shape, Plan::kNone, 0});
    };
    saved(LN_CELL_SLOT(saved_products), layout.saved_products);
    saved(LN_CELL_SLOT(saved_h), layout.saved_h);
    saved(LN_CELL_SLOT(saved_c), layout.saved_c);
    return layout.problem;
  }

 private:
  const bool save_;
};

class SequenceGradOp : SequenceBase {
 public:
  using Kernel = SequenceBackward;

  explicit SequenceGradOp(const Attributes& attributes) : SequenceBase(attributes) {}

  LnCellProblem Describe(Plan& plan) const {
    const Layout layout = Inputs(plan);
    plan.Input("dy", LN_CELL_SLOT(dy), layout.y);
    StateInputs(plan, layout.problem, "each of dlast_states", LN_CELL_SLOT(dnew_h));
    const int products =
        plan.Input("saved_products", LN_CELL_SLOT(saved_products), layout.saved_products);
    const int h = plan.Input("saved_h", LN_CELL_SLOT(saved_h), layout.saved_h);
    plan.Input("saved_c", LN_CELL_SLOT(saved_c), layout.saved_c);
    ResetInput(plan, layout);
    StateAndParamGradients(plan, layout.problem);
    const auto in_place = [&](int slot, const tf::TensorShape& shape, int input) {
      plan.outputs.push_back({slot, types_.stored, shape, input, Plan::kNone, /*consumes=*/true});
    };
    in_place(LN_CELL_SLOT(dxw), layout.wide, layout.xw);
    // In 16 bits xw is a reshaped product of XLA's own, which it would copy.
    plan.outputs.back().consumes = types_.stored == types_.wide;
    in_place(LN_CELL_SLOT(dhu), layout.wide, products);
    in_place(LN_CELL_SLOT(h_in), layout.narrow, h);
    return layout.problem;
  }
};

}  // namespace ln

#endif  // LN_CELLS_TENSORFLOW_CELL_PLANS_H_
