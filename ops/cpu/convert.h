// The four storage types, and their conversion to and from the vectors that arithmetic uses.
#ifndef LN_OPS_CPU_CONVERT_H_
#define LN_OPS_CPU_CONVERT_H_

#include "ops/cpu/simd.h"
#include "ops/ln_ops.h"

namespace ln::LN_TARGET {

enum class Half : uint16_t {};
enum class BFloat16 : uint16_t {};

// The arithmetic type for storage type T: "P" in ln_ops.h.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Calls body with a value of the storage type for `dtype`.
template <class Body>
void WithDtype(int32_t dtype, Body body) {
  if (dtype == LN_FLOAT32) body(float{});
  if (dtype == LN_FLOAT64) body(double{});
  if (dtype == LN_FLOAT16) body(Half{});
  if (dtype == LN_BFLOAT16) body(BFloat16{});
}

using Words = Vec<uint32_t>;
using Shorts = Vec<uint16_t, kVectorBytes / 2>;

// Each value in the upper half of a word, over zeros.
LN_INLINE Words ToHighHalves(Shorts v) {
#if defined(LN_TARGET_AVX512)
  return BitCast<Words>(_mm512_cvtepu16_epi32(BitCast<__m256i>(v))) << 16;
#elif defined(LN_TARGET_AVX2)
  // A load can broadcast for free, which leaves one shuffle within each half.
  const Words from = Words{0, 1, 2, 3, 4, 5, 6, 7} * 0x02020000 + 0x01008080;
  const __m256i twice = _mm256_broadcastsi128_si256(BitCast<__m128i>(v));
  return BitCast<Words>(_mm256_shuffle_epi8(twice, BitCast<__m256i>(from)));
#else
  return __builtin_convertvector(v, Words) << 16;
#endif
}

LN_INLINE Shorts FromHighHalves(Words v) {
#if defined(LN_TARGET_AVX2)
  const auto whole = BitCast<__m256i>(v >> 16);
  return BitCast<Shorts>(
      _mm_packus_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1)));
#else
  return __builtin_convertvector(v >> 16, Shorts);
#endif
}

// Raw is one vector's worth of T as it lies in memory. Narrow rounds to nearest even.
template <class T>
struct Format {
  using Raw = Vec<T>;
  static LN_INLINE Raw Widen(Raw v) { return v; }
  static LN_INLINE Raw Narrow(Raw v) { return v; }
};

template <>
struct Format<BFloat16> {
  using Raw = Shorts;
  static LN_INLINE Vec<float> Widen(Raw v) { return BitCast<Vec<float>>(ToHighHalves(v)); }
  static LN_INLINE Raw Narrow(Vec<float> v) { return FromHighHalves(InHighHalves(v)); }
  static LN_INLINE Words InHighHalves(Vec<float> v) {
    const auto bits = BitCast<Words>(v);
    // Rounding could carry a NaN's payload into infinity or zero.
    return v != v ? ~Words{} : bits + 0x7fff + (bits >> 16 & 1);
  }
};

template <>
struct Format<Half> {
  using Raw = Shorts;
#if defined(LN_TARGET_AVX512)
  static LN_INLINE Vec<float> Widen(Raw v) { return _mm512_cvtph_ps(BitCast<__m256i>(v)); }
  static LN_INLINE Raw Narrow(Vec<float> v) {
    return BitCast<Raw>(_mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
  }
#elif defined(LN_TARGET_AVX2)
  static LN_INLINE Vec<float> Widen(Raw v) { return _mm256_cvtph_ps(BitCast<__m128i>(v)); }
  static LN_INLINE Raw Narrow(Vec<float> v) {
    return BitCast<Raw>(_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
  }
#elif defined(LN_TARGET_NEON)
  static LN_INLINE Vec<float> Widen(Raw v) {
    return BitCast<Vec<float>>(vcvt_f32_f16(BitCast<float16x4_t>(v)));
  }
  static LN_INLINE Raw Narrow(Vec<float> v) {
    return BitCast<Raw>(vcvt_f16_f32(BitCast<float32x4_t>(v)));
  }
#else
  static constexpr uint32_t kRebias = (127 - 15) << 23;

  static LN_INLINE Vec<float> Widen(Raw v) {
    const Words bits = __builtin_convertvector(v, Words);
    const auto size = BitCast<Vec<int32_t>>(bits & 0x7fff);
    const Words normal = ((bits & 0x7fff) << 13) + kRebias;
    const auto subnormal = BitCast<Words>(__builtin_convertvector(size, Vec<float>) * 0x1p-24f);
    const Words result = size < 0x0400 ? subnormal : size >= 0x7c00 ? normal + kRebias : normal;
    return BitCast<Vec<float>>(result | (bits & 0x8000) << 16);
  }

  static LN_INLINE Raw Narrow(Vec<float> v) {
    const Words bits = BitCast<Words>(v) & 0x7fffffff;
    const auto size = BitCast<Vec<float>>(bits);
    const Words normal = (bits - kRebias + 0xfff + (bits >> 13 & 1)) >> 13;
    // The spacing of floats just above 0.5 is that of subnormal halves, so the adder rounds.
    const Words subnormal = BitCast<Words>(size + 0.5f) - BitCast<uint32_t>(0.5f);
    const Words special = 0x7c00 | (BitCast<Words>(v != v) & 0x0200);
    const Words result = size < 0x1p-14f ? subnormal : size < 0x1p16f ? normal : special;
    return FromHighHalves(result << 16 | (BitCast<Words>(v) & 0x80000000));
  }
#endif
};

// What storing as T, and loading again, would give.
template <class T>
LN_INLINE Vec<Wide<T>> Rounded(Vec<Wide<T>> v) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return BitCast<Vec<float>>(Format<T>::InHighHalves(v) & 0xffff0000);
  } else {
    return Format<T>::Widen(Format<T>::Narrow(v));
  }
}

}  // namespace ln::LN_TARGET

#endif  // LN_OPS_CPU_CONVERT_H_
