#include "cells/cuda/step.h"
#include "cells/cuda/visits.cuh"

namespace ln::cuda {
namespace {

// The products' results and factors are dense tensors, which other launches write and read.
struct BufferLink {
  static constexpr bool kMayProject = true;

  const void* result;
  void* factor;

  template <class As, class P, class Unit>
  LN_DEVICE P Fetch(As as, const Visit<P>& visit, Unit unit, int parts, int part) const {
    return visit.Fetch(as, result, visit.row, unit, parts, part);
  }

  template <int kParts, class P, class Share>
  LN_DEVICE void Receive(const Visit<P>& visit, Share& share, int field) const {
    WithStorage<P>(visit.job.p.dtype, [&](auto as) LN_INLINED {
      share.ForEach([&](auto unit) LN_INLINED {
        LN_UNROLLED(i, kParts) unit[field + i] = as.Value(unit[field + i]);
      });
    });
  }

  template <int kParts, class As, class P, class Share>
  LN_DEVICE void Send(As as, const Visit<P>& visit, Share& share, int field) const {
    visit.template Put<kParts>(as, share, field, factor, visit.row);
  }
};

struct Args {
  Job job;
  int64_t turn;
  BufferLink link;
  Teams teams;
  int padded;
  void *overflow, *sums;
};

template <class P, int kKind, Direction kDirection>
__global__ void __launch_bounds__(kMaxThreads, 1) CellStep(const Args a) {
  using Row = VisitOf<Cell<kKind, P>, kDirection>;
  const int64_t block = blockIdx.x;
  Member<P> me(a.teams);
  P* const fields =
      a.overflow ? static_cast<P*>(a.overflow) + block * Row::kFields * a.padded : me.SpareShared();
  P* sums = static_cast<P*>(a.sums);
  if (kDirection == kBackward) sums += block * Cell<kKind, P>::kParameters * a.job.p.units;
  MemoryShare<Cell<kKind, P>> share(a.job, me, fields, a.padded, sums);
  for (int64_t row = block; row < a.job.p.batch; row += gridDim.x) {
    Row visit(a.job, row, a.turn);
    visit.Fetch(share, a.link);
    visit.Run(share, a.link);
  }
}

template <class P>
auto StepFunction(int32_t kind, Direction direction) {
  return WithKind(kind, [&](auto known) -> void (*)(Args) {
    constexpr int kKind = decltype(known)::value;
    return direction == kForward ? CellStep<P, kKind, kForward> : CellStep<P, kKind, kBackward>;
  });
}

Teams TeamFor(int64_t units) {
  // Within a row the kernels index with int, up to 32 times the units.
  if (units > 1 << 26) throw Error(LN_INVALID_ARGUMENT, "units must be at most 2^26 on a GPU");
  const int64_t padded = RoundUp(units, kWarp);
  const int lanes = static_cast<int>(CeilDiv(padded, CeilDiv(padded, kMaxThreads)));
  return Teams::Contiguous(lanes, lanes);
}

}  // namespace

Stepper::Stepper(const LnCellProblem& p, Direction direction, Arena& arena)
    : direction_(direction),
      teams_(TeamFor(p.units)),
      padded_(static_cast<int>(RoundUp(p.units, teams_.threads()))),
      // Enough blocks to fill a GPU and no more, since each has buffers in the workspace.
      blocks_(std::min<int64_t>(p.batch, std::max((1 << 18) / padded_, 128))),
      field_bytes_(int64_t{padded_} * FieldCount(p, direction) * WideBytes(p.dtype)),
      overflow_(
          arena.Take(teams_.SharedBytes(WideBytes(p.dtype)) + field_bytes_ <= kDefaultSharedBytes
                         ? 0
                         : blocks_ * field_bytes_)),
      sums_(p, direction, blocks_, arena) {}

void Stepper::Launch(const Job& job, int64_t turn, const void* result, void* factor,
                     void* stream) const {
  if (blocks_ == 0) return;
  const size_t sum_bytes = teams_.SharedBytes(WideBytes(job.p.dtype));
  const bool fits = !overflow_ || sum_bytes + field_bytes_ <= MaxSharedBytes();
  const auto function = job.p.dtype == LN_FLOAT64 ? StepFunction<double>(job.p.kind, direction_)
                                                  : StepFunction<float>(job.p.kind, direction_);
  const Args args = {
      job, turn, {result, factor}, teams_, padded_, fits ? nullptr : overflow_, sums_.data()};
  Kernel<Args>("the cell's kernel", function, teams_.threads(),
               sum_bytes + (fits ? field_bytes_ : 0))
      .Launch(blocks_, args, stream);
}

}  // namespace ln::cuda
