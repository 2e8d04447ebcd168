// Stands in for the shipped file of this name, which is inline assembly.
#ifndef LN_CELLS_CUDA_PTX_CUH_
#define LN_CELLS_CUDA_PTX_CUH_

#include "ops/cuda/elements.cuh"

namespace ln::cuda {

// A warp polls again only after some store, or when nothing else can run, so few are needed.
constexpr int kMostPolls = 1 << 12, kMostTrialPolls = 1 << 10;

inline void StoreRelaxed(uint64_t* to, uint64_t word) {
  *to = word;
  emulator::NoteStore();
}
inline uint64_t LoadRelaxed(const uint64_t* from) { return *from; }
inline void LoadRelaxed(const uint64_t* from, uint64_t (&words)[2]) {
  const uint4 both = *reinterpret_cast<const uint4*>(from);  // UBSan checks the alignment.
  memcpy(words, &both, sizeof both);
}

inline void MmaFloat16(float (&c)[4], uint4 a, uint32_t b0, uint32_t b1) {
  emulator::Mma(emulator::kFloat16, {c, {a.x, a.y, a.z, a.w}, {b0, b1}});
}
inline void MmaBfloat16(float (&c)[4], uint4 a, uint32_t b0, uint32_t b1) {
  emulator::Mma(emulator::kBfloat16, {c, {a.x, a.y, a.z, a.w}, {b0, b1}});
}
inline void MmaTf32(float (&c)[4], uint4 a, uint32_t b0, uint32_t b1) {
  emulator::Mma(emulator::kTf32, {c, {a.x, a.y, a.z, a.w}, {b0, b1}});
}

inline uint32_t RoundToTf32(float value) {
  return isnan(value) ? 0x7fffe000 : (BitCast<uint32_t>(value) + 0x1000) & 0xffffe000;
}

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_PTX_CUH_
