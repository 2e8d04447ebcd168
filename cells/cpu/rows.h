// Moves rows of a stored tensor to and from the arithmetic type, so that the cells and the matrix
// product are compiled for float and double only.
#ifndef LN_CELLS_CPU_ROWS_H_
#define LN_CELLS_CPU_ROWS_H_

#include <cstring>

#include "cells/ln_cells.h"
#include "ops/cpu/scratch.h"

namespace ln::LN_TARGET {

// A tensor of T as rows of one length. On an absent tensor, reads give null and writes do nothing.
// Holds a row of scratch for each slot, so each thread needs its own.
template <class T, class P = Wide<T>>
class Rows {
 public:
  // With `wide`, the tensor holds P after all. `stride` counts in T even then, so such a row may
  // be misaligned.
  Rows(const void* data, int64_t length, int slots = 1, int64_t stride = 0, bool wide = false)
      : data_(static_cast<T*>(const_cast<void*>(data))),
        wide_(wide && !kDirect),
        length_(length),
        room_(wide_ ? length * sizeof(P) / sizeof(T) : length),
        stride_(stride ? stride : room_),
        staging_(data && !kDirect ? slots : 0, length) {}

  explicit operator bool() const { return data_; }

  // Valid until the next call with this slot.
  const P* Read(int64_t row, int slot = 0) const {
    if (!kDirect && data_) CopyTo(row, staging_[slot]);
    return Stage(row, slot);
  }

  void CopyTo(int64_t row, P* to) const {
    if (!data_) return;
    if (wide_) return void(std::memcpy(to, data_ + row * stride_, length_ * sizeof(P)));
    Convert(data_ + row * stride_, length_, to);
  }

  // Where to compute a row that will be passed to Write. That is the row itself when T is P.
  P* Stage(int64_t row, int slot = 0) const {
    if constexpr (kDirect) return At(data_, row * stride_);
    return data_ ? staging_[slot] : nullptr;
  }

  LN_INLINE void Write(int64_t row, const P* from) const {
    if (!data_ || static_cast<const void*>(from) == data_ + row * stride_) return;
    if (wide_)
      return void(
          std::memcpy(static_cast<void*>(data_ + row * stride_), from, length_ * sizeof(P)));
    Convert(from, length_, data_ + row * stride_);
  }

  void Zero(int64_t row) const { Clear(At(data_, row * stride_), room_); }

  // Successive rows of a sequence lie far apart, where the hardware prefetcher cannot follow.
  void Fetch(int64_t row) const {
    if (!data_) return;
    for (size_t at = 0; at < room_ * sizeof(T); at += 64) Prefetch(data_ + row * stride_, at);
    asm volatile("");  // GCC drops calls to a function that does nothing but prefetch.
  }

 private:
  static constexpr bool kDirect = std::is_same_v<T, P>;
  T* const data_;
  const bool wide_;
  const int64_t length_, room_, stride_;  // `room_` is a row's size in T
  const Scratch<P> staging_;
};

// The rows of an LSTM's c, or of its gradient.
template <class T>
Rows<T> RowsOfC(const LnCellProblem& p, const void* data, int slots = 1) {
  return {data, p.units, slots, 0, p.wide_state != 0};
}

// Rounds padded scratch as storing it would, so that backward recomputes what forward saw.
template <class T, class P>
void RoundTo([[maybe_unused]] P* values, [[maybe_unused]] int64_t n) {
  if constexpr (!std::is_same_v<T, P>) {
    for (int64_t i = 0; i < n; i += kLanes<P>) {
      kPadded.Store(values + i, Rounded<T>(kPadded.Load(values + i)));
    }
  }
}

}  // namespace ln::LN_TARGET

#endif  // LN_CELLS_CPU_ROWS_H_
