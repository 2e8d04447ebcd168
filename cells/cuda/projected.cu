#include "cells/cuda/guard.cuh"
#include "cells/cuda/projected.h"
#include "cells/cuda/visit.cuh"

namespace ln::cuda {
namespace {

struct Args {
  Job job;  // whose units are the projection's
  int turn;
  const void* result;  // of the product that gives h, or its gradient
  void* factor;        // of the next product
  int cell_units;
  void* dc;  // P [B, cell_units], the running gradient of c
  Teams teams;
};

// One block's visit to a row of h, with the turns of Job. Each element belongs to one thread.
template <class T, class P = Wide<T>>
class OutputVisit : Visit<P, uint64_t> {
  using Base = Visit<P, uint64_t>;
  using Base::job, Base::row, Base::Has, Base::first_, Base::input_;

 public:
  LN_DEVICE OutputVisit(const Args& a, Direction direction, int row)
      : Base(a.job, direction, row, a.turn, 1),
        a_(a),
        units_(a.job.units),
        h_(Running(job.running[0], units_)) {}

  LN_DEVICE void Forward() const {
    const LnCellTensors& t = job.t;
    for (int j = threadIdx.x; j < units_; j += blockDim.x) {
      P h = first_ ? Load(t.states[0], row, j) : h_[j];
      if (Has(Base::kReset)) h = 0;
      if (Has(Base::kStep)) Store(t.saved_states[0], input_, j, h);
      if (Has(Base::kLive)) {
        const P projected = Load(a_.result, row, j);
        h = job.p.zoneout ? Zoneout<Math>(Kept(j), h, projected) : projected;
      }
      h_[j] = h;
      if (Base::last_) Store(t.new_states[0], row, j, h);
      Store(a_.factor, row, j, h * Dropout(j));
      if (Has(Base::kOutput)) Store(t.y, Base::output_, j, Has(Base::kIsState) ? h : 0);
    }
  }

  LN_DEVICE void Backward(Member<P>& me) const {
    const LnCellTensors& t = job.t;
    P* const dh = h_;
    for (int j = threadIdx.x; j < units_; j += blockDim.x) {
      if (first_) dh[j] = Load(t.dnew_states[0], row, j);
      if (Has(Base::kLaterFlows)) dh[j] += Load(a_.result, row, j) * Dropout(j);
      if (Has(Base::kLaterReset)) dh[j] = 0;
    }
    const bool has_dy = Has(Base::kIsState);
    if (Has(Base::kGuarded)) Guard(me, dh, Has(Base::kLaterFlows), has_dy);
    for (int j = threadIdx.x; j < units_; j += blockDim.x) {
      if (has_dy) dh[j] += Load(t.dy, Base::output_, j);
      if (!Has(Base::kStep)) {
        Store(t.dstates[0], row, j, dh[j]);
        continue;
      }
      const P dprojected = Has(Base::kLive) ? dh[j] * (1 - Kept(j)) : 0;
      if (Has(Base::kLive)) dh[j] = job.p.zoneout ? dh[j] * Kept(j) : 0;
      Store(a_.factor, row, j, dprojected);
      Store(t.dprojected, input_, j, dprojected);
      Store(t.h_in, input_, j,
            Has(Base::kLive) ? Load(t.saved_states[0], input_, j) * Dropout(j) : 0);
    }
  }

 private:
  LN_DEVICE P* Running(void* buffer, int width) const {
    return static_cast<P*>(buffer) + int64_t{row} * width;
  }
  LN_DEVICE P Load(const void* tensor, int at, int j) const {
    return Widen(static_cast<const T*>(tensor)[int64_t{at} * units_ + j]);
  }
  LN_DEVICE void Store(void* tensor, int at, int j, P value) const {
    if (tensor) static_cast<T*>(tensor)[int64_t{at} * units_ + j] = Narrow<T>(value);
  }
  LN_DEVICE P Dropout(int j) const { return job.t.dropout ? Load(job.t.dropout, row, j) : 1; }
  LN_DEVICE P Kept(int j) const {
    if (job.p.zoneout == LN_ZONEOUT_NONE) return 0;
    const bool scalar = job.p.zoneout == LN_ZONEOUT_SCALAR;
    return Load(job.t.zoneout, scalar ? 0 : input_, scalar ? 0 : j);
  }

  // The Euclidean norm of `count` values and `more` others.
  template <class Values, class Others>
  static LN_DEVICE P Norm(Member<P>& me, int count, Values values, int more, Others others) {
    return LengthFrom<P>([&](P scale) LN_INLINED {
      const auto square = [&](P value) LN_INLINED { return (value * scale) * (value * scale); };
      P squares[1] = {};
      for (int j = threadIdx.x; j < count; j += blockDim.x) squares[0] += square(values(j));
      for (int j = threadIdx.x; j < more; j += blockDim.x) squares[0] += square(others(j));
      me.Sum(squares);
      return squares[0];
    });
  }

  // As BackwardVisit::TakeIn. Before the cell's first visit, dc is still the caller's.
  LN_DEVICE void Guard(Member<P>& me, P* dh, bool flows, bool has_dy) const {
    P* const dc = Running(a_.dc, a_.cell_units);
    const auto incoming = [&, this](int j) LN_INLINED {
      P value;
      Base::WithState(Storage<T>{}, 1, [&, this](auto as) LN_INLINED {
        value = as.Value(as.Fetch(job.t.dnew_states[1], int64_t{row} * a_.cell_units, j));
      });
      return value;
    };
    P largest = first_ ? 0 : static_cast<const P*>(job.largest)[row];
    if (first_ || flows) {
      const P length = Norm(
          me, units_, [&](int j) LN_INLINED { return dh[j]; }, a_.cell_units,
          [&, this](int j) LN_INLINED { return first_ ? incoming(j) : dc[j]; });
      if (first_ && length > largest) largest = length;
      const P bound = job.template numbers<P>().growth * largest;
      if (!first_ && Exceeds(length, bound)) {
        for (int j = threadIdx.x; j < units_; j += blockDim.x) dh[j] *= bound / length;
        for (int j = threadIdx.x; j < a_.cell_units; j += blockDim.x) dc[j] *= bound / length;
      }
    }
    const auto dy = [&, this](int j) LN_INLINED { return Load(job.t.dy, Base::output_, j); };
    const P entering = has_dy ? Norm(me, units_, dy, 0, dy) : 0;
    // All threads store the same number. If it is new, a sum's barrier has followed every load.
    static_cast<P*>(job.largest)[row] = entering > largest ? entering : largest;
  }

  const Args& a_;
  const int units_;
  P* const h_;  // the row's h, or going back its gradient
};

template <class T, Direction kDirection>
__global__ void __launch_bounds__(kUsualThreads, 1) ProjectedRows(const Args a) {
  Member<Wide<T>> me(a.teams);
  for (int row = blockIdx.x; row < a.job.batch; row += gridDim.x) {
    const OutputVisit<T> visit(a, kDirection, row);
    if constexpr (kDirection == kForward) {
      visit.Forward();
    } else {
      visit.Backward(me);
    }
  }
}

template <Direction kDirection>
auto FunctionFor(int32_t dtype) -> void (*)(Args) {
  if (dtype == LN_FLOAT32) return ProjectedRows<float, kDirection>;
  if (dtype == LN_FLOAT64) return ProjectedRows<double, kDirection>;
  if (dtype == LN_FLOAT16) return ProjectedRows<__half, kDirection>;
  return ProjectedRows<__nv_bfloat16, kDirection>;
}

LnCellProblem OverOutputs(LnCellProblem p) {
  p.units = p.projection;
  return p;
}

// The cell's output has a gradient at each unmasked step, and none of the loop's options.
LnCellProblem OverTheCell(LnCellProblem p) {
  p.projection = p.zoneout = 0;
  p.max_gradient_growth = 0;
  p.return_sequences = p.zero_masked_output = 1;
  return p;
}

}  // namespace

ProjectedLoop::ProjectedLoop(const LnCellProblem& p, Direction direction, Arena& arena)
    : direction_(direction),
      multiplier_(arena),
      outer_(OverOutputs(p), {}),
      cell_(OverTheCell(p), {}),
      stepper_(cell_.p, direction, arena),
      cell_bytes_(p.batch * p.units * ElementBytes(p.dtype)),
      gates_(arena.TakeAligned(KindOf(p).gates * cell_bytes_)),
      output_(arena.TakeAligned(cell_bytes_)),
      zeros_(arena.TakeAligned(cell_bytes_)),
      result_(arena.TakeAligned(p.batch * p.projection * ElementBytes(p.dtype))),
      factor_(arena.TakeAligned(p.batch * p.projection * ElementBytes(p.dtype))) {
  outer_.TakeRowBuffers(arena);
  cell_.TakeRowBuffers(arena);
  cell_.projected = true;
  cell_.output = {0, 1, 0};  // Its dy is one step's.
}

void ProjectedLoop::Run(const LnCellTensors& t, const LnRuntime& runtime) {
  outer_.t = t;
  LnCellTensors& inner = cell_.t = t;
  inner.zoneout = inner.dropout = inner.y = inner.new_states[0] = inner.dstates[0] = nullptr;
  inner.states[0] = inner.dnew_states[0] = zeros_;
  inner.dy = output_;
  inner.h_in = t.projection_in;
  // Going back it loads an h that an LSTM has no use for, so any tensor of that size will do.
  inner.saved_states[0] = direction_ == kForward ? nullptr : t.saved_states[1];
  Zero(zeros_, cell_bytes_, runtime.stream);
  if (cell_.p.batch > 0) {
    direction_ == kForward ? RunForward(runtime.stream) : RunBackward(runtime.stream);
  }
  stepper_.End(cell_, runtime.stream);
}

void ProjectedLoop::RunForward(void* stream) const {
  const int64_t units = cell_.p.units, width = outer_.p.units;
  for (int turn = 0; turn <= cell_.p.steps; ++turn) {
    if (turn > 0) {
      Multiply(factor_, outer_.t.recurrent_kernel, gates_, width, GateWidth(cell_.p), stream);
    }
    stepper_.Launch(cell_, turn, gates_, output_, stream);
    if (turn > 0) Multiply(output_, outer_.t.projection_kernel, result_, units, width, stream);
    VisitOutputs(turn, stream);
  }
}

void ProjectedLoop::RunBackward(void* stream) const {
  const int64_t units = cell_.p.units, width = outer_.p.units;
  for (int turn = 0; turn <= cell_.p.steps; ++turn) {
    if (turn > 0) {
      Multiply(gates_, outer_.t.recurrent_kernel, result_, GateWidth(cell_.p), width, stream);
    }
    VisitOutputs(turn, stream);
    if (turn < cell_.p.steps) {
      Multiply(factor_, outer_.t.projection_kernel, output_, width, units, stream);
    }
    stepper_.Launch(cell_, turn, zeros_, gates_, stream);
  }
}

void ProjectedLoop::VisitOutputs(int turn, void* stream) const {
  const LnCellProblem& p = outer_.p;
  const Teams teams = Teams::Contiguous(kUsualThreads);
  const auto function =
      direction_ == kForward ? FunctionFor<kForward>(p.dtype) : FunctionFor<kBackward>(p.dtype);
  const Args args = {outer_,           turn, result_, factor_, static_cast<int>(cell_.p.units),
                     cell_.running[1], teams};
  Kernel<Args>("the projection's kernel", function, teams.threads(),
               teams.SharedBytes(WideBytes(p.dtype)))
      .Launch(std::min<int64_t>(p.batch, 1024), args, stream);
}

// Going back, each product is by the transposed weights.
void ProjectedLoop::Multiply(const void* a, const void* b, void* c, int64_t depth, int64_t columns,
                             void* stream) const {
  const LnCellProblem& p = cell_.p;
  multiplier_.Enqueue({p.dtype, p.allow_tf32 != 0, false, direction_ == kBackward, p.batch, columns,
                       depth, a, b, c},
                      stream);
}

}  // namespace ln::cuda
