// SIMD vectors for the instruction set that this translation unit is compiled for.
//
// Arithmetic uses the compiler's vector extensions. Intrinsics appear only where those give slow
// code: square roots, clamps, partial loads and stores, and the 16-bit conversions in convert.h.
// Everything lives in the namespace LN_TARGET, so instruction sets share no symbol.
#ifndef LN_OPS_CPU_SIMD_H_
#define LN_OPS_CPU_SIMD_H_

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#if defined(LN_TARGET_AVX2) || defined(LN_TARGET_AVX512)
// GCC 12 warns about the "undefined" vectors in its own intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(LN_TARGET_NEON)
#include <arm_neon.h>
#endif

#define LN_ALWAYS_INLINE __attribute__((always_inline))
#define LN_INLINE inline LN_ALWAYS_INLINE
#define LN_UNROLL _Pragma("GCC unroll 16")

namespace ln::LN_TARGET {

#if defined(LN_TARGET_AVX512)
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(LN_TARGET_AVX2)
constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(LN_TARGET_NEON)
constexpr int kVectorBytes = 16, kRegisters = 32;
#else
constexpr int kVectorBytes = 16, kRegisters = 16;
#endif

template <class T, int Bytes>
struct VectorOf {
  typedef T type __attribute__((vector_size(Bytes)));
};
template <class T, int Bytes = kVectorBytes>
using Vec = typename VectorOf<T, Bytes>::type;

template <class P>
constexpr int kLanes = kVectorBytes / sizeof(P);

// The integer as wide as P.
template <class P>
using Bits = std::conditional_t<sizeof(P) == 4, int32_t, int64_t>;

template <class To, class From>
LN_INLINE To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

template <class P>
LN_INLINE Vec<P> Splat(P value) {
  return value - Vec<P>{};  // Unlike adding zero, this compiles to nothing but the broadcast.
}

template <class P>
LN_INLINE Vec<P> Sqrt(Vec<P> v) {
#if defined(LN_TARGET_AVX512)
  if constexpr (sizeof(P) == 4) return _mm512_sqrt_ps(v);
  if constexpr (sizeof(P) == 8) return _mm512_sqrt_pd(v);
#elif defined(LN_TARGET_AVX2)
  if constexpr (sizeof(P) == 4) return _mm256_sqrt_ps(v);
  if constexpr (sizeof(P) == 8) return _mm256_sqrt_pd(v);
#else
  LN_UNROLL
  for (int i = 0; i < kLanes<P>; ++i) v[i] = std::sqrt(v[i]);
  return v;
#endif
}

// A NaN stays a NaN.
template <class P>
LN_INLINE Vec<P> Clamp(Vec<P> x, Vec<P> low, Vec<P> high) {
#if defined(LN_TARGET_AVX512)
  if constexpr (sizeof(P) == 4) return _mm512_min_ps(high, _mm512_max_ps(low, x));
  if constexpr (sizeof(P) == 8) return _mm512_min_pd(high, _mm512_max_pd(low, x));
#elif defined(LN_TARGET_AVX2)
  if constexpr (sizeof(P) == 4) return _mm256_min_ps(high, _mm256_max_ps(low, x));
  if constexpr (sizeof(P) == 8) return _mm256_min_pd(high, _mm256_max_pd(low, x));
#else
  x = low > x ? low : x;
  return high < x ? high : x;
#endif
}

// Whether a comparison held in any lane.
template <class Mask>
LN_INLINE bool AnyLane(Mask mask) {
#if defined(LN_TARGET_AVX512)
  return _mm512_movepi32_mask(BitCast<__m512i>(mask));
#elif defined(LN_TARGET_AVX2)
  return _mm256_movemask_epi8(BitCast<__m256i>(mask));
#else
  const auto words = BitCast<Vec<uint64_t>>(mask);
  return words[0] | words[1];
#endif
}

// Lane i of the result is lane I_i of `a` followed by `b`.
template <class P, int... I>
LN_INLINE Vec<P> Shuffle(Vec<P> a, Vec<P> b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, I...);
#else
  return __builtin_shuffle(a, b, Vec<Bits<P>>{I...});
#endif
}

// Adds lanes `Stride` apart. Lanes with that bit clear get a's sums, and the others get b's.
template <class P, int Stride, int... I>
LN_INLINE Vec<P> Fold(Vec<P> a, Vec<P> b, std::integer_sequence<int, I...>) {
  const Vec<P> own = Shuffle<P, (I & Stride ? I + kLanes<P> : I)...>(a, b);
  const Vec<P> other = Shuffle<P, (I & Stride ? I : I + kLanes<P>)...>(a, b);
  return own + Shuffle<P, (I ^ Stride)...>(other, other);
}

template <class P, int Stride = kLanes<P> / 2>
LN_INLINE P SumLanes(Vec<P> v) {
  if constexpr (Stride == 0) {
    return v[0];
  } else {
    return SumLanes<P, Stride / 2>(
        Fold<P, Stride>(v, v, std::make_integer_sequence<int, kLanes<P>>()));
  }
}

// Lane i of the result is the sum of the lanes of v[i]: a third of the work of summing each alone.
template <class P, int Stride = kLanes<P> / 2>
LN_INLINE Vec<P> SumEach(const Vec<P>* v) {
  if constexpr (Stride == 1) {
    return Fold<P, 1>(v[0], v[1], std::make_integer_sequence<int, kLanes<P>>());
  } else {
    Vec<P> folded[Stride];
    LN_UNROLL
    for (int i = 0; i < Stride; ++i) {
      folded[i] =
          Fold<P, Stride>(v[i], v[i + Stride], std::make_integer_sequence<int, kLanes<P>>());
    }
    return SumEach<P, Stride / 2>(folded);
  }
}

// All ones in the first `bytes` bytes, and zeros after.
LN_INLINE Vec<int32_t> LeadingMask(int bytes) {
  alignas(64) static constexpr int32_t kWindow[32] = {-1, -1, -1, -1, -1, -1, -1, -1,
                                                      -1, -1, -1, -1, -1, -1, -1, -1};
  Vec<int32_t> mask;
  std::memcpy(&mask, kWindow + 16 - (bytes >> 2), sizeof mask);
  return mask;
}

// An even number of bytes below 8, moved through a register: going through a stack buffer would
// stall on store forwarding.
LN_INLINE uint64_t LoadWordPart(const char* from, int bytes) {
  uint32_t four = 0;
  uint16_t two = 0;
  if (bytes & 4) std::memcpy(&four, from, 4);
  if (bytes & 2) std::memcpy(&two, from + (bytes & 4), 2);
  return four | uint64_t{two} << (bytes & 4) * 8;
}

LN_INLINE void StoreWordPart(char* to, int bytes, uint64_t word) {
  const uint16_t two = word >> (bytes & 4) * 8;
  if (bytes & 4) std::memcpy(to, &word, 4);
  if (bytes & 2) std::memcpy(to + (bytes & 4), &two, 2);
}

// Reads `bytes` bytes, fewer than Raw holds, and zeroes the rest. Touches no memory past them.
template <class Raw>
LN_INLINE Raw LoadPart(const void* from, int bytes) {
#if defined(LN_TARGET_AVX512)
  const uint64_t mask = (uint64_t{1} << bytes) - 1;
  if constexpr (sizeof(Raw) == 64) return BitCast<Raw>(_mm512_maskz_loadu_epi8(mask, from));
  if constexpr (sizeof(Raw) == 32) return BitCast<Raw>(_mm256_maskz_loadu_epi8(mask, from));
#else
  const char* source = static_cast<const char*>(from);
  if constexpr (sizeof(Raw) == 8) {
    return BitCast<Raw>(LoadWordPart(source, bytes));
  } else if constexpr (sizeof(Raw) == 16) {
    const uint64_t part = LoadWordPart(source + (bytes & 8), bytes);
    if (bytes < 8) return BitCast<Raw>(Vec<uint64_t, 16>{part, 0});
    uint64_t low;
    std::memcpy(&low, source, 8);
    return BitCast<Raw>(Vec<uint64_t, 16>{low, part});
  } else {
#if defined(LN_TARGET_AVX2)
    const auto mask = BitCast<__m256i>(LeadingMask(bytes));
    return BitCast<Raw>(_mm256_maskload_ps(static_cast<const float*>(from), mask));
#endif
  }
#endif
}

template <class Raw>
LN_INLINE void StorePart(void* to, int bytes, Raw value) {
#if defined(LN_TARGET_AVX512)
  const uint64_t mask = (uint64_t{1} << bytes) - 1;
  if constexpr (sizeof(Raw) == 64) _mm512_mask_storeu_epi8(to, mask, BitCast<__m512i>(value));
  if constexpr (sizeof(Raw) == 32) _mm256_mask_storeu_epi8(to, mask, BitCast<__m256i>(value));
#else
  // In halves, because AVX2's masked store takes dozens of micro-operations on AMD cores.
  char* target = static_cast<char*>(to);
  if constexpr (sizeof(Raw) == 8) {
    StoreWordPart(target, bytes, BitCast<uint64_t>(value));
  } else if constexpr (sizeof(Raw) == 16) {
    const auto words = BitCast<Vec<uint64_t, 16>>(value);
    const uint64_t low = words[0];
    if (bytes & 8) std::memcpy(target, &low, 8);
    if (bytes & 7) StoreWordPart(target + (bytes & 8), bytes, bytes & 8 ? words[1] : low);
  } else {
#if defined(LN_TARGET_AVX2)
    __m128i half = _mm256_castsi256_si128(BitCast<__m256i>(value));
    if (bytes & 16) {
      std::memcpy(target, &half, 16);
      half = _mm256_extracti128_si256(BitCast<__m256i>(value), 1);
    }
    StorePart(target + (bytes & 16), bytes & 15, half);
#endif
  }
#endif
}

}  // namespace ln::LN_TARGET

#endif  // LN_OPS_CPU_SIMD_H_
