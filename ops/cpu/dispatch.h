// Chooses between the copies of a kernel, which is compiled once for each instruction set.
#ifndef LN_OPS_CPU_DISPATCH_H_
#define LN_OPS_CPU_DISPATCH_H_

namespace ln {

enum class InstructionSet { kBaseline, kAvx2, kAvx512, kNeon };

// The best that this machine has, or the one that LN_LAYERS_ISA names.
InstructionSet ChosenInstructionSet();

}  // namespace ln

#define LN_OPTIONAL __attribute__((weak, visibility("hidden")))

// Declares the table `name`, of which each instruction set's namespace defines its own, and a
// function `Chosen##Table` that returns the one to use. Tables that were not built are weak, and
// never chosen.
// clang-format off
#define LN_DISPATCH(Table, name)                                                \
  namespace baseline { extern const Table name LN_OPTIONAL; }         \
  namespace avx2 { extern const Table name LN_OPTIONAL; }             \
  namespace avx512 { extern const Table name LN_OPTIONAL; }           \
  namespace neon { extern const Table name LN_OPTIONAL; }             \
  static const Table& Chosen##Table() {                                         \
    const Table* const tables[] = {&baseline::name, &avx2::name, &avx512::name, &neon::name}; \
    return *tables[static_cast<int>(ChosenInstructionSet())];                   \
  }
// clang-format on

#endif  // LN_OPS_CPU_DISPATCH_H_
