// The few AMX instructions that a product needs, on tiles of 16 rows of 16 words.
//
// They are written as assembly, since the intrinsics need a compiler flag. With LN_EMULATE_PAIRS,
// plain code does what Intel's manual says of each.
#ifndef LN_CELLS_CPU_AMX_H_
#define LN_CELLS_CPU_AMX_H_

#include <cstdlib>

#include "ops/cpu/loops.h"

namespace ln::LN_TARGET {

// The tile registers belong to a thread for the life of this. Other libraries set their own shapes.
class Tiles {
 public:
  static constexpr int kSide = 16;

#if defined(LN_TARGET_AVX512) && !defined(LN_EMULATE_PAIRS) && !defined(LN_WITHOUT_AMX)
  Tiles() {
    struct alignas(64) Shapes {
      uint8_t palette, first_row, reserved[14];
      uint16_t row_bytes[16];
      uint8_t rows[16];
    };
    static constexpr Shapes kShapes{
        1, 0, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    asm volatile("sttilecfg %0" : "=m"(before_));
    asm volatile("ldtilecfg %0" : : "m"(kShapes));
  }
  // A thread that had no shapes reads as zeros, and loading those releases the registers.
  ~Tiles() { asm volatile("ldtilecfg %0" : : "m"(before_)); }

  template <int kTile>
  LN_INLINE void Zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
  }
  template <int kTile>
  LN_INLINE void Load(const float* from, int64_t stride) {
    asm volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
  }
  template <int kTile>
  LN_INLINE void Store(float* to, int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,4)" : : "r"(to), "r"(stride), "i"(kTile) : "memory");
  }
  // kC += kA kB
  template <int kC, int kA, int kB>
  LN_INLINE void Multiply() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kC), "i"(kA), "i"(kB));
  }

 private:
  alignas(64) uint8_t before_[64];
#else
  template <int kTile>
  void Zero() {
    std::memset(tiles_[kTile], 0, sizeof tiles_[kTile]);
  }
  template <int kTile>
  void Load(const float* from, int64_t stride) {
    for (int i = 0; i < kSide; ++i) std::memcpy(tiles_[kTile][i], from + i * stride, 4 * kSide);
  }
  template <int kTile>
  void Store(float* to, int64_t stride) {
    for (int i = 0; i < kSide; ++i) std::memcpy(to + i * stride, tiles_[kTile][i], 4 * kSide);
  }
  template <int kC, int kA, int kB>
  void Multiply() {
    const auto half = [](float word, int high) {
      return BitCast<float>(BitCast<uint32_t>(word) >> 16 * high << 16);
    };
    for (int i = 0; i < kSide; ++i) {
      for (int k = 0; k < 2 * kSide; ++k) {
        const float a = half(tiles_[kA][i][k / 2], k % 2), *b = tiles_[kB][k / 2];
        for (int j = 0; j < kSide; ++j) tiles_[kC][i][j] += a * half(b[j], k % 2);
      }
    }
  }

 private:
  float tiles_[8][kSide][kSide];
#endif
};

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_AMX_H_
