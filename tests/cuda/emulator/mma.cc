// mma.sync's m16n8k16 and m16n8k8 shapes, with the fragment layouts of the PTX manual.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "scheduler.h"

namespace emulator {
namespace {

// Element `half` of a register.
float Element(MmaType type, uint32_t word, int half) {
  static const std::vector<float> kHalves = [] {
    std::vector<float> values;
    for (int bits = 0; bits < 1 << 16; ++bits) values.push_back(__half2float({uint16_t(bits)}));
    return values;
  }();
  const uint16_t bits = word >> 16 * half;
  if (type == kFloat16) return kHalves[bits];
  if (type == kBfloat16) return __bfloat162float({bits});
  word &= 0xffffe000;  // The hardware ignores the rest.
  float value;
  memcpy(&value, &word, sizeof value);
  return value;
}

}  // namespace

void MultiplyFragments(MmaType type, const Fragments* const (&lanes)[kWarp]) {
  const int per_word = type == kTf32 ? 1 : 2, depth = 8 * per_word;
  float a[16][16], b[16][8], c[16][8] = {};
  for (unsigned lane = 0; lane < kWarp; ++lane) {
    const int group = lane / 4, in_group = lane % 4;
    for (int half = 0; half < per_word; ++half) {
      const int k = in_group * per_word + half;
      for (int i = 0; i < 4; ++i) {
        a[group + i % 2 * 8][k + i / 2 * depth / 2] = Element(type, lanes[lane]->a[i], half);
      }
      for (int i = 0; i < 2; ++i) {
        b[k + i * depth / 2][group] = Element(type, lanes[lane]->b[i], half);
      }
    }
  }
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < depth; ++k) {
      for (int column = 0; column < 8; ++column) c[row][column] += a[row][k] * b[k][column];
    }
  }
  for (unsigned lane = 0; lane < kWarp; ++lane) {
    for (int i = 0; i < 4; ++i) lanes[lane]->c[i] += c[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
  }
}

}  // namespace emulator
