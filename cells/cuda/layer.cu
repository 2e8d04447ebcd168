// The layer calls on a GPU, as products around the sequence calls.
#include <utility>

#include "cells/backend.h"
#include "cells/cuda/job.h"
#include "cells/cuda/product.h"
#include "ops/cuda/column_sums.h"
#include "ops/cuda/elements.cuh"
#include "ops/cuda/team.h"

namespace ln::cuda {
namespace {

struct MaskArgs {
  const uint16_t* from;
  uint16_t* to;
  const uint8_t* mask;
  int64_t row_halves;
};

// A block to a row, in pieces of two bytes, which every dtype is made of.
__global__ void __launch_bounds__(kUsualThreads) MaskInputKernel(const MaskArgs a) {
  const int64_t start = blockIdx.x * a.row_halves;
  const bool live = a.mask[blockIdx.x];
#pragma unroll 4
  for (int64_t i = start + threadIdx.x; i < start + a.row_halves; i += blockDim.x) {
    a.to[i] = live ? a.from[i] : 0;
  }
}

constexpr int kOffsetSlices = 128;

struct OffsetArgs {
  const void* dxw;
  void* sums;  // P [kOffsetSlices, columns]
  int64_t rows, columns;
};

template <class T>
__global__ void __launch_bounds__(kUsualThreads) OffsetGradientKernel(const OffsetArgs a) {
  const int slice = blockIdx.x % kOffsetSlices;
  const int64_t j = int64_t{blockIdx.x / kOffsetSlices} * blockDim.x + threadIdx.x;
  if (j >= a.columns) return;
  Wide<T> sum = 0;
#pragma unroll 8
  for (int64_t i = slice; i < a.rows; i += kOffsetSlices) {
    sum += Widen(static_cast<const T*>(a.dxw)[i * a.columns + j]);
  }
  static_cast<Wide<T>*>(a.sums)[slice * a.columns + j] = sum;
}

class Layer {
 public:
  Layer(const LnCellProblem& p, Direction direction, Arena& arena)
      : p_(p),
        backward_(direction == kBackward),
        replays_(backward_ && p.compact != LN_COMPACT_ON_ONE_DEVICE),
        rows_(p.batch * p.steps),
        multiplier_(arena) {
    const auto take = [&](int64_t rows, int64_t width) {
      return arena.TakeAligned(rows * width * ElementBytes(p.dtype));
    };
    gates_ = take(rows_, GateWidth(p));
    loop_bytes_ = backend::SequenceForwardWorkspace(p);
    if (backward_) {
      loop_bytes_ = std::max(loop_bytes_, backend::SequenceBackwardWorkspace(p));
      x_ = take(rows_, p.features);
      own_.dhu = take(rows_, GateWidth(p));
      own_.h_in = take(rows_, OutputWidth(p));
      own_.projection_in = take(rows_, p.projection ? p.units : 0);
      own_.dprojected = take(rows_, p.projection);
      offset_sums_ = arena.Take(kOffsetSlices * GateWidth(p) * WideBytes(p.dtype));
    }
    if (replays_) {
      own_.y = take(std::max(rows_, p.batch), OutputWidth(p));
      own_.new_states[0] = take(p.batch, OutputWidth(p));
      own_.new_states[1] = take(p.batch, CellWidth());
      own_.saved_states[1] = take(rows_, CellWidth());
    }
    loop_ = arena.TakeAligned(loop_bytes_);
  }

  void Run(LnCellTensors t, LnRuntime runtime) const {
    void* const stream = runtime.stream;
    runtime.workspace = loop_, runtime.workspace_bytes = loop_bytes_;
    const int64_t gates = GateWidth(p_), width = OutputWidth(p_);
    void* xw = gates_;
    if (replays_) {
      // Going back, the gradients are written over these.
      t.saved_products = own_.dhu, t.saved_states[0] = own_.h_in;
      t.saved_states[1] = own_.saved_states[1], t.y = own_.y;
      t.new_states[0] = own_.new_states[0], t.new_states[1] = own_.new_states[1];
    } else if (t.saved && p_.compact == LN_COMPACT_ON_ONE_DEVICE) {
      xw = ShareOutSaved(t);
    }
    t.xw = xw;
    if (replays_ || !backward_) {
      Multiply(false, false, rows_, gates, p_.features, t.x, t.kernel, xw, stream);
      backend::SequenceForward(p_, t, runtime);
    }
    if (!backward_) return;
    t.dxw = gates_, t.dhu = own_.dhu, t.h_in = own_.h_in;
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
                                      OffsetGradientKernel<decltype(type)>, kUsualThreads, 0);
      kernel.Launch(CeilDiv(gates, kUsualThreads) * kOffsetSlices,
                    {t.dxw, offset_sums_, rows_, gates}, stream);
    });
    SumColumns(p_.dtype, {offset_sums_, kOffsetSlices, {{t.dinput_offset, gates}}}, stream);
  }

 private:
  // Of c, counted in T. A GRU's is 0.
  int64_t CellWidth() const { return RecordWidth(p_) - 2 * GateWidth(p_) - OutputWidth(p_); }

  // Cuts `saved` into the sequence calls' tensors, and returns xw. c is first, as it may be wider.
  void* ShareOutSaved(LnCellTensors& t) const {
    char* next = static_cast<char*>(t.saved);
    if (const uintptr_t rest = reinterpret_cast<uintptr_t>(next) % WideBytes(p_.dtype)) {
      throw Error(LN_INVALID_ARGUMENT,
                  "saved must be aligned as a parameter is, got an address that leaves " +
                      std::to_string(rest));
    }
    const auto take = [&](int64_t width) {
      return std::exchange(next, next + rows_ * width * ElementBytes(p_.dtype));
    };
    if (CellWidth()) t.saved_states[1] = take(CellWidth());
    t.saved_states[0] = take(OutputWidth(p_));
    t.saved_products = take(GateWidth(p_));
    return next;
  }

  void Multiply(bool transpose_a, bool transpose_b, int64_t m, int64_t n, int64_t k, const void* a,
                const void* b, void* c, void* stream) const {
    if (!c || m == 0) return;
    if (k == 0) return Zero(c, m * n * ElementBytes(p_.dtype), stream);
    multiplier_.Enqueue({p_.dtype, p_.allow_tf32 != 0, transpose_a, transpose_b, m, n, k, a, b, c},
                        stream);
  }

  // A NaN at a masked step would survive the zero gradient there.
  const void* MaskedInput(const LnCellTensors& t, void* stream) const {
    if (!t.mask || rows_ == 0) return t.x;
    const Kernel<MaskArgs> kernel("masking the input", MaskInputKernel, kUsualThreads, 0);
    kernel.Launch(rows_,
                  {static_cast<const uint16_t*>(t.x), static_cast<uint16_t*>(x_), t.mask,
                   p_.features * ElementBytes(p_.dtype) / 2},
                  stream);
    return x_;
  }

  const LnCellProblem p_;
  const bool backward_, replays_;  // whether backward first runs forward again
  const int64_t rows_;
  const Multiplier multiplier_;
  void* gates_;  // xw where it is not saved, and its gradient
  void *x_ = nullptr, *offset_sums_ = nullptr, *loop_;
  size_t loop_bytes_;
  LnCellTensors own_{};  // what only the sequence calls see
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
