// The step, sequence and layer ops and their gradients, described as ops/tensorflow/plan.h asks.
// Their inputs and outputs are those of the C call, in the order that cells/kinds.h lists them.
#ifndef LN_CELLS_TENSORFLOW_CELL_PLANS_H_
#define LN_CELLS_TENSORFLOW_CELL_PLANS_H_

#include <algorithm>
#include <atomic>
#include <vector>

#include "cells/fields.h"
#include "ops/tensorflow/plan.h"

namespace ln {

class CellOp {
 public:
  CellOp(const Attributes& attributes, const Call& call)
      : call(call), options(ReadOptions(attributes, call)), types_(attributes) {
    inputs = Listed(call.inputs, [&](int slot) {
      return attributes.Has(("num_" + Text(kSlots[slot].field)).c_str());
    });
    outputs = Listed(call.outputs, [](int) { return true; });
    for (const int slot : outputs) {
      if (&call == &kLayerBackwardCall) unread_[slot] = attributes.IsUnread(kSlots[slot].field);
    }
    is_checked_ = &call != &kLayerForwardCall || attributes.Bool("is_the_check");
    save_ =
        (&call == &kSequenceForwardCall || &call == &kLayerForwardCall) && attributes.Bool("save");
    for (const char* list : {"states", "params"}) {
      const int64_t given = attributes.Int(("num_" + Text(list)).c_str());
      const int wanted = std::count_if(inputs.begin(), inputs.end(), [&](int slot) {
        return slot != Plan::kNone && kSlots[slot].field == list && !IsApart(slot);
      });
      Require(given == wanted, list, " must hold ", wanted, " tensors, got ", given);
    }
  }

  LnCellProblem Describe(Plan& plan) const {
    const LnCellProblem p = Measure(plan);
    // A layer on a GPU saves nothing, since its gradient runs it again. One byte marks that.
    const Shape nothing_saved{1};
    for (const int slot : inputs) {
      if (slot == Plan::kNone) {
        plan.Input("saved_c", slot, {0});
        continue;
      }
      const bool saved = slot == LN_CELL_SLOT(saved);
      Require(!saved || plan.gpu || plan.NextShape() != nothing_saved,
              "the layer ran on a GPU, so its gradient cannot run on the CPU");
      plan.Input(NameOf(p, slot), slot, saved && plan.gpu ? plan.NextShape() : ShapeOf(p, slot));
    }
    for (const int slot : outputs) {
      if (slot == Plan::kNone) {
        plan.outputs.push_back({slot, types_.stored, {0}});
        continue;
      }
      const bool wide = TypeOf(p, slot) == 'P';
      Plan::Output output{slot, wide ? types_.wide : types_.stored, ShapeOf(p, slot)};
      if (slot == LN_CELL_SLOT(saved)) output.dtype = tf::kUint8;
      if (slot == LN_CELL_SLOT(saved) && plan.gpu) output.shape = nothing_saved;
      if (IsSaved(slot)) {
        output.slot = save_ ? slot : Plan::kNone;
        output.optional_group = 0;
      } else if (IsOptional(slot)) {
        output.slot = unread_[slot] ? Plan::kNone : slot;
        output.optional_group = slot;
      } else if (call.sequence && kSlots[slot].over) {
        output.reusable = InputAt(kSlots[slot].over);
        // In 16 bits xw is a reshaped product of XLA's own, which it would copy.
        output.consumes = slot != LN_CELL_SLOT(dxw) || types_.stored == types_.wide;
      }
      plan.outputs.push_back(output);
    }
    if (!is_checked_) CheckFirstUse(p, plan);
    return p;
  }

  // These are flat in the ops. `saved_c` is there even when it holds nothing, and has no slot then.
  static bool IsSaved(int slot) {
    return slot == Plan::kNone || kSlots[slot].field.substr(0, 5) == "saved";
  }

  const Call& call;
  const LnCellProblem options;       // what the attributes give
  std::vector<int> inputs, outputs;  // as slots

 private:
  static LnCellProblem ReadOptions(const Attributes& attributes, const Call& call) {
    const std::string name = attributes.String("cell");
    LnCellProblem p{sizeof(LnCellProblem)};
    while (p.kind < kKindCount && name != KindOf(p).name) ++p.kind;
    Require(p.kind < kKindCount, "cell must name a kind of cell, got '", name, "'");
    p.dtype = Types(attributes).code;
    p.normalize_input = attributes.Bool("normalize_input");
    p.normalize_carry = attributes.Bool("normalize_carry");
    p.cell_clip = attributes.Double("cell_clip");
    p.epsilon = attributes.Epsilon();
    p.wide_state = attributes.Has("num_wide");
    Require(!p.wide_state || KindOf(p).family == Family::kLstm,
            "wide_states is for an LSTM, got cell '", name, "'");
    Require(!p.wide_state || &call != &kInt8ForwardCall, "num_wide must be 0 with 8-bit weights");
    p.zoneout = attributes.Has("num_zoneout") ? LN_ZONEOUT_EACH : LN_ZONEOUT_NONE;
    if (!call.sequence) return p;
    p.projection = attributes.Has("num_projection_kernel");  // Measure finds its size.
    Require(!p.projection || KindOf(p).family == Family::kLstm,
            "projection_kernel is for an LSTM, got cell '", name, "'");
    p.time_major = attributes.Bool("time_major");
    p.reverse = attributes.Bool("reverse");
    p.zero_masked_output = attributes.Bool("zero_masked_output");
    p.return_sequences = attributes.Bool("return_sequences");
    p.max_gradient_growth = attributes.Float("max_gradient_growth");
    return p;
  }

  // A list has one dtype, so a wide c and its relatives have lists of their own, which come last.
  bool IsApart(int slot) const { return options.wide_state && kSlots[slot].type == 'C'; }

  template <class IsGiven>
  std::vector<int> Listed(const Call::Use* use, IsGiven is_given) const {
    std::vector<int> slots, apart;
    for (; use->slot; ++use) {
      if (use->optional && !is_given(use->slot)) continue;
      if (IsApart(use->slot)) apart.push_back(use->slot);
      if (Has(options, use->slot) && !IsApart(use->slot)) {
        slots.push_back(use->slot);
      } else if (IsSaved(use->slot)) {
        slots.push_back(Plan::kNone);
      }
    }
    slots.insert(slots.end(), apart.begin(), apart.end());
    return slots;
  }

  // Python chooses the layer op only for a CPU, so it has not checked the card where a graph lands.
  void CheckFirstUse(const LnCellProblem& p, const Plan& plan) const {
    const auto check = (plan.gpu ? gpu_library : cpu_library).check;
    const int64_t widths = p.projection << 30 | p.units;
    if (!check || checked_widths_ == widths) return;
    const tf::StringView device = tf::GetDeviceName(plan.context);
    const char* const fault = check(&p, std::string(device.data, device.size).c_str());
    Require(!fault, fault ? fault : "");
    checked_widths_ = widths;
  }

  bool IsOptional(int output) const {
    const auto is_it = [&](Call::Use use) { return use.slot == output && use.optional; };
    return std::any_of(std::begin(call.outputs), std::end(call.outputs), is_it);
  }

  int InputAt(int slot) const {
    return std::find(inputs.begin(), inputs.end(), slot) - inputs.begin();
  }

  // The sizes come from the states, and xw or x. Every input is then checked against them.
  LnCellProblem Measure(const Plan& plan) const {
    LnCellProblem p = options;
    const auto size = [&](int slot, char axis) {
      const std::string axes = AxesOf(p, call, slot);
      const Shape& shape = plan.input_shapes[InputAt(slot)];
      Require(shape.size() == axes.size(), NameOf(p, slot), " must have rank ", axes.size(),
              ", got shape ", shape);
      return shape[axes.find(axis)];
    };
    p.batch = size(LN_CELL_SLOT(states), 'B');
    p.units = size(LN_CELL_SLOT(states) + (p.projection != 0), 'H');
    if (p.projection) p.projection = std::max<int64_t>(size(LN_CELL_SLOT(states), 'Y'), 1);
    Require(p.units >= 1 && p.units < 1 << 30,
            "the states must have between 1 and 2^30 units, got ", p.units);
    if (p.zoneout && plan.input_shapes[InputAt(LN_CELL_SLOT(zoneout))].empty()) {
      p.zoneout = LN_ZONEOUT_SCALAR;
    }
    if (!call.sequence) return p;
    const bool layer = InputAt(LN_CELL_SLOT(x)) < static_cast<int>(inputs.size());
    p.steps = size(layer ? LN_CELL_SLOT(x) : LN_CELL_SLOT(xw), 'S');
    p.features = layer ? size(LN_CELL_SLOT(x), 'F') : 0;
    p.compact = 1;
    p.allow_tf32 = plan.switches.tf32;
    p.recurrence = plan.switches.deterministic ? LN_RECURRENCE_REPEATABLE : LN_RECURRENCE_AUTO;
    return p;
  }

  Shape ShapeOf(const LnCellProblem& p, int slot) const {
    Shape sizes;
    for (const char axis : AxesOf(p, call, slot)) sizes.push_back(SizeOf(p, axis));
    // As bytes, because a NaN check would read the part that masked steps leave unwritten.
    if (slot == LN_CELL_SLOT(saved)) sizes.push_back(tf::DataTypeSize(types_.stored));
    return IsSaved(slot) ? Shape{Elements(sizes)} : sizes;
  }

  const Types types_;
  bool save_, is_checked_, unread_[kSlotCount] = {};
  mutable std::atomic<int64_t> checked_widths_{0};
};

template <class CFunction, const Call& kCall>
struct CellOpOf : CellOp {
  using Kernel = CFunction;
  explicit CellOpOf(const Attributes& attributes) : CellOp(attributes, kCall) {}
};

using StepOp = CellOpOf<StepForward, kStepForwardCall>;
using StepGradOp = CellOpOf<StepBackward, kStepBackwardCall>;
using SequenceOp = CellOpOf<SequenceForward, kSequenceForwardCall>;
using SequenceGradOp = CellOpOf<SequenceBackward, kSequenceBackwardCall>;
using LayerOp = CellOpOf<LayerForward, kLayerForwardCall>;
using LayerGradOp = CellOpOf<LayerBackward, kLayerBackwardCall>;
using Int8LayerOp = CellOpOf<Int8Forward, kInt8ForwardCall>;

}  // namespace ln

#endif  // LN_CELLS_TENSORFLOW_CELL_PLANS_H_
