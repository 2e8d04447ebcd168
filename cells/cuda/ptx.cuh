// The instructions that the cells need and CUDA C++ lacks. The emulator has its own copy of this
// file.
#ifndef LN_CELLS_CUDA_PTX_CUH_
#define LN_CELLS_CUDA_PTX_CUH_

#include "ops/cuda/elements.cuh"

namespace ln::cuda {

// One instruction each, within 2 ulp. Subnormal numbers count as zero.
LN_DEVICE float Exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
LN_DEVICE float Reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

LN_DEVICE float Rsqrt(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Returns its argument, in a way that keeps it in a register. The compiler would otherwise work it
// out again in every turn of a loop. The whole warp must call these.
LN_DEVICE int Pinned(int value) { return __shfl_sync(0xffffffff, value, threadIdx.x); }
// For a value that the whole warp shares, so that branches on it are known not to split the warp.
LN_DEVICE int Uniform(int value) { return __shfl_sync(0xffffffff, value, 0); }
template <class T>
LN_DEVICE T* Pinned(T* pointer) {
  return reinterpret_cast<T*>(
      __shfl_sync(0xffffffff, reinterpret_cast<unsigned long long>(pointer), threadIdx.x));
}
template <class T>
LN_DEVICE T* PinnedShared(T* pointer) {
  const unsigned address = Pinned(static_cast<int>(__cvta_generic_to_shared(pointer)));
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

// a b, with subnormal numbers as zero.
LN_DEVICE float FlushedProduct(float a, float b) {
  asm("mul.ftz.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// bits | (a ^ b), in one instruction.
LN_DEVICE uint32_t OrXor(uint32_t bits, uint32_t a, uint32_t b) {
  asm("lop3.b32 %0, %0, %1, %2, 0xf6;" : "+r"(bits) : "r"(a), "r"(b));
  return bits;
}

LN_DEVICE void Prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

// __syncthreads and __syncthreads_or for some of a block's warps. A block has 16 barriers.
LN_DEVICE void Synchronise(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" : : "r"(barrier), "r"(threads) : "memory");
}
LN_DEVICE bool SynchroniseAny(int barrier, int threads, bool flag) {
  int any = flag;
  asm volatile(
      "{.reg .pred p; setp.ne.s32 p, %0, 0; bar.red.or.pred p, %1, %2, p; "
      "selp.s32 %0, 1, 0, p;}"
      : "+r"(any)
      : "r"(barrier), "r"(threads)
      : "memory");
  return __all_sync(0xffffffff, any);  // So the compiler knows that it does not split a warp.
}

// The rest need sm_80.

// In L2 these last several seconds, and about a tenth of one. A count, unlike a clock, stands still
// while another process has the card.
constexpr int kMostPolls = 1 << 24, kMostTrialPolls = 1 << 18;

// Accesses to global or shared memory that other threads see, each word whole, and that order
// nothing else. Four words start at a multiple of 16 bytes.
LN_DEVICE void StoreRelaxed(uint32_t* to, uint32_t word) {
  asm volatile("st.relaxed.gpu.u32 [%0], %1;" : : "l"(to), "r"(word) : "memory");
}
LN_DEVICE void StoreRelaxed(uint32_t* to, const uint32_t (&words)[4]) {
  asm volatile("st.relaxed.gpu.v4.u32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}
LN_DEVICE uint32_t LoadRelaxed(const uint32_t* from) {
  uint32_t word;
  asm volatile("ld.relaxed.gpu.u32 %0, [%1];" : "=r"(word) : "l"(from) : "memory");
  return word;
}
LN_DEVICE void LoadRelaxed(const uint32_t* from, uint32_t (&words)[4]) {
  asm volatile("ld.relaxed.gpu.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(from)
               : "memory");
}

LN_DEVICE uint32_t LargestInWarp(uint32_t value) {
  asm volatile("redux.sync.max.u32 %0, %0, 0xffffffff;" : "+r"(value));
  return value;
}

// Two float16s in a word.
LN_DEVICE uint32_t Halves(float low, float high) {
  uint32_t word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}

// c += a b over a warp, where a is 16 rows by 8 words, b is 8 words by 8 columns, and a word is two
// float16s. With g = lane / 4 and q = lane % 4, a lane holds
//   a: (g, q), (g + 8, q), (g, q + 4), (g + 8, q + 4)      b: (q, g), (q + 4, g)
//   c: (g, 2q), (g, 2q + 1), (g + 8, 2q), (g + 8, 2q + 1)
LN_DEVICE void Mma(float (&c)[4], uint4 a, uint32_t b0, uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_PTX_CUH_
