// Chooses between the copies of a kernel, which is compiled once for each instruction set.
#ifndef LN_OPS_CPU_DISPATCH_H_
#define LN_OPS_CPU_DISPATCH_H_

#include <string_view>

namespace ln {

// CMake lists in LN_TARGETS the instruction sets that this library holds.
constexpr bool IsBuilt(std::string_view set) {
  return std::string_view(LN_TARGETS).find(set) != std::string_view::npos;
}

// The best that this machine has, or the one that LN_LAYERS_ISA names.
const char* ChosenInstructionSet();

}  // namespace ln

// clang-format off
// A table that was not built is named only in a discarded statement, so it needs no definition.
#define LN_TABLE_OF(set, name) \
  if constexpr (IsBuilt(#set)) { if (chosen == #set) table = &set::name; }

// Declares the table `name`, of which each instruction set's namespace defines its own, and a
// function `Chosen##Table` that returns the one to use.
#define LN_DISPATCH(Table, name)                              \
  namespace baseline { extern const Table name; }             \
  namespace avx2 { extern const Table name; }                 \
  namespace avx512 { extern const Table name; }               \
  namespace neon { extern const Table name; }                 \
  static const Table& Chosen##Table() {                       \
    static const Table* const found = [] {                    \
      const std::string_view chosen = ChosenInstructionSet(); \
      const Table* table = nullptr;                           \
      LN_TABLE_OF(baseline, name)                             \
      LN_TABLE_OF(avx2, name)                                 \
      LN_TABLE_OF(avx512, name)                               \
      LN_TABLE_OF(neon, name)                                 \
      return table;                                           \
    }();                                                      \
    return *found;                                            \
  }
// clang-format on

#endif  // LN_OPS_CPU_DISPATCH_H_
