#include "cells/cpu/product.h"

namespace ln::LN_TARGET {
namespace {

template <class P>
struct Operands {
  const P *a, *b;
  P* c;
  int64_t depth, a_stride, b_stride, c_stride;
};

// Rows × Panels of the result, held in registers over the whole depth.
template <class P, int Rows, int Panels>
void MultiplyBlock(const Operands<P>& o) {
  constexpr int kVectors = PackedMatrix<P>::kPanelVectors, kPanel = PackedMatrix<P>::kPanel;
  constexpr int kColumns = Panels * kVectors;
  Vec<P> sums[Rows][kColumns] = {};
  const P *a = o.a, *b = o.b;
#pragma GCC unroll 2
  for (const P* end = a + o.depth; a != end; ++a, b += kPanel) {
    // The first block to use a panel finds it in a far cache.
    if (Panels == 1) Prefetch(b, 1024);
    Vec<P> weights[kColumns];
    LN_UNROLL
    for (int v = 0; v < kColumns; ++v) {
      weights[v] = kPadded.Load(b + v / kVectors * o.b_stride + v % kVectors * kLanes<P>);
    }
    LN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vec<P> value = Splat(a[r * o.a_stride]);
      LN_UNROLL
      for (int v = 0; v < kColumns; ++v) sums[r][v] += value * weights[v];
    }
  }
  LN_UNROLL
  for (int r = 0; r < Rows; ++r) {
    LN_UNROLL
    for (int v = 0; v < kColumns; ++v) {
      kPadded.Store(o.c + r * o.c_stride + v * kLanes<P>, sums[r][v]);
    }
  }
}

template <class T, class P>
void PackPanel(const T* matrix, int64_t depth, int64_t columns, bool transpose, int64_t first,
               P* panel) {
  constexpr int kPanel = PackedMatrix<P>::kPanel;
  const int64_t count = std::min<int64_t>(kPanel, columns - first);
  if (count < kPanel) Clear(panel, depth * kPanel);
  if (!transpose) {
    for (int64_t k = 0; k < depth; ++k) {
      Convert(matrix + k * columns + first, count, panel + k * kPanel);
    }
    return;
  }
  // In strips, so that the scattered stores stay in the L1 cache.
  constexpr int64_t kStrip = 64;
  P strip[kStrip];
  for (int64_t start = 0; start < depth; start += kStrip) {
    const int64_t length = std::min(kStrip, depth - start);
    for (int64_t j = 0; j < count; ++j) {
      Convert(matrix + (first + j) * depth + start, length, strip);
      for (int64_t k = 0; k < length; ++k) panel[(start + k) * kPanel + j] = strip[k];
    }
  }
}

}  // namespace

template <class P>
PackedMatrix<P>::PackedMatrix(int32_t dtype, const void* matrix, int64_t depth, int64_t columns,
                              bool transpose, const LnRuntime& context)
    : depth_(depth), panels_(CeilDiv(columns, kPanel)), packed_(panels_, depth * kPanel) {
  ParallelFor(context, panels_, 2.0 * depth * columns, [&](int64_t begin, int64_t end) {
    WithDtype(dtype, [&](auto type) {
      using T = decltype(type);
      if constexpr (std::is_same_v<Wide<T>, P>) {
        for (int64_t i = begin; i < end; ++i) {
          PackPanel(static_cast<const T*>(matrix), depth, columns, transpose, i * kPanel,
                    packed_[i]);
        }
      }
    });
  });
}

template <class P>
void PackedMatrix<P>::Multiply(const Scratch<P>& a, int64_t rows, const Scratch<P>& c,
                               bool descending) const {
  using Block = void (*)(const Operands<P>&);
  static constexpr Block kOnePanel[] = {MultiplyBlock<P, 1, 1>, MultiplyBlock<P, 2, 1>,
                                        MultiplyBlock<P, 3, 1>, MultiplyBlock<P, 4, 1>,
                                        MultiplyBlock<P, 5, 1>, MultiplyBlock<P, 6, 1>};
  // With one or two rows, a single panel has too few sums to hide the latency of the FMA.
  static constexpr Block kSeveralPanels[] = {MultiplyBlock<P, 1, 4>, MultiplyBlock<P, 2, 2>};
  if (rows == 0) return;
  const int64_t together = rows <= 2 ? 4 / rows : 1;
  const int64_t groups = CeilDiv(panels_, together), blocks = CeilDiv(rows, 6);
  const auto operands = [&](int64_t row, int64_t panel) {
    return Operands<P>{a[row],    packed_[panel], c[row] + panel * kPanel,
                       depth_,    a.stride(),     packed_.stride(),
                       c.stride()};
  };
  for (int64_t i = 0; i < groups; ++i) {
    const int64_t first = (descending ? groups - 1 - i : i) * together;
    if (together > 1 && first + together <= panels_) {
      kSeveralPanels[rows - 1](operands(0, first));
      continue;
    }
    for (int64_t panel = first; panel < std::min(first + together, panels_); ++panel) {
      // Blocks of nearly equal height: 16 rows run as 6, 5, 5 and not as 6, 6, 4.
      for (int64_t block = 0, row = 0; block < blocks; ++block) {
        const int64_t height = rows / blocks + (block < rows % blocks);
        kOnePanel[height - 1](operands(row, panel));
        row += height;
      }
    }
  }
}

template class PackedMatrix<float>;
template class PackedMatrix<double>;

}  // namespace ln::LN_TARGET
