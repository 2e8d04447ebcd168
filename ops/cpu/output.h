// How results are written. A plain store first reads its line from memory, which is a third of a
// norm's traffic, so outputs too large to stay in cache are streamed past it.
#ifndef LN_OPS_CPU_OUTPUT_H_
#define LN_OPS_CPU_OUTPUT_H_

#include "ops/cpu/loops.h"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace ln::LN_TARGET {

template <class T>
class Output {
 public:
  // Plain stores.
  explicit Output(T* data) : data_(data) {}

  // A whole tensor, written in runs that start at multiples of `run` elements. `cached` says that
  // the kernel has just touched each line that it writes.
  Output(void* data, const LnNormProblem& p, int64_t run, bool cached)
      : data_(static_cast<T*>(data)) {
    streamed_ = kCanStream && !cached && p.outer * p.width * p.inner * sizeof(T) >= kLarge &&
                (reinterpret_cast<uintptr_t>(data) | run * sizeof(T)) % kPiece == 0;
  }

  T* data() const { return data_; }

  LN_INLINE Output From(int64_t i) const {
    Output rest = *this;
    rest.data_ += i;
    return rest;
  }

  // Stores commit in order, so one that misses the cache holds up all the rest.
  LN_INLINE void Fetch(int64_t i, int64_t ahead = 1024) const {
    if (!streamed_) Prefetch(data_ + i, ahead);
  }

  LN_INLINE void Store(AllLanes lanes, int64_t i, Vec<Wide<T>> v) const {
    if (streamed_) return Stream(i, v, sizeof(Raw));
    lanes.Store(data_ + i, v);
  }
  LN_INLINE void Store(FirstLanes lanes, int64_t i, Vec<Wide<T>> v) const {
    const size_t bytes = lanes.count * sizeof(T);
    if (streamed_ && bytes % kPiece == 0) return Stream(i, v, bytes);
    lanes.Store(data_ + i, v);
  }

 private:
  using Raw = typename Format<T>::Raw;
  // Wider streaming stores are no faster, and would need rows of more alignment.
  static constexpr size_t kPiece = 16, kLarge = 8 << 20;
#if defined(__x86_64__)
  static constexpr bool kCanStream = sizeof(Raw) >= kPiece;
#else
  static constexpr bool kCanStream = false;  // Arm cores notice such writing by themselves.
#endif

  // ParallelFor ends with the fence that these stores need.
  LN_INLINE void Stream([[maybe_unused]] int64_t i, [[maybe_unused]] Vec<Wide<T>> v,
                        [[maybe_unused]] size_t bytes) const {
#if defined(__x86_64__)
    if constexpr (kCanStream) {
      const auto words = BitCast<Vec<long long, sizeof(Raw)>>(Format<T>::Narrow(v));
      __m128i* to = reinterpret_cast<__m128i*>(data_ + i);
      LN_UNROLL
      for (size_t k = 0; k < sizeof(Raw) / kPiece; ++k) {
        if (k * kPiece < bytes) _mm_stream_si128(to + k, __m128i{words[2 * k], words[2 * k + 1]});
      }
    }
#endif
  }

  T* data_;
  bool streamed_ = false;
};

}  // namespace ln::LN_TARGET

#endif  // LN_OPS_CPU_OUTPUT_H_
