// Loops over arrays of any length and alignment. A loop body is written once and takes `lanes`,
// which is AllLanes for whole vectors and FirstLanes for the tail.
#ifndef LN_OPS_CPU_LOOPS_H_
#define LN_OPS_CPU_LOOPS_H_

#include <algorithm>

#include "ops/cpu/convert.h"

namespace ln::LN_TARGET {

struct AllLanes {
  template <class T>
  LN_INLINE Vec<Wide<T>> Load(const T* from) const {
    typename Format<T>::Raw raw;
    std::memcpy(&raw, from, sizeof raw);
    return Format<T>::Widen(raw);
  }
  template <class T>
  LN_INLINE void Store(T* to, Vec<Wide<T>> v) const {
    const auto raw = Format<T>::Narrow(v);
    std::memcpy(to, &raw, sizeof raw);
  }
  template <class V>
  LN_INLINE V Keep(V v) const {
    return v;
  }
};

// Loads give zero in the other lanes, and Keep makes them zero again.
struct FirstLanes {
  int count;

  template <class T>
  LN_INLINE Vec<Wide<T>> Load(const T* from) const {
    return Format<T>::Widen(LoadPart<typename Format<T>::Raw>(from, count * sizeof(T)));
  }
  template <class T>
  LN_INLINE void Store(T* to, Vec<Wide<T>> v) const {
    StorePart(to, count * sizeof(T), Format<T>::Narrow(v));
  }
  template <class V>
  LN_INLINE V Keep(V v) const {
    return BitCast<V>(BitCast<Vec<int32_t>>(v) & LeadingMask(count * sizeof(v[0])));
  }
};

// For scratch that is padded to whole vectors, where the tail needs no care.
constexpr AllLanes kPadded;

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

// A length that is whole cache lines, and so whole vectors, for float and double.
constexpr int64_t Padded(int64_t n) { return CeilDiv(n, 16) * 16; }

// body(i, lanes) for each vector of [0, n).
template <class P, class Body>
LN_INLINE void ForEachVector(int64_t n, Body body) {
  const int64_t whole = n & -kLanes<P>;
  for (int64_t i = 0; i < whole; i += kLanes<P>) body(i, AllLanes{});
  if (whole < n) body(whole, FirstLanes{static_cast<int>(n - whole)});
}

// ForEachVector for an array of T, which also calls fetch(i) once for each cache line's worth.
template <class T, class Fetch, class Body>
LN_INLINE void ForEachLine(int64_t n, Fetch fetch, Body body) {
  constexpr int kLine = 64 / sizeof(T), kStep = kLanes<Wide<T>>;
  int64_t i = 0;
  for (const int64_t lines = n & -kLine; i < lines; i += kLine) {
    fetch(i);
    LN_UNROLL
    for (int k = 0; k < kLine; k += kStep) body(i + k, AllLanes{});
  }
  if (i == n) return;
  fetch(i);
  ForEachVector<Wide<T>>(n - i,
                         [&](int64_t k, auto lanes) LN_ALWAYS_INLINE { body(i + k, lanes); });
}

template <class P, int N>
struct Sums {
  Vec<P> v[N];

  // Vector by vector: `= {}` becomes a memset, which keeps the sums out of registers.
  LN_INLINE void Reset() {
    LN_UNROLL
    for (int k = 0; k < N; ++k) v[k] = Vec<P>{};
  }
  LN_INLINE Vec<P>& operator[](int k) { return v[k]; }
  LN_INLINE const Vec<P>& operator[](int k) const { return v[k]; }
  LN_INLINE void operator+=(const Sums& other) {
    LN_UNROLL
    for (int k = 0; k < N; ++k) v[k] += other.v[k];
  }
};

// N lane-wise sums over [0, n): body(i, lanes, sums) adds one vector's terms.
template <class P, int N, class Body>
LN_INLINE Sums<P, N> Reduce(int64_t n, Body body) {
  // Independent chains hide the adder's latency, as far as the registers allow.
  constexpr int kChains = N <= 2 ? 4 : 2;
  constexpr int64_t kStride = kChains * kLanes<P>;
  // Summing by blocks keeps each chain short, so rounding does not build up on wide rows.
  constexpr int64_t kBlock = 256 * kStride;
  Sums<P, N> total;
  total.Reset();
  int64_t i = 0;
  for (const int64_t chained = n & -kStride; i < chained;) {
    Sums<P, N> chains[kChains];
    LN_UNROLL
    for (int c = 0; c < kChains; ++c) chains[c].Reset();
    for (const int64_t end = std::min(i + kBlock, chained); i < end; i += kStride) {
      LN_UNROLL
      for (int c = 0; c < kChains; ++c) body(i + c * kLanes<P>, AllLanes{}, chains[c]);
    }
    LN_UNROLL
    for (int c = 1; c < kChains; ++c) chains[0] += chains[c];
    total += chains[0];
  }
  for (const int64_t whole = n & -kLanes<P>; i < whole; i += kLanes<P>) body(i, AllLanes{}, total);
  if (i < n) body(i, FirstLanes{static_cast<int>(n - i)}, total);
  return total;
}

template <class From, class To>
void Convert(const From* from, int64_t n, To* to) {
  ForEachVector<Wide<From>>(n, [&](int64_t i, auto lanes)
                                   LN_ALWAYS_INLINE { lanes.Store(to + i, lanes.Load(from + i)); });
}

// to = a + b. It may be either.
template <class P>
LN_INLINE void Add(const P* a, const P* b, int64_t n, P* to) {
  ForEachVector<P>(n, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
    lanes.Store(to + i, lanes.Load(a + i) + lanes.Load(b + i));
  });
}

template <class T>
LN_INLINE Wide<T> LoadOne(const T* from) {
  if constexpr (std::is_floating_point_v<T>) {
    return *from;
  } else {
    return FirstLanes{1}.Load(from)[0];
  }
}

// Zeroes an optional output.
template <class T>
void Clear(T* to, int64_t n) {
  if (to && n > 0) std::memset(static_cast<void*>(to), 0, n * sizeof(T));
}

// Offsets an optional pointer.
template <class T>
LN_INLINE T* At(T* base, int64_t offset) {
  return base ? base + offset : nullptr;
}

// Asks for the line `bytes` past `from`, which need not be valid memory.
LN_INLINE void Prefetch(const void* from, int64_t bytes) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(from) + bytes));
}

}  // namespace ln::LN_TARGET

#endif  // LN_OPS_CPU_LOOPS_H_
