#include "cells/cuda/register_share.cuh"
#include "cells/cuda/resident.h"
#include "cells/cuda/resident_product.cuh"
#include "cells/cuda/visits.cuh"

namespace ln::cuda {
namespace {

struct Args {
  Job job;
  ProductShape shape;
  ResidentPlan plan;
  Mailboxes mail;
  Teams teams;
  float *fields, *sums;  // A block uses the row of each that has the number of its first row.
};

// In place of a number of units for each thread's registers.
constexpr int kInMemory = 0;

constexpr int PaddedUnits(int64_t units) {
  return static_cast<int>(RoundUp(units, kResidentThreads));
}

template <class Row, Direction kDirection, bool kInRegisters, class Share>
LN_DEVICE void RunSteps(const Args& a, Share& share, int rank, int begin, int end) {
  const ResidentProduct product(a.job, a.shape, a.plan.tiles, rank);
  a.mail.Arrive();
  product.LoadWeights(kDirection);
  a.mail.AwaitArrivals(blockIdx.x - rank, a.plan.group_blocks);
#pragma unroll 1
  for (int64_t turn = 0; turn <= a.job.p.steps; ++turn) {
    const MailboxLink link = {a.mail, a.shape, static_cast<uint32_t>(turn)};
    int row = begin + rank;
#pragma unroll 1
    do {
      Row visit(a.job, row, turn);
      if constexpr (kInRegisters) share.Forget();
      // The first row's loads are in flight during the product. A block may have no row at all.
      if (row < end) visit.Fetch(share, link);
      if (turn > 0 && row == begin + rank) product.Run(a.mail, begin, end, link.turn);
      if (row < end) visit.Run(share, link);
      row += a.plan.group_blocks;
    } while (row < end);
  }
}

template <int kKind, Direction kDirection, int kUnits>
__global__ void __launch_bounds__(kResidentThreads, 1) Resident([[maybe_unused]] const Args a) {
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
  using Kind = Cell<kKind, float>;
  using Row = VisitOf<Kind, kDirection>;
  const int batch = a.job.p.batch, units = a.job.p.units;
  const int rank = blockIdx.x % a.plan.group_blocks;
  const int begin = blockIdx.x / a.plan.group_blocks * a.plan.group_rows;
  const int end = begin + a.plan.group_rows < batch ? begin + a.plan.group_rows : batch;
  float* const sums = a.sums ? a.sums + (begin + rank) * Kind::kParameters * units : nullptr;
  if constexpr (kUnits == kInMemory) {
    Member<float> me(a.teams);
    const int padded = PaddedUnits(units);
    MemoryShare<Kind> share(a.job, me, a.fields + (begin + rank) * Row::kFields * padded, padded,
                            sums);
    RunSteps<Row, kDirection, false>(a, share, rank, begin, end);
  } else {
    RegisterShare<Kind, Row::kFields, kUnits> share(a.job);
    RunSteps<Row, kDirection, true>(a, share, rank, begin, end);
    if (kDirection == kBackward && begin + rank < end) share.StoreGradients(sums);
  }
#endif
}

// On any card, a group has at least one batch row, and a block at least one tile of columns.
int64_t MostBlocks(const LnCellProblem& p, const ProductShape& shape) {
  return p.batch * CeilDiv(shape.columns, kTileColumns);
}

// Each size that registers hold is one more kernel to compile, so only the default placement has
// them all.
constexpr bool HasEverySize(const Kind& kind) { return kind.placement == Placement::kProducts; }

bool FitsRegisters(const Kind& kind, int64_t units) {
  return units <= (HasEverySize(kind) ? kMostUnitsInRegisters : 2) * kResidentThreads;
}

template <int kKind, Direction kDirection>
auto FunctionFor(int64_t units) -> void (*)(Args) {
  if (!FitsRegisters(kKinds[kKind], units)) return Resident<kKind, kDirection, kInMemory>;
  if constexpr (HasEverySize(kKinds[kKind])) {
    if (units <= kResidentThreads) return Resident<kKind, kDirection, 1>;
    if (units > 2 * kResidentThreads) return Resident<kKind, kDirection, kMostUnitsInRegisters>;
  }
  return Resident<kKind, kDirection, 2>;
}

Kernel<Args> KernelFor(const LnCellProblem& p, Direction direction, size_t shared_bytes) {
  const auto function = WithKind(p.kind, [&](auto kind) {
    constexpr int kKind = decltype(kind)::value;
    return direction == kForward ? FunctionFor<kKind, kForward>(p.units)
                                 : FunctionFor<kKind, kBackward>(p.units);
  });
  return {"the resident kernel", function, kResidentThreads, shared_bytes};
}

}  // namespace

ResidentLoop::ResidentLoop(const LnCellProblem& p, Direction direction, Arena& arena)
    : direction_(direction),
      shape_(p, direction),
      factor_letters_(p.batch * shape_.words),
      result_letters_(p.batch * shape_.columns),
      mail_bytes_((factor_letters_ + result_letters_ + MostBlocks(p, shape_)) * sizeof(uint64_t)),
      mail_(static_cast<uint64_t*>(arena.TakeAligned(mail_bytes_))),
      fields_(arena.Take(FitsRegisters(KindOf(p), p.units)
                             ? 0
                             : p.batch * FieldCount(p, direction) * PaddedUnits(p.units) *
                                   sizeof(float))),
      job_(p, {}),
      sums_(p, direction, p.batch, arena) {
  job_.TakeRowBuffers(direction, arena);
}

ResidentPlan ResidentLoop::Plan(const LnCellProblem& p, Direction direction) {
  const ResidentPlan plan = PlanResident(p, direction, Multiprocessors(), MaxSharedBytes());
  if (plan.obstacle) return plan;
  const Kernel<Args> kernel = KernelFor(p, direction, plan.shared_bytes);
  // Not the card's own version: a new card runs an old one's code, in which the kernel is empty.
  if (kernel.Architecture() < 80) return {"the card, or the build, is older than sm_80"};
  // A launch that fails could spoil a graph's capture, so what can be known is asked first.
  if (!CanLaunchTogether()) return {"the card has no cooperative launch"};
  if (kernel.ResidentBlocks() < plan.blocks) return {"the card cannot hold all of the blocks"};
  return plan;
}

std::string ResidentLoop::Run(const LnCellTensors& t, void* stream, uint64_t* gave_up) {
  const ResidentPlan plan = Plan(job_.p, direction_);
  if (plan.obstacle) return plan.obstacle;
  job_.t = t;
  Zero(mail_, mail_bytes_, stream);
  sums_.Clear(stream);
  uint64_t* const results = mail_ + factor_letters_;
  const Args args = {job_,
                     shape_,
                     plan,
                     {mail_, results, results + result_letters_, gave_up},
                     Teams::Contiguous(kResidentThreads, kResidentThreads),
                     static_cast<float*>(fields_),
                     static_cast<float*>(sums_.data())};
  const Kernel<Args> kernel = KernelFor(job_.p, direction_, plan.shared_bytes);
  if (const cudaError_t error = kernel.LaunchTogether(plan.blocks, args, stream)) {
    return std::string("the cooperative launch failed with ") + cudaGetErrorName(error);
  }
  sums_.Finish(job_, stream);
  return "";
}

}  // namespace ln::cuda
