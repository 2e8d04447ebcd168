// The layer calls on a GPU, as products around the sequence calls. The layers use their framework's
// products there, so this serves programs that were traced for a CPU and then moved.
#include "cells/backend.h"
#include "cells/cuda/job.h"
#include "cells/cuda/product.h"
#include "ops/cuda/elements.cuh"

namespace ln::cuda {
namespace {

struct MaskArgs {
  const uint16_t* from;
  uint16_t* to;
  const uint8_t* mask;
  int64_t row_halves, halves;
};

// In pieces of two bytes, which every dtype is made of.
__global__ void __launch_bounds__(kMaxThreads) MaskInputKernel(const MaskArgs a) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < a.halves) a.to[i] = a.mask[i / a.row_halves] ? a.from[i] : 0;
}

struct OffsetArgs {
  const void* dxw;
  void* sums;
  int64_t rows, columns;
};

template <class T>
__global__ void __launch_bounds__(kMaxThreads) OffsetGradientKernel(const OffsetArgs a) {
  const int64_t j = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (j >= a.columns) return;
  double sum = 0;
  for (int64_t i = 0; i < a.rows; ++i)
    sum += Widen(static_cast<const T*>(a.dxw)[i * a.columns + j]);
  static_cast<Wide<T>*>(a.sums)[j] = sum;
}

class Layer {
 public:
  Layer(const LnCellProblem& p, Direction direction, Arena& arena)
      : p_(p), backward_(direction == kBackward), rows_(p.batch * p.steps), multiplier_(arena) {
    const auto take = [&](int64_t rows, int64_t width) {
      return arena.Take(rows * width * ElementBytes(p.dtype));
    };
    xw_ = take(rows_, GateWidth(p));
    loop_bytes_ = backend::SequenceForwardWorkspace(p);
    if (backward_) {
      loop_bytes_ = std::max(loop_bytes_, backend::SequenceBackwardWorkspace(p));
      x_ = take(rows_, p.features);
      own_.y = take(std::max(rows_, p.batch), OutputWidth(p));
      own_.saved_products = own_.dhu = take(rows_, GateWidth(p));
      for (int i = 0; i < KindOf(p).states; ++i) {
        // Counted in T, of which a wide c takes more than one.
        const int64_t width =
            i ? RecordWidth(p) - 2 * GateWidth(p) - OutputWidth(p) : OutputWidth(p);
        own_.new_states[i] = take(p.batch, width);
        own_.saved_states[i] = take(rows_, width);
      }
      own_.projection_in = take(rows_, p.projection ? p.units : 0);
      own_.dprojected = take(rows_, p.projection);
    }
    loop_ = arena.TakeAligned(loop_bytes_);
  }

  void Run(LnCellTensors t, LnRuntime runtime) const {
    void* const stream = runtime.stream;
    runtime.workspace = loop_, runtime.workspace_bytes = loop_bytes_;
    const int64_t gates = GateWidth(p_), width = OutputWidth(p_);
    Multiply(false, false, rows_, gates, p_.features, t.x, t.kernel, xw_, stream);
    t.xw = xw_;
    if (!backward_) return backend::SequenceForward(p_, t, runtime);
    t.y = own_.y, t.saved_products = own_.saved_products;
    for (int i = 0; i < KindOf(p_).states; ++i) {
      t.new_states[i] = own_.new_states[i], t.saved_states[i] = own_.saved_states[i];
    }
    backend::SequenceForward(p_, t, runtime);
    t.dxw = xw_, t.dhu = own_.dhu, t.h_in = own_.saved_states[0];
    t.projection_in = own_.projection_in, t.dprojected = own_.dprojected;
    backend::SequenceBackward(p_, t, runtime);
    Multiply(false, true, rows_, p_.features, gates, t.dxw, t.kernel, t.dx, stream);
    Multiply(true, false, p_.features, gates, rows_, MaskedInput(t, stream), t.dxw, t.dkernel,
             stream);
    Multiply(true, false, width, gates, rows_, t.h_in, t.dhu, t.drecurrent_kernel, stream);
    Multiply(true, false, p_.units, width, rows_, t.projection_in, t.dprojected,
             t.dprojection_kernel, stream);
    if (!t.dinput_offset) return;
    WithType(p_.dtype, [&](auto type) {
      const Kernel<OffsetArgs> kernel("summing the offset's gradient",
                                      OffsetGradientKernel<decltype(type)>, kMaxThreads, 0);
      kernel.Launch(CeilDiv(gates, kMaxThreads), {t.dxw, t.dinput_offset, rows_, gates}, stream);
    });
  }

 private:
  void Multiply(bool transpose_a, bool transpose_b, int64_t m, int64_t n, int64_t k, const void* a,
                const void* b, void* c, void* stream) const {
    if (!c || m == 0) return;
    if (k == 0) return Zero(c, m * n * ElementBytes(p_.dtype), stream);
    multiplier_.Enqueue({p_.dtype, false, transpose_a, transpose_b, m, n, k, a, b, c}, stream);
  }

  // A NaN at a masked step would survive the zero gradient there.
  const void* MaskedInput(const LnCellTensors& t, void* stream) const {
    if (!t.mask || rows_ == 0) return t.x;
    const int64_t row_halves = p_.features * ElementBytes(p_.dtype) / 2,
                  halves = rows_ * row_halves;
    const Kernel<MaskArgs> kernel("masking the input", MaskInputKernel, kMaxThreads, 0);
    kernel.Launch(
        CeilDiv(halves, kMaxThreads),
        {static_cast<const uint16_t*>(t.x), static_cast<uint16_t*>(x_), t.mask, row_halves, halves},
        stream);
    return x_;
  }

  const LnCellProblem p_;
  const bool backward_;
  const int64_t rows_;
  const Multiplier multiplier_;
  void *xw_, *x_ = nullptr, *loop_;
  size_t loop_bytes_;
  LnCellTensors own_{};  // what passes from the sequence's forward call to its backward one
};

}  // namespace
}  // namespace ln::cuda

namespace ln::backend {

size_t LayerForwardWorkspace(const LnCellProblem& p) {
  return cuda::WorkspaceOf<cuda::Layer>(p, cuda::kForward);
}
size_t LayerBackwardWorkspace(const LnCellProblem& p) {
  return cuda::WorkspaceOf<cuda::Layer>(p, cuda::kBackward);
}

void LayerForward(const LnCellProblem& p, const LnCellTensors& t, const LnRuntime& runtime) {
  cuda::Arena arena(runtime.workspace);
  cuda::Layer(p, cuda::kForward, arena).Run(t, runtime);
}
void LayerBackward(const LnCellProblem& p, const LnCellTensors& t, const LnRuntime& runtime) {
  cuda::Arena arena(runtime.workspace);
  cuda::Layer(p, cuda::kBackward, arena).Run(t, runtime);
}

}  // namespace ln::backend
