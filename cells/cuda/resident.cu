#include "cells/cuda/foresight.cuh"
#include "cells/cuda/register_share.cuh"
#include "cells/cuda/resident.h"
#include "cells/cuda/resident_product.cuh"
#include "cells/cuda/visits.cuh"

namespace ln::cuda {
namespace {

struct Args {
  Job job;
  ResidentPlan plan;
  Mail mail;
  Teams whole_block;
  float* sums;  // A team uses the row that has the number of its first batch row.
};

template <class Kind, Direction kDirection, class Share>
LN_DEVICE void VisitRows(const Args& a, Share& share, int thread, int team, int first_row) {
  const ResidentPlan& plan = a.plan;
  // A team's only row stays as long as it can. Several rows take turns, and hide each other's
  // waits.
  const int stay = first_row + plan.AllTeams() < a.job.batch ? 1 : kLongestStay;
  const Kind cell(a.job);
  const Foresight foresight(a.job, kDirection, Kind::kGates, Kind::kStates, thread);
  if (kDirection == kBackward) share.StartGradients(false);
  a.mail.AwaitArrivals(plan);
#pragma unroll 1
  for (int turn = 0, row = first_row, in_block = team; turn <= a.job.steps;) {
    const int count = std::min(stay, a.job.steps + 1 - turn);
    MailboxLink<Kind::kGates, kDirection> link(
        a.mail, plan, a.mail.Of(plan, plan.local ? in_block : row), share.First());
    VisitOf<Kind, kDirection, uint32_t> visit(a.job, share, row, turn, count);
    visit.MoveTo(0);
    visit.Settle(share);
#pragma unroll 1
    for (int i = 0; i < count; visit.MoveOn(++i)) {
      link.turn = (turn + i) & 1;
      visit.Start(share, link);
      foresight.Look(row, turn + i);
      visit.Run(share, cell, link);
    }
    visit.Leave(share);
    row += plan.AllTeams(), in_block += plan.teams;
    if (row >= a.job.batch) row = first_row, in_block = team, turn += count;
  }
  if (kDirection == kBackward) share.StoreGradients();
}

template <int kKind, Direction kDirection, int kUnits>
__global__ void __launch_bounds__(kMaxThreads, 1) Resident([[maybe_unused]] const Args a) {
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
  using Kind = Cell<kKind, float>;
  constexpr int kFields = VisitOf<Kind, kDirection>::kFields;
  const ResidentPlan& plan = a.plan;
  a.mail.Open(plan);
  const int warp = Uniform(threadIdx.x / kWarp), block = blockIdx.x;
  if (block < plan.groups * plan.group_blocks && warp < plan.warps) {
    return Multipliers<Kind::kGates, kDirection>(a.job, plan, a.mail, warp).Run();
  }
  const int team_block = block - (plan.blocks - plan.team_blocks);
  const int place = warp * kWarp - plan.first_team_thread, team = place / plan.team_threads;
  const int first_row = team * plan.team_blocks + team_block;
  if (team_block < 0 || place < 0 || team >= plan.teams || first_row >= a.job.batch) return;
  const int thread = place - team * plan.team_threads + threadIdx.x % kWarp;
  float* sums = a.sums;
  if (kDirection == kBackward) sums += first_row * Kind::kParameters * a.job.units;
  if constexpr (kUnits == kInMemory) {
    Member<float> me(a.whole_block);
    MemoryShare<Kind> share(a.job, me, me.SpareShared(), RoundUp(a.job.units, kMaxThreads), sums);
    VisitRows<Kind, kDirection>(a, share, thread, team, first_row);
  } else {
    RegisterShare<Kind, kDirection, kFields, kUnits> share(
        a.job, thread, plan.team_threads, kFirstTeamBarrier + team,
        shared_memory + plan.teams_at + team * plan.team_words, sums);
    VisitRows<Kind, kDirection>(a, share, thread, team, first_row);
  }
#endif
}

template <int kKind, Direction kDirection>
auto FunctionFor(int units_each) -> void (*)(Args) {
  if (units_each == kInMemory) return Resident<kKind, kDirection, kInMemory>;
  return units_each == 1 ? Resident<kKind, kDirection, 1> : Resident<kKind, kDirection, 2>;
}

Kernel<Args> KernelFor(const LnCellProblem& p, Direction direction, const ResidentPlan& plan) {
  const auto function = WithKind(p.kind, [&](auto kind) {
    constexpr int kKind = decltype(kind)::value;
    return direction == kForward ? FunctionFor<kKind, kForward>(plan.units_each)
                                 : FunctionFor<kKind, kBackward>(plan.units_each);
  });
  return {"the resident kernel", function, plan.threads, plan.shared_bytes};
}

// In either direction, and on any card.
int64_t MostLetters(const LnCellProblem& p) {
  return p.batch * 2 * KindOf(p).gates * RoundUp(p.units, kTileColumns);
}
int64_t MostBlocks(const LnCellProblem& p) {
  return p.batch * (1 + KindOf(p).gates * CeilDiv(p.units, kTileColumns));
}

}  // namespace

ResidentLoop::ResidentLoop(const LnCellProblem& p, Direction direction, Arena& arena)
    : direction_(direction),
      mail_(static_cast<uint32_t*>(
          arena.TakeAligned((MostLetters(p) + MostBlocks(p)) * sizeof(uint32_t)))),
      job_(p, {}),
      sums_(p, direction, p.batch, arena) {
  job_.TakeRowBuffers(arena);
}

ResidentPlan ResidentLoop::Plan(const LnCellProblem& p, Direction direction) {
  const ResidentPlan plan =
      PlanResident(p, direction, FieldCount(p, direction), Multiprocessors(), MaxSharedBytes());
  if (plan.obstacle) return plan;
  const Kernel<Args> kernel = KernelFor(p, direction, plan);
  // Not the card's own version: a new card runs an old one's code, in which the kernel is empty.
  if (kernel.Architecture() < 80) return {"the card, or the build, is older than sm_80"};
  // A launch that fails could spoil a graph's capture, so what can be known is asked first.
  if (!CanLaunchTogether()) return {"the card has no cooperative launch"};
  if (kernel.ResidentBlocks() < plan.blocks) return {"the card cannot hold all of the blocks"};
  return plan;
}

std::string ResidentLoop::Run(const LnCellTensors& t, void* stream, uint32_t* gave_up) {
  const ResidentPlan plan = Plan(job_.p, direction_);
  if (plan.obstacle) return plan.obstacle;
  job_.t = t;
  const int64_t letters = job_.batch * plan.MailboxLetters();
  if (!plan.local) Zero(mail_, (letters + plan.blocks) * sizeof *mail_, stream);
  // In one visit, the guard may catch up on all the steps of each of a team's rows.
  const int most_polls =
      gave_up ? kMostTrialPolls : std::min<int64_t>(kMostPolls + 512 * job_.p.steps, INT_MAX / 2);
  const Args args = {job_,
                     plan,
                     {mail_, mail_ + letters, gave_up, most_polls},
                     Teams::Contiguous(kMaxThreads, kMaxThreads),
                     static_cast<float*>(sums_.data())};
  const Kernel<Args> kernel = KernelFor(job_.p, direction_, plan);
  if (const cudaError_t error = kernel.LaunchTogether(plan.blocks, args, stream)) {
    return std::string("the cooperative launch failed with ") + cudaGetErrorName(error);
  }
  sums_.Finish(job_, std::min(job_.batch, plan.AllTeams()), stream);
  return "";
}

}  // namespace ln::cuda
