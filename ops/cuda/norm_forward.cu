// Layer norm and RMS norm, forward. norm_plan.h describes the phases.
#include "ops/cuda/norm_scale.cuh"
#include "ops/cuda/norm_share.cuh"

namespace ln::cuda {
namespace {

template <class P>
struct Sums {
  P centre;
  P sum, squares;  // of x - centre
};

template <class P>
struct SegmentSums {
  Sums<P> sums;  // of the segment times `scale`
  P scale;
};

// Where statistics go. Only split rows use `segments` and `merged`.
template <class P>
struct Statistics {
  P* stats;                  // [2, rows], or null
  SegmentSums<P>* segments;  // [rows, segments]
  ScaledMoments<P>* merged;  // [rows]
  Epsilons<P> epsilons;

  LN_DEVICE ScaledMoments<P> Finish(const Sums<P>& s, P count) const {
    return ScaledMoments<P>::Unscaled(
        Moments<P>::From(s.centre, s.sum, s.squares, count, epsilons.plain()));
  }
  LN_DEVICE ScaledMoments<P> Finish(const Sums<P>& s, P count, P scale) const {
    return epsilons.Finish(scale, s.centre, s.sum, s.squares, count);
  }

  LN_DEVICE void Publish(const NormPlan& plan, int64_t row, const ScaledMoments<P>& found) const {
    if (!stats) return;
    stats[row] = found.Mean();
    stats[plan.rows + row] = found.stored_rstd;
  }
};

// Two passes over a team's registers.
template <class T, Tile kTile, int V, int N, class P = Wide<T>>
LN_DEVICE Sums<P> Measure(Member<P>& me, const Share<T, kTile>& share, const Pack<T, V> (&x)[N],
                          P count, bool rms) {
  P centre = 0;
  if (!rms) {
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
  return {centre, rms ? 0 : sums[0], sums[1]};
}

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
template <class T, bool kResidual>
constexpr int kBlocksEach = kResidual || sizeof(T) == 8 ? 1 : 2;

template <class T, Tile kTile, bool kResidual>
__global__ void __launch_bounds__(kMaxThreads, (kBlocksEach<T, kResidual>))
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

  ScaledMoments<P> found = ScaledMoments<P>::Unscaled({});
  if (a.phase == Phase::kApply) {
    if (row < plan.rows) found = a.statistics.merged[row];
    if (kMayNeedScale<T> && found.scale != 1) Scale(x, found.scale);
  } else {
    const P count = Mine::SegmentWidth(plan, segment);
    Sums<P> sums = Measure(me, share, x, count, a.rms);
    found = a.statistics.Finish(sums, count);
    const bool extreme = row < plan.rows && IsExtreme(found.moments.rstd);
    if (kMayNeedScale<T> && me.Any(extreme)) {
      const P scale = extreme ? ChooseScale(sums.centre, found.moments.rstd) : 1;
      Scale(x, scale);
      const Sums<P> again = Measure(me, share, x, count, a.rms);
      if (extreme) found = a.statistics.Finish(sums = again, count, scale);
    }
    const bool leads = me.lane == 0 && row < plan.rows;
    if (a.phase == Phase::kSegmentSums) {
      if (leads) a.statistics.segments[row * segments + segment] = {sums, found.scale};
      return;
    }
    if (leads) a.statistics.Publish(plan, row, found);
  }

  share.ForEach(a.y, [&](int k, T* to) {
    const Pack<P, V> gamma = share.Parameter(a.gamma, k, 1);
    const Pack<P, V> beta = share.Parameter(a.beta, k, 0);
    Pack<T, V> y;
#pragma unroll
    for (int i = 0; i < V; ++i) {
      y.at[i] = Narrow<T>(found.moments.Normalise(Widen(x[k].at[i])) * gamma.at[i] + beta.at[i]);
    }
    Store(to, y);
  });
}

template <class P>
struct MergeArgs {
  NormPlan plan;
  Teams teams;
  bool may_need_scale;
  Statistics<P> statistics;
};

// The same two passes, over segments: find a common centre, then move their sums to it. The result
// is for the row times `scale`.
template <class P>
LN_DEVICE Sums<P> Merge(const MergeArgs<P>& a, Member<P>& me, int64_t row, P scale) {
  const NormPlan& plan = a.plan;
  const int64_t segments = row < plan.rows ? plan.segments : 0;
  const P width = plan.width;
  const auto read = [&](int64_t s) -> Sums<P> {
    const auto [part, own_scale] = a.statistics.segments[row * segments + s];
    const P ratio = own_scale == scale ? 1 : scale * Unscale(own_scale);
    return {part.centre * ratio, part.sum * ratio, part.squares * ratio * ratio};
  };

  P centre[1] = {};
  for (int64_t s = me.lane; s < segments; s += a.teams.lanes) {
    const P count = Share<P, Tile::kScalar>::SegmentWidth(plan, s);
    centre[0] += read(s).centre * (count / width);
  }
  me.Sum(centre);
  P sums[2] = {};
  for (int64_t s = me.lane; s < segments; s += a.teams.lanes) {
    const P count = Share<P, Tile::kScalar>::SegmentWidth(plan, s);
    const Sums<P> part = read(s);
    const P shift = part.centre - centre[0];
    sums[0] += part.sum + count * shift;
    sums[1] += part.squares + shift * (2 * part.sum + count * shift);
  }
  me.Sum(sums);
  return {centre[0], sums[0], sums[1]};
}

template <class P>
__global__ void __launch_bounds__(kMaxThreads) MergeForward(const MergeArgs<P> a) {
  Member<P> me(a.teams);
  const int64_t row = int64_t{blockIdx.x} * a.teams.rows + me.row;
  const P width = a.plan.width;
  ScaledMoments<P> found = a.statistics.Finish(Merge(a, me, row, P{1}), width);
  const bool extreme = a.may_need_scale && row < a.plan.rows && IsExtreme(found.moments.rstd);
  if (me.Any(extreme)) {
    const P scale = ChooseScale(found.moments.centre, found.moments.rstd);
    const Sums<P> again = Merge(a, me, row, scale);
    if (extreme) found = a.statistics.Finish(again, width, scale);
  }
  if (me.lane != 0 || row >= a.plan.rows) return;
  a.statistics.merged[row] = found;
  a.statistics.Publish(a.plan, row, found);
}

template <class P>
Statistics<P> TakeStatistics(Arena& arena, const NormPlan& plan, void* stats, double epsilon) {
  const int64_t split_rows = plan.segments > 1 ? plan.rows : 0;
  void* segments = arena.Take(split_rows * plan.segments * sizeof(SegmentSums<P>));
  void* merged = arena.Take(split_rows * sizeof(ScaledMoments<P>));
  return {static_cast<P*>(stats), static_cast<SegmentSums<P>*>(segments),
          static_cast<ScaledMoments<P>*>(merged), Epsilons<P>(epsilon)};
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
    merge.Launch(CeilDiv(plan.rows, teams.rows), {plan, teams, kMayNeedScale<T>, args.statistics},
                 context.stream);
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
