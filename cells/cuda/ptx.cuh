// The instructions that the resident kernel needs and CUDA C++ lacks. They need sm_80. The emulator
// has its own copy of this file.
#ifndef LN_CELLS_CUDA_PTX_CUH_
#define LN_CELLS_CUDA_PTX_CUH_

#include "ops/cuda/elements.cuh"

namespace ln::cuda {

// A poll is a trip to L2, so these last several seconds, and about a tenth of one. A count, unlike
// a clock, stands still while another process has the card.
constexpr int kMostPolls = 1 << 24, kMostTrialPolls = 1 << 18;

// Accesses that other blocks see, each word whole, and that order nothing else.
LN_DEVICE void StoreRelaxed(uint64_t* to, uint64_t word) {
  asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" : : "l"(to), "l"(word) : "memory");
}
LN_DEVICE uint64_t LoadRelaxed(const uint64_t* from) {
  uint64_t word;
  asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(word) : "l"(from) : "memory");
  return word;
}
// `from` is 16-byte aligned.
LN_DEVICE void LoadRelaxed(const uint64_t* from, uint64_t (&words)[2]) {
  asm volatile("ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(words[0]), "=l"(words[1])
               : "l"(from)
               : "memory");
}

// c += a b over a warp, where a is 16 rows by 8 words, and b is 8 words by 8 columns. A word is two
// 16-bit elements or one of TF32. With g = lane / 4 and q = lane % 4, a lane holds
//   a: (g, q), (g + 8, q), (g, q + 4), (g + 8, q + 4)      b: (q, g), (q + 4, g)
//   c: (g, 2q), (g, 2q + 1), (g + 8, 2q), (g + 8, 2q + 1)
#define LN_DEFINE_MMA(Name, shape, type)                                                \
  LN_DEVICE void Name(float (&c)[4], uint4 a, uint32_t b0, uint32_t b1) {               \
    asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type                \
                 ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));           \
  }
LN_DEFINE_MMA(MmaFloat16, "m16n8k16", "f16")
LN_DEFINE_MMA(MmaBfloat16, "m16n8k16", "bf16")
LN_DEFINE_MMA(MmaTf32, "m16n8k8", "tf32")
#undef LN_DEFINE_MMA

// MmaTf32 by itself would truncate.
LN_DEVICE uint32_t RoundToTf32(float value) {
  uint32_t bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_PTX_CUH_
