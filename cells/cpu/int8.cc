#include "cells/cpu/int8.h"

#include <array>

#include "ops/cpu/scratch.h"

namespace ln::LN_TARGET {
namespace {

// A lane holds a sum, or four bytes that are neighbours in depth.
using Ints = Vec<int32_t>;
constexpr int kStep = kLanes<float>, kLine = 64, kLineColumns = 16;
constexpr int kRows = kRegisters == 32 ? 6 : 4;
// The codes of this many rows stay near while the weights go by.
constexpr int64_t kBlockRows = 48;

#if defined(LN_TARGET_AVX2) || defined(LN_TARGET_AVX512)
constexpr bool kX86 = true;
#else
constexpr bool kX86 = false;
#endif

// x86 multiplies unsigned bytes by signed ones. So it adds 128 to each weight, and a row's sums
// start at -128 times the sum of its codes.
constexpr bool ShiftsWeights(ByteUnit unit) { return kX86 && unit != ByteUnit::kPlain; }

#ifdef LN_TARGET_NEON
// An assembler takes sdot by name only for a whole file of Armv8.2, so it is written as a number.
asm(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
    ".set .Lnumber_v\\n, \\n\n"
    ".endr");
#endif

// Adds each lane's four products to its sum.
template <ByteUnit kUnit>
LN_INLINE Ints AddProducts(Ints sum, Ints weights, Ints codes) {
#if defined(LN_TARGET_AVX512) || defined(LN_TARGET_AVX2)
  // The dot products' intrinsics would need a flag that lets the instructions appear anywhere.
  if constexpr (kUnit == ByteUnit::kDot) {
#if defined(LN_EMULATE_PAIRS) || defined(LN_WITHOUT_VNNI)
    for (int i = 0; i < 4 * kStep; ++i) {
      sum[i / 4] += BitCast<Vec<uint8_t>>(weights)[i] * BitCast<Vec<int8_t>>(codes)[i];
    }
#elif defined(LN_TARGET_AVX512)
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(codes));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(weights), "x"(codes));
#endif
    return sum;
  }
  // The first instruction saturates at 2^15. It cannot here: two neighbouring codes add up to at
  // most 128, and a weight is at most 255.
  if constexpr (kUnit == ByteUnit::kPairs) {
    Ints pairs, fours;
    asm("vpmaddubsw %2, %1, %0" : "=v"(pairs) : "v"(weights), "v"(codes));
    asm("vpmaddwd %2, %1, %0" : "=v"(fours) : "v"(pairs), "v"(Ints{} + 0x10001));
    asm("vpaddd %1, %0, %0" : "+v"(sum) : "v"(fours));
    return sum;
  }
#elif defined(LN_TARGET_NEON)
  if constexpr (kUnit == ByteUnit::kDot) {
    asm(".inst 0x4e809400 | .Lnumber_%2 << 16 | .Lnumber_%1 << 5 | .Lnumber_%0  // sdot"
        : "+w"(sum)
        : "w"(weights), "w"(codes));
    return sum;
  }
#endif
  const auto odd = [](auto bytes) { return BitCast<Vec<int16_t>>(bytes) >> 8; };
  const auto even = [&](Ints bytes) { return odd(BitCast<Vec<uint16_t>>(bytes) << 8); };
  const auto pairs = BitCast<Words>(even(weights) * even(codes) + odd(weights) * odd(codes));
  return sum + (BitCast<Ints>(pairs << 16) >> 16) + (BitCast<Ints>(pairs) >> 16);
}

LN_INLINE auto LowBytes(Ints x) {
#ifdef LN_TARGET_AVX2  // GCC would move them one by one.
  const __m256i fours = _mm256_shuffle_epi8(BitCast<__m256i>(x), _mm256_set1_epi32(0x0c080400));
  return _mm_unpacklo_epi32(_mm256_castsi256_si128(fours), _mm256_extracti128_si256(fours, 1));
#else
  return __builtin_convertvector(x, Vec<int8_t, kStep>);
#endif
}

// Rows of a left factor, each as codes and a scale.
class CodedRows {
 public:
  CodedRows(int64_t rows, int64_t depth)
      : depth_(depth), codes_(rows, Padded(depth) + kLine), values_(1, depth) {}

  void Encode(int64_t row, const float* from, const float* factors) {
    constexpr auto kIndices = std::make_integer_sequence<int, kStep>();
    // Sizes are compared by their bits, which puts NaN above everything.
    const auto size = [](Vec<float> x) { return BitCast<Ints>(x) & 0x7fffffff; };
    const auto larger = [](auto x, auto y) { return x > y ? x : y; };
    float* const values = values_[0];
    Ints most = size(Splat(1e-30f));
    ForEachVector<float>(depth_, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
      const Vec<float> x = lanes.Load(from + i);
      kPadded.Store(values + i, factors ? x * lanes.Load(factors + i) : x);
    });
    for (int64_t i = 0; i < depth_; i += kStep) {
      const Vec<float> x = kPadded.Load(values + i);
      most = larger(most, larger(size(x), size(Fold<float, 1>(x, x, kIndices))));
    }
    int32_t bits = 0;
    for (int i = 0; i < kStep; ++i) bits = larger(bits, most[i]);
    const float scale = scales[row] = BitCast<float>(bits) / 127;
    // Adding this rounds to an integer, and leaves that in the low bits.
    constexpr float kRounder = 0x1.8p23f;
    int8_t* const to = codes_[row];
    Vec<float> total{};
    for (int64_t i = 0; i < depth_; i += kStep) {
      const Vec<float> rounded = kPadded.Load(values + i) / scale + kRounder;
      const auto bytes = LowBytes(BitCast<Ints>(rounded));
      std::memcpy(to + i, &bytes, kStep);
      total += rounded - kRounder;
    }
    // A row that is not finite has a scale of NaN, so its sums do not matter.
    const float sum = SumLanes<float>(total);
    if (std::isnan(sum)) scales[row] = sum;
    starts[row] = std::isnan(sum) ? 0 : -128 * static_cast<int32_t>(sum);
  }

  const int8_t* operator[](int64_t row) const { return codes_[row]; }

  float scales[kBlockRows];
  int32_t starts[kBlockRows];  // of the sums, with shifted weights

 private:
  const int64_t depth_;
  const Scratch<int8_t> codes_;
  const Scratch<float> values_;
};

// Whole vectors of columns, which the tiles of a block of rows go through together.
struct Strip {
  const int8_t* codes[4];  // each vector's first line
  Vec<float> scales[4];
  int64_t lines;
};

template <ByteUnit kUnit, int Rows, int Vectors>
void MultiplyTile(const CodedRows& left, int64_t row, const Strip& strip, RowList<float> c) {
  const int8_t *a[Rows], *b[Vectors];
  Ints sums[Rows][Vectors];
  LN_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    b[v] = strip.codes[v];
    LN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      a[r] = left[row + r];
      sums[r][v] = Ints{} + (ShiftsWeights(kUnit) ? left.starts[row + r] : 0);
      if (v * kStep % kLineColumns == 0) __builtin_prefetch(c[r] + v * kStep, 1);
    }
  }
  for (int64_t k = 0, lines = strip.lines; k < lines; ++k) {
    Ints weights[Vectors];
    LN_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      if (v * kStep % kLineColumns == 0) Prefetch(b[v] + k * kLine, 1024);
      std::memcpy(&weights[v], b[v] + k * kLine, kVectorBytes);
      if (ShiftsWeights(kUnit)) weights[v] ^= static_cast<int32_t>(0x80808080);
    }
    LN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      int32_t four;
      std::memcpy(&four, a[r] + 4 * k, 4);
      LN_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        sums[r][v] = AddProducts<kUnit>(sums[r][v], weights[v], Ints{} + four);
      }
    }
  }
  LN_UNROLL
  for (int r = 0; r < Rows; ++r) {
    float *const to = c[r], scale = left.scales[row + r];
    LN_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const auto sum = __builtin_convertvector(sums[r][v], Vec<float>);
      kPadded.Store(to + v * kStep, sum * strip.scales[v] * scale);
    }
  }
}

// By height, and last the wide tile of a single row.
template <ByteUnit kUnit, int... I>
constexpr auto TilesOf(std::integer_sequence<int, I...>) {
  return std::array{MultiplyTile<kUnit, I + 1, kPanelVectors>..., MultiplyTile<kUnit, 1, 4>};
}

// Vectors past the end repeat the first.
Strip StripAt(const Int8Product& p, uint64_t column, int64_t width) {
  Strip strip{{}, {}, CeilDiv(p.depth, 4)};
  for (int v = 0; v < 4; ++v) {
    const uint64_t j = column + (v * kStep < width ? v * kStep : 0);
    strip.codes[v] = static_cast<const int8_t*>(p.b.codes) +
                     j / kLineColumns * strip.lines * kLine + j % kLineColumns * 4;
  }
  ForEachVector<float>(width, [&](int64_t j, auto lanes) LN_ALWAYS_INLINE {
    strip.scales[j / kStep] = lanes.Load(static_cast<const float*>(p.b.scales) + column + j);
  });
  return strip;
}

}  // namespace

void Int8Product::Multiply(ByteUnit unit) const {
  constexpr auto kHeights = std::make_integer_sequence<int, kRows>();
  static constexpr std::array kTiles{
      TilesOf<ByteUnit::kPlain>(kHeights),
      TilesOf<kX86 ? ByteUnit::kPairs : ByteUnit::kPlain>(kHeights),
      TilesOf < kRegisters == 32 || kX86 ? ByteUnit::kDot : ByteUnit::kPlain > (kHeights)};
  const auto& tiles = kTiles[static_cast<int>(unit)];
  const int64_t whole = rows == 1 ? 4 * kStep : kPanel<float>, count = CeilDiv(end - begin, whole);
  CodedRows left(std::min(rows, kBlockRows), depth);
  // Where the columns end inside a tile, c goes through a padded copy.
  float padded[kRows][4 * kStep], *spare[kRows];
  for (int r = 0; r < kRows; ++r) spare[r] = padded[r];
  ForEachShare(rows, kBlockRows, [&](int64_t top, int64_t block) {
    for (int64_t row = 0; row < block; ++row) {
      left.Encode(row, a[top + row], static_cast<const float*>(b.feature_scales));
    }
    for (int64_t i = 0; i < count; ++i) {
      const int64_t j = begin + (descending ? count - 1 - i : i) * whole,
                    width = std::min(whole, end - j);
      const Strip strip = StripAt(*this, j, width);
      ForEachShare(block, kRows, [&](int64_t row, int64_t height) LN_ALWAYS_INLINE {
        const RowList<float> to = c.From(top + row, j);
        tiles[rows == 1 ? kRows : height - 1](left, row, strip,
                                              width == whole ? to : RowList<float>{spare});
        for (int64_t r = 0; width < whole && r < height; ++r) Convert(padded[r], width, to[r]);
      });
    }
  });
}

}  // namespace ln::LN_TARGET
