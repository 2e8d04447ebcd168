#include "cells/cuda/register_share.cuh"
#include "cells/cuda/step.h"
#include "cells/cuda/visits.cuh"

namespace ln::cuda {
namespace {

// The products' results and factors are dense tensors, which other launches write and read.
struct BufferLink {
  static constexpr bool kMayProject = true;

  int32_t dtype;
  const void* result;
  void* factor;

  template <class As, class P, class Unit>
  LN_DEVICE P Fetch(As as, const Visit<P, uint64_t>& visit, Unit unit, int parts, int part) const {
    return visit.Fetch(as, result, visit.row, unit, parts, part);
  }

  template <int kParts, class Share>
  LN_DEVICE void Receive(Share& share, int field, bool wanted) const {
    WithStorage<typename Share::P>(dtype, [&](auto as) LN_INLINED {
      share.ForEach([&](auto unit) LN_INLINED {
        LN_UNROLLED(i, kParts) unit[field + i] = wanted ? as.Value(unit[field + i]) : 0;
      });
    });
  }

  template <int kParts, class P, class Share>
  LN_DEVICE void Send(const Visit<P, uint64_t>& visit, Share& share, int field) const {
    WithStorage<P>(dtype, [&, this](auto as) LN_INLINED {
      visit.template Put<kParts>(as, share, field, factor, visit.row, factor);
    });
  }
};

struct Args {
  Job job;
  int turn;
  BufferLink link;
  Teams teams;
  int padded;
  void *overflow, *sums;
};

template <class Kind, Direction kDirection, class Share>
LN_DEVICE void VisitRows(const Args& a, Share& share) {
  if (kDirection == kBackward) share.StartGradients(a.turn > 0);
  const Kind cell(a.job);
  for (int row = blockIdx.x; row < a.job.batch; row += gridDim.x) {
    VisitOf<Kind, kDirection> visit(a.job, share, row, a.turn, 1);
    visit.Start(share, a.link);
    visit.Settle(share);
    visit.Run(share, cell, a.link);
    visit.Leave(share);
  }
  if (kDirection == kBackward) share.StoreGradients();
}

template <class P, int kKind, Direction kDirection, bool kInRegisters>
__global__ void __launch_bounds__(kMaxThreads, 1) CellStep(const Args a) {
  using Kind = Cell<kKind, P>;
  constexpr int kFields = VisitOf<Kind, kDirection>::kFields;
  const int64_t block = blockIdx.x;
  P* sums = static_cast<P*>(a.sums);
  if (kDirection == kBackward) sums += block * Kind::kParameters * a.job.units;
  if constexpr (kInRegisters) {
    RegisterShare<Kind, kDirection, kFields, 1> share(a.job, threadIdx.x, blockDim.x, 0,
                                                      shared_memory, sums);
    VisitRows<Kind, kDirection>(a, share);
  } else {
    Member<P> me(a.teams);
    P* const fields =
        a.overflow ? static_cast<P*>(a.overflow) + block * kFields * a.padded : me.SpareShared();
    MemoryShare<Kind> share(a.job, me, fields, a.padded, sums);
    VisitRows<Kind, kDirection>(a, share);
  }
}

template <class P, bool kInRegisters>
auto StepFunction(int32_t kind, Direction direction) {
  return WithKind(kind, [&](auto known) -> void (*)(Args) {
    constexpr int kKind = decltype(known)::value;
    return direction == kForward ? CellStep<P, kKind, kForward, kInRegisters>
                                 : CellStep<P, kKind, kBackward, kInRegisters>;
  });
}

Teams TeamFor(int64_t units) {
  const int64_t padded = RoundUp(units, kWarp);
  const int lanes = static_cast<int>(CeilDiv(padded, CeilDiv(padded, kMaxThreads)));
  return Teams::Contiguous(lanes, lanes);
}

}  // namespace

Stepper::Stepper(const LnCellProblem& p, Direction direction, Arena& arena)
    : direction_(direction),
      in_registers_(p.dtype != LN_FLOAT64 && p.units <= kMaxThreads),
      teams_(TeamFor(p.units)),
      padded_(static_cast<int>(RoundUp(p.units, teams_.threads()))),
      // Enough blocks to fill a GPU and no more, since each has buffers in the workspace.
      blocks_(std::min<int64_t>(p.batch, std::max((1 << 18) / padded_, 128))),
      field_bytes_(
          in_registers_ ? 0 : int64_t{padded_} * FieldCount(p, direction) * WideBytes(p.dtype)),
      overflow_(
          arena.Take(teams_.SharedBytes(WideBytes(p.dtype)) + field_bytes_ <= kDefaultSharedBytes
                         ? 0
                         : blocks_ * field_bytes_)),
      sums_(p, direction, blocks_, arena) {}

void Stepper::Launch(const Job& job, int turn, const void* result, void* factor,
                     void* stream) const {
  if (blocks_ == 0) return;
  const size_t sum_bytes =
      in_registers_ ? kTeamSumBytes : teams_.SharedBytes(WideBytes(job.p.dtype));
  const bool fits = !overflow_ || sum_bytes + field_bytes_ <= MaxSharedBytes();
  const auto function = in_registers_ ? StepFunction<float, true>(job.p.kind, direction_)
                        : job.p.dtype == LN_FLOAT64
                            ? StepFunction<double, false>(job.p.kind, direction_)
                            : StepFunction<float, false>(job.p.kind, direction_);
  const Args args = {job,         turn,    {job.p.dtype, result, factor},
                     teams_,      padded_, fits ? nullptr : overflow_,
                     sums_.data()};
  Kernel<Args>("the cell's kernel", function, teams_.threads(),
               sum_bytes + (fits ? field_bytes_ : 0))
      .Launch(blocks_, args, stream);
}

}  // namespace ln::cuda
