// Layer norm and RMS norm, forward. norm_plan.h describes the phases.
#include "ops/cuda/norm_share.cuh"

namespace ln::cuda {
namespace {

template <class P>
struct SegmentSums {
  P centre;
  P sum, squares;  // of x - centre
};

// Where statistics go. Only split rows use `segments` and `merged`.
template <class P>
struct Statistics {
  P* stats;                  // [2, rows], or null
  SegmentSums<P>* segments;  // [rows, segments]
  Moments<P>* merged;        // [rows]
  P epsilon;

  LN_DEVICE void Publish(const NormPlan& plan, int64_t row, const Moments<P>& moments) const {
    if (!stats) return;
    stats[row] = moments.centre + moments.correction;
    stats[plan.rows + row] = moments.rstd;
  }
};

template <class T>
struct Args {
  NormPlan plan;
  Phase phase;
  bool rms;
  const T *x, *residual;
  const Wide<T>*gamma, *beta;
  T *y, *sum;
  Statistics<Wide<T>> statistics;
};

// Where the registers allow, two full blocks share a multiprocessor, so that one loads while the
// other reduces. A residual doubles the registers, but also the bytes in flight.
template <class T, Tile kTile, bool kResidual>
constexpr int kBlocksEach = kResidual || kTile == Tile::kScalar || sizeof(T) == 8 ? 1 : 2;

template <class T, Tile kTile, bool kResidual>
__global__ void __launch_bounds__(kMaxThreads, (kBlocksEach<T, kTile, kResidual>))
    NormForward(const Args<T> a) {
  using P = Wide<T>;
  using Mine = Share<T, kTile>;
  constexpr int V = Mine::V, N = Mine::N;
  const NormPlan& plan = a.plan;
  Member<P> me(plan.teams);
  const unsigned segments = plan.segments, segment = blockIdx.x % segments;
  const int64_t row = int64_t{blockIdx.x / segments} * plan.teams.rows + me.row;
  const Mine share(plan, row, segment, me.lane);

  Pack<T, V> x[N];
  share.Load(a.x, x);
  if constexpr (kResidual) {
    Pack<T, V> residual[N];
    share.Load(a.residual, residual);
#pragma unroll
    for (int k = 0; k < N; ++k) {
#pragma unroll
      for (int i = 0; i < V; ++i) {
        x[k].at[i] = Narrow<T>(Widen(x[k].at[i]) + Widen(residual[k].at[i]));
      }
    }
    if (a.sum && a.phase != Phase::kSegmentSums) {
      share.ForEach(a.sum, [&](int k, T* to) { Store(to, x[k]); });
    }
  }

  Moments<P> moments = {};
  if (a.phase == Phase::kApply) {
    if (row < plan.rows) moments = a.statistics.merged[row];
  } else {
    const P count = Mine::SegmentWidth(plan, segment);
    P centre = 0;
    if (!a.rms) {
      P total[1] = {};
#pragma unroll
      for (int k = 0; k < N; ++k) {
#pragma unroll
        for (int i = 0; i < V; ++i) total[0] += Widen(x[k].at[i]);
      }
      me.Sum(total);
      centre = Divide(total[0], count);
    }
    P sums[2] = {};
#pragma unroll
    for (int k = 0; k < N; ++k) {
      if (!share.Has(k)) continue;
#pragma unroll
      for (int i = 0; i < V; ++i) {
        const P centred = Widen(x[k].at[i]) - centre;
        sums[0] += centred;
        sums[1] += centred * centred;
      }
    }
    me.Sum(sums);
    if (a.rms) sums[0] = 0;
    const bool leads = me.lane == 0 && row < plan.rows;
    if (a.phase == Phase::kSegmentSums) {
      if (leads) a.statistics.segments[row * segments + segment] = {centre, sums[0], sums[1]};
      return;
    }
    moments = Moments<P>::From(centre, sums[0], sums[1], count, a.statistics.epsilon);
    if (leads) a.statistics.Publish(plan, row, moments);
  }

  share.ForEach(a.y, [&](int k, T* to) {
    const Pack<P, V> gamma = share.Parameter(a.gamma, k, 1);
    const Pack<P, V> beta = share.Parameter(a.beta, k, 0);
    Pack<T, V> y;
#pragma unroll
    for (int i = 0; i < V; ++i) {
      y.at[i] = Narrow<T>(moments.Normalise(Widen(x[k].at[i])) * gamma.at[i] + beta.at[i]);
    }
    Store(to, y);
  });
}

template <class P>
struct MergeArgs {
  NormPlan plan;
  Teams teams;
  Statistics<P> statistics;
};

// The same two passes as above, over segments: find a common centre, then move their sums to it.
template <class P>
__global__ void __launch_bounds__(kMaxThreads) MergeForward(const MergeArgs<P> a) {
  const NormPlan& plan = a.plan;
  Member<P> me(a.teams);
  const int64_t row = int64_t{blockIdx.x} * a.teams.rows + me.row;
  const int64_t segments = row < plan.rows ? plan.segments : 0;
  const P width = plan.width;

  P centre[1] = {};
  for (int64_t s = me.lane; s < segments; s += a.teams.lanes) {
    const P count = Share<P, Tile::kScalar>::SegmentWidth(plan, s);
    centre[0] += a.statistics.segments[row * segments + s].centre * (count / width);
  }
  me.Sum(centre);
  P sums[2] = {};
  for (int64_t s = me.lane; s < segments; s += a.teams.lanes) {
    const P count = Share<P, Tile::kScalar>::SegmentWidth(plan, s);
    const SegmentSums<P> part = a.statistics.segments[row * segments + s];
    const P shift = part.centre - centre[0];
    sums[0] += part.sum + count * shift;
    sums[1] += part.squares + shift * (2 * part.sum + count * shift);
  }
  me.Sum(sums);
  if (me.lane != 0 || row >= plan.rows) return;
  const auto moments = Moments<P>::From(centre[0], sums[0], sums[1], width, a.statistics.epsilon);
  a.statistics.merged[row] = moments;
  a.statistics.Publish(plan, row, moments);
}

template <class P>
Statistics<P> TakeStatistics(Arena& arena, const NormPlan& plan, void* stats, double epsilon) {
  const int64_t split_rows = plan.segments > 1 ? plan.rows : 0;
  void* segments = arena.Take(split_rows * plan.segments * sizeof(SegmentSums<P>));
  void* merged = arena.Take(split_rows * sizeof(Moments<P>));
  return {static_cast<P*>(stats), static_cast<SegmentSums<P>*>(segments),
          static_cast<Moments<P>*>(merged), static_cast<P>(epsilon)};
}

template <class T, bool kResidual>
auto ForwardKernel(Tile tile) {
  return tile == Tile::kScalar  ? NormForward<T, Tile::kScalar, kResidual>
         : tile == Tile::kSmall ? NormForward<T, Tile::kSmall, kResidual>
                                : NormForward<T, Tile::kLarge, kResidual>;
}

template <class T>
void Forward(const LnNormProblem& p, const LnNormForwardTensors& t, const LnRuntime& context) {
  using P = Wide<T>;
  const NormPlan plan = PlanForward(p, CanPack(p, {t.x, t.residual, t.gamma, t.beta, t.y, t.sum}));
  Arena arena(context.workspace);
  Args<T> args = {plan,
                  Phase::kWholeRows,
                  p.rms != 0,
                  static_cast<const T*>(t.x),
                  static_cast<const T*>(t.residual),
                  static_cast<const P*>(t.gamma),
                  static_cast<const P*>(t.beta),
                  static_cast<T*>(t.y),
                  static_cast<T*>(t.sum),
                  TakeStatistics<P>(arena, plan, t.stats, p.epsilon)};
  const Kernel<Args<T>> kernel(
      "the norm's forward kernel",
      t.residual ? ForwardKernel<T, true>(plan.tile) : ForwardKernel<T, false>(plan.tile),
      plan.teams.threads(), plan.teams.SharedBytes(sizeof(P)));
  const int64_t blocks = plan.row_groups * plan.segments;
  if (plan.segments > 1) {
    args.phase = Phase::kSegmentSums;
    kernel.Launch(blocks, args, context.stream);
    const Teams teams = MergeTeams(plan);
    const Kernel<MergeArgs<P>> merge("merging the norm's statistics", MergeForward<P>,
                                     teams.threads(), teams.SharedBytes(sizeof(P)));
    merge.Launch(CeilDiv(plan.rows, teams.rows), {plan, teams, args.statistics}, context.stream);
    args.phase = Phase::kApply;
  }
  kernel.Launch(blocks, args, context.stream);
}

}  // namespace
}  // namespace ln::cuda

namespace ln::backend {

size_t ForwardWorkspace(const LnNormProblem& p) {
  if (p.outer * p.width * p.inner == 0) return 0;
  // Which plan runs depends on the pointers, which are not known yet.
  size_t bytes = 0;
  for (const bool packed : {false, cuda::CanPack(p)}) {
    cuda::Arena arena;
    cuda::WithType(p.dtype, [&](auto element) {
      using P = cuda::Wide<decltype(element)>;
      cuda::TakeStatistics<P>(arena, cuda::PlanForward(p, packed), nullptr, p.epsilon);
    });
    bytes = std::max(bytes, arena.used());
  }
  return bytes;
}

void Run(const LnNormProblem& p, const LnNormForwardTensors& t, const LnRuntime& context) {
  if (p.outer * p.width * p.inner > 0) {
    cuda::WithType(p.dtype, [&](auto element) { cuda::Forward<decltype(element)>(p, t, context); });
  } else if (t.stats) {
    cuda::Zero(t.stats, 2 * p.outer * p.inner * cuda::WideBytes(p.dtype), context.stream);
  }
}

}  // namespace ln::backend
