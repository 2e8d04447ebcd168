// The kinds of cell, and the tensors that each call takes. ln_layers/_spec/tables.py has the data,
// and the meaning of a shape's letters.
#ifndef LN_CELLS_KINDS_H_
#define LN_CELLS_KINDS_H_

#include <cstring>
#include <iterator>
#include <string>
#include <string_view>
#include <type_traits>

#include "cells/ln_cells.h"

// A pointer of LnCellTensors is known by its slot, which is its place in the struct.
#define LN_CELL_SLOT(field) static_cast<int>(offsetof(LnCellTensors, field) / sizeof(void*))

namespace ln {

inline constexpr int kSlotCount = sizeof(LnCellTensors) / sizeof(void*);
inline constexpr int kMostParams = sizeof(LnCellTensors::params) / sizeof(void*);

enum class Family { kLstm, kGru };
enum class Placement { kProducts, kSum, kGates };

struct Kind {
  const char* name;
  Family family;
  Placement placement;
  int gates, states, params;
  const char* param_names[kMostParams];
  const char* shapes[kSlotCount];  // null where the kind has no such tensor

  // How many norms share the sum of the products, if that is what is normalised.
  constexpr int Norms() const { return placement == Placement::kGates ? gates : 1; }
  // The place of a parameter that the kind has.
  constexpr int Param(std::string_view name) const {
    int i = 0;
    while (name != param_names[i]) ++i;
    return i;
  }
  // How many numbers a parameter has for each unit.
  constexpr int Parts(int param) const {
    int parts = 1;
    for (const char* axis = shapes[LN_CELL_SLOT(params) + param]; *axis; ++axis) {
      parts *= *axis == 'G' ? gates : *axis == 'H' ? 1 : *axis - '0';
    }
    return parts;
  }
  // The same, summed over the parameters before it.
  constexpr int PartsBefore(int param) const {
    return param == 0 ? 0 : PartsBefore(param - 1) + Parts(param - 1);
  }
};

struct SlotInfo {
  std::string_view field;
  int index;  // within the field, if that is a list
  char type;  // 'T', 'P', 'C' for an LSTM's c (see TypeOf), 'f' for flags or 'i' for int8
  int over;   // the slot that this output may be written over, in a sequence; or 0
};

struct Call {
  struct Use {
    int slot;  // 0 past the last
    bool optional;
  };
  bool sequence;
  Use inputs[kSlotCount], outputs[kSlotCount];
};

#include "cells/kinds_tables.h"

inline constexpr int kKindCount = std::size(kKinds);

inline const Kind& KindOf(const LnCellProblem& p) { return kKinds[p.kind]; }
inline int64_t GateWidth(const LnCellProblem& p) { return KindOf(p).gates * p.units; }
inline int64_t OutputWidth(const LnCellProblem& p) { return p.projection ? p.projection : p.units; }
// A tensor's type in this problem: 'T', 'P', 'f' for flags or 'i' for int8.
inline char TypeOf(const LnCellProblem& p, int slot) {
  return kSlots[slot].type != 'C' ? kSlots[slot].type : p.wide_state ? 'P' : 'T';
}
// What a layer saves for each step, counted in T: both products and the states.
inline int64_t RecordWidth(const LnCellProblem& p) {
  const bool wide_c = p.wide_state && (p.dtype == LN_FLOAT16 || p.dtype == LN_BFLOAT16);
  return 2 * GateWidth(p) + OutputWidth(p) + (KindOf(p).states - 1) * p.units * (1 + wide_c);
}

// Calls body(std::integral_constant<int, kind>), for a valid kind. Every row of the table is
// instantiated, so a backend that lacks one does not build.
template <int kKind = 0, class Body>
auto WithKind(int32_t kind, Body body) {
  if constexpr (kKind + 1 < kKindCount) {
    if (kind != kKind) return WithKind<kKind + 1>(kind, body);
  }
  return body(std::integral_constant<int, kKind>{});
}

inline std::string NameOf(const LnCellProblem& p, int slot) {
  const auto [field, index, type, over] = kSlots[slot];
  if (field == "params") return KindOf(p).param_names[index];
  if (field == "dparams") return std::string("d") + KindOf(p).param_names[index];
  const bool listed = field.find("states") != field.npos;
  return std::string(field) + (listed ? "[" + std::to_string(index) + "]" : "");
}

// Whether the problem has this tensor, if only as an option.
inline bool Has(const LnCellProblem& p, int slot) {
  if (!KindOf(p).shapes[slot]) return false;
  if (slot == LN_CELL_SLOT(zoneout)) return p.zoneout != LN_ZONEOUT_NONE;
  if (kSlots[slot].field.find("project") != std::string_view::npos) return p.projection;
  if (slot != LN_CELL_SLOT(params) && slot != LN_CELL_SLOT(dparams)) return true;
  return p.normalize_input || KindOf(p).param_names[0] != std::string_view("input_gamma");
}

// Calls body(use) for each of a call's inputs, or outputs, that the problem has.
template <class Body>
void ForEachUse(const LnCellProblem& p, const Call::Use* uses, Body body) {
  for (; uses->slot; ++uses) {
    if (Has(p, uses->slot)) body(*uses);
  }
}

// A tensor's shape as letters, in this call and with the problem's options.
inline std::string AxesOf(const LnCellProblem& p, const Call& call, int slot) {
  std::string axes;
  if (slot == LN_CELL_SLOT(zoneout) && p.zoneout == LN_ZONEOUT_SCALAR) return axes;
  for (const char* axis = KindOf(p).shapes[slot]; *axis; ++axis) {
    if (*axis != 'S' && *axis != 's') {
      axes += *axis == 'Y' && !p.projection ? 'H' : *axis;
    } else if (call.sequence && (*axis == 'S' || p.return_sequences)) {
      axes.insert(p.time_major ? 0 : 1, 1, 'S');
    }
  }
  return axes;
}

inline int64_t SizeOf(const LnCellProblem& p, char axis) {
  if (axis == 'N' || axis == 'M') return (SizeOf(p, axis == 'N' ? 'G' : 'Y') + 15) / 16;
  if (axis >= 'a') return (SizeOf(p, axis - 'a' + 'A') + 3) / 4;
  const int64_t sizes[] = {p.batch,      p.steps,        p.units,
                           GateWidth(p), OutputWidth(p), p.features,
                           p.steps,      RecordWidth(p), 16};
  const size_t at = std::string_view("BSHGYFLWX").find(axis);
  return at < std::size(sizes) ? sizes[at] : axis - '0';
}

inline int64_t ElementsOf(const LnCellProblem& p, const Call& call, int slot) {
  int64_t elements = 1;
  for (const char axis : AxesOf(p, call, slot)) elements *= SizeOf(p, axis);
  return elements;
}

// Through memcpy, since the struct's pointers have several types.
inline void* GetSlot(const LnCellTensors& t, int slot) {
  void* pointer;
  std::memcpy(&pointer, reinterpret_cast<const char*>(&t) + slot * sizeof pointer, sizeof pointer);
  return pointer;
}
inline void SetSlot(LnCellTensors& t, int slot, const void* pointer) {
  std::memcpy(reinterpret_cast<char*>(&t) + slot * sizeof pointer, &pointer, sizeof pointer);
}

}  // namespace ln

#endif  // LN_CELLS_KINDS_H_
