#include "ops/cpu/features.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif
#ifdef __linux__
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace ln {

#ifdef __x86_64__
namespace {

// What the CPUID instruction answers, or zeros on a processor that is older than the question.
struct Cpuid {
  unsigned a = 0, b = 0, c = 0, d = 0;
  explicit Cpuid(unsigned leaf, unsigned subleaf = 0) {
    __get_cpuid_count(leaf, subleaf, &a, &b, &c, &d);
  }
};

bool All(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

}  // namespace
#endif

Features DetectFeatures() {
  Features has{};
#if defined(__x86_64__)
  // __builtin_cpu_supports would need a runtime library that zig does not link everywhere.
  if (!All(Cpuid(1).c, bit_OSXSAVE | bit_FMA | bit_F16C)) return has;
  unsigned saved;  // the registers that the system keeps for each thread
  asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  constexpr unsigned kYmm = 0x06, kZmm = 0xe6;
  constexpr unsigned kAvxVnni = 1 << 4, kAvx512Bf16 = 1 << 5, kAvx512Vnni = 1 << 11;
  const Cpuid first(7), second(7, 1);
  has.avx2 = All(saved, kYmm) && All(first.b, bit_AVX2);
  has.avx512 = has.avx2 && All(saved, kZmm) &&
               All(first.b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
  has.avx_vnni = has.avx2 && All(second.a, kAvxVnni);
  has.avx512_vnni = has.avx512 && All(first.c, kAvx512Vnni);
  has.avx512_bf16 = has.avx512 && All(second.a, kAvx512Bf16);
#elif defined(__ARM_FEATURE_DOTPROD)  // as on every Mac with Apple's processors
  has.neon_dot = true;
#elif defined(__aarch64__) && defined(__linux__)
  has.neon_dot = getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#endif
  return has;
}

bool EnableAmx() {
#if defined(__x86_64__) && defined(__linux__)
  // Linux gives a process the tile registers only if it asks.
  constexpr unsigned kAmxBf16 = 1 << 22, kAmxTile = 1 << 24;
  constexpr int kAskPermission = 0x1023, kTileData = 18;
  return All(Cpuid(7).d, kAmxBf16 | kAmxTile) &&
         syscall(SYS_arch_prctl, kAskPermission, kTileData) == 0;
#else
  return false;
#endif
}

}  // namespace ln
