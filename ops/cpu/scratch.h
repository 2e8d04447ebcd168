// Temporary memory, and the partial sums that make parameter gradients repeatable.
#ifndef LN_OPS_CPU_SCRATCH_H_
#define LN_OPS_CPU_SCRATCH_H_

#include <new>

#include "ops/cpu/loops.h"
#include "ops/cpu/parallel.h"
#include "ops/huge_pages.h"

namespace ln::LN_TARGET {

// Uninitialised rows, each padded to whole cache lines.
template <class T>
class Scratch {
 public:
  Scratch(int64_t rows, int64_t length)
      : stride_(Padded(length)),
        data_(static_cast<T*>(operator new(rows * stride_ * sizeof(T), kAlignment))) {
    AdviseHugePages(data_, rows * stride_ * sizeof(T));
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { operator delete(data_, kAlignment); }

  T* operator[](int64_t row) const { return data_ + row * stride_; }
  int64_t stride() const { return stride_; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  const int64_t stride_;
  T* const data_;
};

// out[i] = the sum over chunks of partials[chunk][offset + i], in a fixed order. `out` may be null.
template <class P>
void SumPartials(const LnRuntime& context, const Scratch<P>& partials, int64_t chunks,
                 int64_t offset, int64_t n, void* out) {
  if (!out) return;
  constexpr int64_t kColumns = 256, kRun = 128;
  ParallelFor(context, CeilDiv(n, kColumns), 0.5 * chunks * n, [&](int64_t begin, int64_t end) {
    for (int64_t start = begin * kColumns; start < std::min(end * kColumns, n); start += kColumns) {
      const int64_t length = std::min(kColumns, n - start);
      Vec<P> total[kColumns / kLanes<P>] = {};
      // In runs, so that rounding does not build up over many chunks.
      for (int64_t first = 0; first < chunks; first += kRun) {
        Vec<P> run[kColumns / kLanes<P>] = {};
        for (int64_t chunk = first; chunk < std::min(first + kRun, chunks); ++chunk) {
          const P* partial = partials[chunk] + offset + start;
          ForEachVector<P>(length, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
            run[i / kLanes<P>] += lanes.Load(partial + i);
          });
        }
        for (int i = 0; i < kColumns / kLanes<P>; ++i) total[i] += run[i];
      }
      std::memcpy(static_cast<P*>(out) + start, total, length * sizeof(P));
    }
  });
}

}  // namespace ln::LN_TARGET

#endif  // LN_OPS_CPU_SCRATCH_H_
