// Stands in for the shipped file of this name, which is inline assembly.
#ifndef LN_CELLS_CUDA_PTX_CUH_
#define LN_CELLS_CUDA_PTX_CUH_

#include "ops/cuda/elements.cuh"

namespace ln::cuda {

inline float Flushed(float x) { return fpclassify(x) == FP_SUBNORMAL ? x * 0 : x; }

// Approximations on the GPU, so here too they are off by one unit in the last place.
inline float Approximately(float x) { return isnormal(x) ? nextafterf(x, 0) : Flushed(x); }
inline float Exp2(float x) { return Approximately(exp2f(x)); }
inline float Reciprocal(float x) { return x == 1 ? 1 : Approximately(1 / Flushed(x)); }
inline float Rsqrt(float x) { return Approximately(1 / sqrtf(Flushed(x))); }

template <class T>
T Pinned(T value) {
  return value;
}
template <class T>
T* PinnedShared(T* pointer) {
  return pointer;
}
inline int Uniform(int value, int line = __builtin_LINE()) {
  return __shfl_sync(0xffffffff, value, 0, line);
}

inline float FlushedProduct(float a, float b) { return Flushed(Flushed(a) * Flushed(b)); }
inline uint32_t OrXor(uint32_t bits, uint32_t a, uint32_t b) { return bits | (a ^ b); }

// A read, so that ASan checks the address.
inline void Prefetch(const void* address) { (void)*static_cast<const volatile char*>(address); }

inline void Synchronise(int barrier, int threads, int line = __builtin_LINE()) {
  emulator::Barrier(barrier, threads, false, line);
}
inline bool SynchroniseAny(int barrier, int threads, bool flag, int line = __builtin_LINE()) {
  return emulator::Barrier(barrier, threads, flag, line);
}

// A warp polls again only after some store, or when nothing else can run, so few are needed.
constexpr int kMostPolls = 1 << 12, kMostTrialPolls = 1 << 10;

// UBSan checks the alignment of four words.
inline void StoreRelaxed(uint32_t* to, uint32_t word) {
  *to = word;
  emulator::NoteStore();
}
inline void StoreRelaxed(uint32_t* to, const uint32_t (&words)[4]) {
  *reinterpret_cast<uint4*>(to) = BitCast<uint4>(words);
  emulator::NoteStore();
}
inline uint32_t LoadRelaxed(const uint32_t* from) { return *from; }
inline void LoadRelaxed(const uint32_t* from, uint32_t (&words)[4]) {
  const uint4 all = *reinterpret_cast<const uint4*>(from);
  memcpy(words, &all, sizeof all);
}

inline uint32_t LargestInWarp(uint32_t value) {
  for (int distance = 16; distance > 0; distance /= 2) {
    const uint32_t other = __shfl_xor_sync(0xffffffff, value, distance);
    if (other > value) value = other;
  }
  return value;
}

inline uint32_t Halves(float low, float high) {
  return uint32_t{BitCast<uint16_t>(Narrow<__half>(high))} << 16 |
         BitCast<uint16_t>(Narrow<__half>(low));
}

inline void Mma(float (&c)[4], uint4 a, uint32_t b0, uint32_t b1) {
  emulator::Mma({c, {a.x, a.y, a.z, a.w}, {b0, b1}});
}

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_PTX_CUH_
