// mma.sync's m16n8k16 shape in float16, with the fragment layouts of the PTX manual.
#include <cuda_fp16.h>

#include "scheduler.h"

namespace emulator {
namespace {

// Element `half` of a register.
float Element(uint32_t word, int half) {
  static const std::vector<float> kHalves = [] {
    std::vector<float> values;
    for (int bits = 0; bits < 1 << 16; ++bits) values.push_back(__half2float({uint16_t(bits)}));
    return values;
  }();
  return kHalves[word >> 16 * half & 0xffff];
}

}  // namespace

void MultiplyFragments(const Fragments* const (&lanes)[kWarp]) {
  constexpr int kPerWord = 2, kDepth = 8 * kPerWord;
  float a[16][16], b[16][8], c[16][8] = {};
  for (unsigned lane = 0; lane < kWarp; ++lane) {
    const int group = lane / 4, in_group = lane % 4;
    for (int half = 0; half < kPerWord; ++half) {
      const int k = in_group * kPerWord + half;
      for (int i = 0; i < 4; ++i) {
        a[group + i % 2 * 8][k + i / 2 * kDepth / 2] = Element(lanes[lane]->a[i], half);
      }
      for (int i = 0; i < 2; ++i) {
        b[k + i * kDepth / 2][group] = Element(lanes[lane]->b[i], half);
      }
    }
  }
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < kDepth; ++k) {
      for (int column = 0; column < 8; ++column) c[row][column] += a[row][k] * b[k][column];
    }
  }
  for (unsigned lane = 0; lane < kWarp; ++lane) {
    for (int i = 0; i < 4; ++i) lanes[lane]->c[i] += c[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
  }
}

}  // namespace emulator
