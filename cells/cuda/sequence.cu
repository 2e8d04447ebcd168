// Whole sequences. Each step enqueues one product and one fused kernel; the host never waits.
//
// The running state lives in the outputs: last_h and last_c going forward, dh and dc going back.
// What is saved for a step is its hu and the state that it started from.
#include "cells/backend.h"
#include "cells/cuda/product.h"
#include "cells/cuda/step.h"
#include "ops/cuda/elements.cuh"

namespace ln::cuda {
namespace {

struct DropArgs {
  int64_t size;
  const void *from, *dropout;
  void* to;
  bool add;
};

template <class T>
__global__ void __launch_bounds__(kMaxThreads) DropKernel(const DropArgs a) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i >= a.size) return;
  Wide<T> value = Widen(static_cast<const T*>(a.from)[i]);
  if (a.dropout) value *= Widen(static_cast<const T*>(a.dropout)[i]);
  T& to = static_cast<T*>(a.to)[i];
  to = Narrow<T>(a.add ? value + Widen(to) : value);
}

// to = from dropout, or to += from dropout, at the sequence's start. Step kernels do the rest.
void Drop(int32_t dtype, const DropArgs& args, void* stream) {
  WithType(dtype, [&](auto element) {
    Kernel<DropArgs>("the recurrent dropout kernel", DropKernel<decltype(element)>, kUsualThreads,
                     0)
        .Launch(CeilDiv(args.size, kUsualThreads), args, stream);
  });
}

// Finds a step's rows in the sequence's tensors.
struct Timeline {
  explicit Timeline(const LnSequence& p)
      : p(p),
        units(p.cell.units),
        gates(Gates(p.cell.kind) * units),
        state_size(p.cell.batch * units),
        element_bytes(ElementBytes(p.cell.dtype)) {}

  // Where the inputs of the s-th step to be computed are.
  int64_t Time(int64_t s) const { return p.reverse ? p.steps - 1 - s : s; }

  Rows At(const void* tensor, int64_t time, int64_t width, int bytes) const {
    if (!tensor) return {};
    const int64_t first = time * width * (p.time_major ? p.cell.batch : 1);
    return {static_cast<const char*>(tensor) + first * bytes, width * (p.time_major ? 1 : p.steps)};
  }
  Rows GatesAt(const void* tensor, int64_t s) const {
    return At(tensor, Time(s), gates, element_bytes);
  }
  Rows UnitsAt(const void* tensor, int64_t s) const {
    return At(tensor, Time(s), units, element_bytes);
  }
  Rows CarryAt(const void* tensor, int64_t s) const {
    return p.cell.kind == LN_LSTM ? UnitsAt(tensor, s) : Rows{};
  }
  Rows OutputAt(const void* y, int64_t s) const {
    return p.return_sequences ? At(y, s, units, element_bytes) : State(y);
  }
  Rows State(const void* tensor) const { return {tensor, units}; }

  // All but hu, h and c.
  StepInputs Inputs(const LnSequenceInputs& t, int64_t s) const {
    StepInputs in;
    in.xw = GatesAt(t.xw, s);
    in.zoneout = p.cell.zoneout == LN_ZONEOUT_EACH ? UnitsAt(t.zoneout, s) : Rows{t.zoneout, 0};
    in.mask = At(t.mask, Time(s), 1, 1);
    in.dropout = State(t.dropout);
    in.params = t.params;
    return in;
  }

  // c = a recurrent_kernel, or its gradient's counterpart with the kernel transposed.
  LnProduct Product(Rows a, const void* kernel, bool transpose, Rows c, void* stream) const {
    const int64_t n = transpose ? units : gates, k = transpose ? gates : units;
    return {p.cell.dtype, transpose, p.cell.batch, n,      k,        a.data,
            a.stride,     kernel,    gates,        c.data, c.stride, stream};
  }

  void CopyState(void* to_h, const void* h, void* to_c, const void* c, void* stream) const {
    Copy(to_h, h, state_size * element_bytes, stream);
    if (p.cell.kind == LN_LSTM) Copy(to_c, c, state_size * element_bytes, stream);
  }

  const LnSequence& p;
  const int64_t units, gates, state_size;
  const int element_bytes;
};

class Forward : Timeline {
 public:
  Forward(const LnSequence& p, Arena& arena)
      : Timeline(p),
        hu_(arena.Take(p.cell.batch * gates * element_bytes)),
        dropped_(arena.Take(state_size * element_bytes)),
        multiplier_(arena),
        stepper_(p.cell, arena) {}

  void Run(const LnSequenceForward& t, const LnRuntime& context) const {
    void* const stream = context.stream;
    if (p.cell.batch == 0) return;
    if (p.steps == 0) {
      CopyState(t.last_h, t.in.h, t.last_c, t.in.c, stream);
      if (!p.return_sequences) Zero(t.y, state_size * element_bytes, stream);
      return;
    }
    if (t.in.dropout)
      Drop(p.cell.dtype, {state_size, t.in.h, t.in.dropout, dropped_, false}, stream);
    for (int64_t s = 0; s < p.steps; ++s) {
      StepForward step;
      step.in = Inputs(t.in, s);
      step.in.hu = t.saved.products ? GatesAt(t.saved.products, s) : Rows{hu_, gates};
      step.in.h = State(s == 0 ? t.in.h : t.last_h);
      step.in.c = State(s == 0 ? t.in.c : t.last_c);
      step.new_h = State(t.last_h);
      step.new_c = State(t.last_c);
      step.y = OutputAt(t.y, s);
      if (s > 0 && !p.zero_masked_output) step.masked_y = OutputAt(t.y, s - 1);
      if (t.in.dropout) step.next_in = State(dropped_);
      step.saved_h = UnitsAt(t.saved.h, s);
      step.saved_c = CarryAt(t.saved.c, s);
      const Rows h_in = t.in.dropout ? step.next_in : step.in.h;
      multiplier_.Enqueue(context, Product(h_in, t.in.recurrent_kernel, false, step.in.hu, stream));
      stepper_.Launch(step, stream);
    }
  }

 private:
  void *hu_, *dropped_;
  Multiplier multiplier_;
  ForwardStepper stepper_;
};

class Backward : Timeline {
 public:
  Backward(const LnSequence& p, Arena& arena)
      : Timeline(p),
        dh_in_(arena.Take(state_size * element_bytes)),
        held_dy_(arena.Take(HeldBytes())),
        multiplier_(arena),
        stepper_(p.cell, arena) {}

  void Run(const LnSequenceBackward& t, const LnRuntime& context) const {
    stepper_.Begin(context.stream);
    if (p.steps == 0) {
      CopyState(t.dh, t.dlast_h, t.dc, t.dlast_c, context.stream);
    } else if (p.cell.batch > 0) {
      RunSteps(t, context);
    }
    stepper_.End(t.dparams, context.stream);
  }

 private:
  size_t HeldBytes() const { return state_size * WideBytes(p.cell.dtype); }

  void RunSteps(const LnSequenceBackward& t, const LnRuntime& context) const {
    void* const stream = context.stream;
    const bool repeats_outputs = t.in.mask && !p.zero_masked_output;
    if (repeats_outputs) Zero(held_dy_, HeldBytes(), stream);
    for (int64_t s = p.steps - 1; s >= 0; --s) {
      const bool last = s == p.steps - 1;
      StepBackward step;
      step.in = Inputs(t.in, s);
      step.in.hu = GatesAt(t.saved.products, s);
      step.in.h = UnitsAt(t.saved.h, s);
      step.in.c = CarryAt(t.saved.c, s);
      step.dnew_h = State(last ? t.dlast_h : t.dh);
      step.dnew_c = State(last ? t.dlast_c : t.dc);
      if (!last) step.dnext_in = State(dh_in_);
      if (last || p.return_sequences) step.dy = OutputAt(t.dy, s);
      if (repeats_outputs) step.held_dy = State(held_dy_);
      step.dxw = GatesAt(t.dxw, s);
      step.dhu = GatesAt(t.dhu, s);
      step.h_in = UnitsAt(t.h_in, s);
      step.dh = State(t.dh);
      step.dc = State(t.dc);
      stepper_.Launch(step, stream);
      multiplier_.Enqueue(context,
                          Product(step.dhu, t.in.recurrent_kernel, true, State(dh_in_), stream));
    }
    Drop(p.cell.dtype, {state_size, dh_in_, t.in.dropout, t.dh, true}, stream);
  }

  void *dh_in_, *held_dy_;
  Multiplier multiplier_;
  BackwardStepper stepper_;
};

}  // namespace
}  // namespace ln::cuda

namespace ln::backend {

size_t ForwardWorkspace(const LnSequence& p) { return cuda::WorkspaceOf<cuda::Forward>(p); }

size_t BackwardWorkspace(const LnSequence& p) { return cuda::WorkspaceOf<cuda::Backward>(p); }

void Run(const LnSequence& p, const LnSequenceForward& t, const LnRuntime& context) {
  cuda::Arena arena(context.workspace);
  cuda::Forward(p, arena).Run(t, context);
}

void Run(const LnSequence& p, const LnSequenceBackward& t, const LnRuntime& context) {
  cuda::Arena arena(context.workspace);
  cuda::Backward(p, arena).Run(t, context);
}

}  // namespace ln::backend
