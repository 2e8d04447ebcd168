// Layer norm and RMS norm, backward. norm_plan.h describes the phases.
//
// The grid is `slices` blocks for each segment. A block walks through its slice of the rows, and
// keeps running sums for dgamma and dbeta in shared memory. SumColumns then adds up the slices.
#include "ops/cuda/column_sums.h"
#include "ops/cuda/norm_scale.cuh"
#include "ops/cuda/norm_share.cuh"

namespace ln::cuda {
namespace {

// Over a row or segment, the sums of d, g and g d, where d = x - stats mean and g = dy gamma.
template <class P>
struct RowSums {
  P at[3];
};

template <class T>
struct Args {
  NormPlan plan;
  Phase phase;
  bool rms;
  const T *dy, *x;
  const Wide<T>*gamma, *stats;
  T* dx;
  Wide<T>*dgamma, *dbeta;      // the first slice's sums, or null. Slices are 2 × width apart
  RowSums<Wide<T>>* segments;  // [rows, segments]
  RowSums<Wide<T>>* merged;    // [rows]
};

// A running sum for each value of each thread's share. Registers cannot hold these as well as a
// wide row. Neighbouring threads own neighbouring words, so there are no bank conflicts.
template <class P, int V, int N>
class Accumulators {
  static constexpr int kPerWord = V == 1 ? 1 : 16 / sizeof(P);
  static constexpr int kWords = N * V / kPerWord;
  using Sums = Pack<P, kPerWord>;

 public:
  // A block has two sets of accumulators, with `index` 0 and 1.
  LN_DEVICE Accumulators(P* shared, int index)
      : words_(reinterpret_cast<Sums*>(shared) + index * kWords * kWarp) {}

  LN_DEVICE void Clear() {
#pragma unroll
    for (int value = 0; value < N * V; value += kPerWord) At(value, threadIdx.x) = {};
  }

  LN_DEVICE void Add(int k, const P (&values)[V]) {
#pragma unroll
    for (int first = 0; first < V; first += kPerWord) {
      Sums word = At(k * V + first, threadIdx.x);
#pragma unroll
      for (int i = 0; i < kPerWord; ++i) word.at[i] += values[first + i];
      At(k * V + first, threadIdx.x) = word;
    }
  }

  // Adds up the teams' sums for each of `width` columns, a word at a time. The teams take turns at
  // a lane's words. Needs a barrier after the last Add.
  LN_DEVICE void Write(const Teams& teams, const Member<P>& me, int width, P* sums) const {
    const bool aligned = reinterpret_cast<uintptr_t>(sums) % sizeof(Sums) == 0;
    const int first = teams.interleaved ? me.lane * teams.rows : me.lane;
    const int apart = teams.interleaved ? 1 : teams.lanes;
#pragma unroll 1
    for (unsigned value = me.row * kPerWord; value < N * V; value += teams.rows * kPerWord) {
      const int column = (value / V * teams.lanes + me.lane) * V + value % V;
      if (column >= width) return;
      Sums total = At(value, first);
#pragma unroll 4
      for (int row = 1; row < teams.rows; ++row) {
        const Sums word = At(value, first + row * apart);
#pragma unroll
        for (int i = 0; i < kPerWord; ++i) total.at[i] += word.at[i];
      }
      if (aligned) {
        Store(sums + column, total);
      } else {
#pragma unroll
        for (int i = 0; i < kPerWord; ++i) sums[column + i] = total.at[i];
      }
    }
  }

 private:
  // Laid out warp by warp, so that a thread's words are at constant offsets from one address.
  LN_DEVICE Sums& At(int value, unsigned thread) const {
    constexpr int kPerWarp = 2 * kWords * kWarp;
    return (words_ + thread / kWarp * kPerWarp + thread % kWarp)[value / kPerWord * kWarp];
  }

  Sums* words_;
};

// Allowing for this many threads holds float32's usual tile to the registers that let three usual
// blocks share a multiprocessor.
template <class T, Tile kTile>
constexpr int kThreadBound =
    kTile == Tile::kSmall && sizeof(T) == 4 ? 3 * kUsualThreads : kMaxThreads;

// 16-bit threads have few bytes in flight, so twice as many must fit on a multiprocessor.
template <class T, Tile kTile>
__global__ void __launch_bounds__((kThreadBound<T, kTile>),
                                  kTile == Tile::kSmall && sizeof(T) == 2 ? 2 : 1)
    NormBackward(const Args<T> a) {
  using P = Wide<T>;
  using Mine = Share<T, kTile>;
  constexpr int V = Mine::V, N = Mine::N;
  const NormPlan& plan = a.plan;
  Member<P> me(plan.teams);
  const unsigned segments = plan.segments, segment = blockIdx.x % segments;
  const unsigned slices = gridDim.x / segments, slice = blockIdx.x / segments;
  Accumulators<P, V, N> dgamma(me.SpareShared(), 0), dbeta(me.SpareShared(), 1);
  if (a.dgamma) dgamma.Clear();
  if (a.dbeta) dbeta.Clear();

  for (unsigned group = slice; group < plan.row_groups; group += slices) {
    const int64_t row = int64_t{group} * plan.teams.rows + me.row;
    const Mine share(plan, row, segment, me.lane);
    Pack<T, V> x[N], dy[N];
    share.Load(a.x, x);
    share.Load(a.dy, dy);
    Moments<P> moments = {};
    if (row < plan.rows) moments = {a.stats[row], 0, a.stats[plan.rows + row]};
    P rstd = moments.rstd;  // The row's own, where `moments` may be for a scaled one.
    if (kMayNeedScale<T> && row < plan.rows && IsExtreme(rstd)) {
      const auto scaled = ScaledMoments<P>::FromStats(moments.centre, rstd);
      Scale(x, scaled.scale);
      moments = scaled.moments;
      rstd = moments.rstd * scaled.scale;
    }

    RowSums<P> sums = {};
    if (a.phase == Phase::kApply) {
      if (row < plan.rows) sums = a.merged[row];
    } else {
#pragma unroll
      for (int k = 0; k < N; ++k) {
        if (!share.Has(k)) continue;
        const Pack<P, V> gamma = share.Parameter(a.gamma, k, 1);
#pragma unroll
        for (int i = 0; i < V; ++i) {
          const P d = Widen(x[k].at[i]) - moments.centre, g = Widen(dy[k].at[i]) * gamma.at[i];
          sums.at[0] += d;
          sums.at[1] += g;
          sums.at[2] += g * d;
        }
      }
      me.Sum(sums.at);
      if (a.phase == Phase::kSegmentSums) {
        if (me.lane == 0 && row < plan.rows) a.segments[row * segments + segment] = sums;
        continue;
      }
    }
    const P width = plan.width;
    moments.correction = a.rms ? 0 : Divide(sums.at[0], width);
    const P mean_g = a.rms ? 0 : Divide(sums.at[1], width);
    const P mean_g_unit = (Divide(sums.at[2], width) - moments.correction * mean_g) * moments.rstd;

    share.ForEach(a.dx, [&](int k, T* to) {
      const Pack<P, V> gamma = share.Parameter(a.gamma, k, 1);
      Pack<T, V> dx;
      P upstream[V], scaled[V];
#pragma unroll
      for (int i = 0; i < V; ++i) {
        const P unit = moments.Normalise(Widen(x[k].at[i]));
        upstream[i] = Widen(dy[k].at[i]);
        scaled[i] = upstream[i] * unit;
        const P g = RoundedProduct(upstream[i], gamma.at[i]);
        dx.at[i] = Narrow<T>(NormInputGradient(g, unit, mean_g, mean_g_unit, rstd));
      }
      Store(to, dx);
      if (a.dgamma) dgamma.Add(k, scaled);
      if (a.dbeta) dbeta.Add(k, upstream);
    });
  }

  __syncthreads();
  const int width = Mine::SegmentWidth(plan, segment);
  const int64_t first = 2 * plan.width * slice + int64_t{segment} * plan.segment_width;
  if (a.dgamma) dgamma.Write(plan.teams, me, width, a.dgamma + first);
  if (a.dbeta) dbeta.Write(plan.teams, me, width, a.dbeta + first);
}

template <class P>
struct MergeArgs {
  Teams teams;
  int64_t rows, segments;
  const RowSums<P>* parts;
  RowSums<P>* merged;
};

template <class P>
__global__ void __launch_bounds__(kMaxThreads) MergeBackward(const MergeArgs<P> a) {
  Member<P> me(a.teams);
  const int64_t row = int64_t{blockIdx.x} * a.teams.rows + me.row;
  const int64_t segments = row < a.rows ? a.segments : 0;
  RowSums<P> sums = {};
  for (int64_t s = me.lane; s < segments; s += a.teams.lanes) {
#pragma unroll
    for (int i = 0; i < 3; ++i) sums.at[i] += a.parts[row * segments + s].at[i];
  }
  me.Sum(sums.at);
  if (me.lane == 0 && row < a.rows) a.merged[row] = sums;
}

// The workspace cannot depend on the device, so it has room for enough slices to fill any GPU.
struct Buffers {
  Buffers(Arena& arena, const NormPlan& plan, int wide_bytes) {
    constexpr int64_t kMaxSlices = 2048, kMaxColumns = 1 << 22;
    max_slices = std::clamp<int64_t>(kMaxColumns / plan.width, 1, kMaxSlices);
    max_slices = std::min<int64_t>(max_slices, plan.row_groups);
    const int64_t split_rows = plan.segments > 1 ? plan.rows : 0;
    segments = arena.Take(split_rows * plan.segments * 3 * wide_bytes);
    merged = arena.Take(split_rows * 3 * wide_bytes);
    partials = arena.Take(max_slices > 1 ? max_slices * 2 * plan.width * wide_bytes : 0);
  }

  int64_t max_slices;
  void *segments, *merged, *partials;
};

void SumSlices(const LnNormProblem& p, const LnNormBackwardTensors& t, const void* partials,
               int64_t slices, void* stream) {
  if (!t.dgamma && !t.dbeta) return;
  SumColumns(p.dtype, {partials, slices, {{t.dgamma, p.width}, {t.dbeta, p.width}}}, stream);
}

template <class T>
void Backward(const LnNormProblem& p, const LnNormBackwardTensors& t, const LnRuntime& context) {
  using P = Wide<T>;
  const NormPlan plan = PlanBackward(p, CanPack(p, {t.dy, t.x, t.gamma, t.dx}), MaxSharedBytes());
  Arena arena(context.workspace);
  const Buffers buffers(arena, plan, sizeof(P));
  const Kernel<Args<T>> kernel("the norm's backward kernel",
                               plan.tile == Tile::kScalar  ? NormBackward<T, Tile::kScalar>
                               : plan.tile == Tile::kSmall ? NormBackward<T, Tile::kSmall>
                                                           : NormBackward<T, Tile::kLarge>,
                               plan.teams.threads(), BackwardSharedBytes(plan, sizeof(P)));
  // One wave of blocks: a second would run with most of the device idle.
  const int64_t slices =
      std::clamp<int64_t>(kernel.ResidentBlocks() / plan.segments, 1, buffers.max_slices);
  Args<T> args = {plan,
                  Phase::kWholeRows,
                  p.rms != 0,
                  static_cast<const T*>(t.dy),
                  static_cast<const T*>(t.x),
                  static_cast<const P*>(t.gamma),
                  static_cast<const P*>(t.stats),
                  static_cast<T*>(t.dx),
                  nullptr,
                  nullptr,
                  static_cast<RowSums<P>*>(buffers.segments),
                  static_cast<RowSums<P>*>(buffers.merged)};
  if (plan.segments > 1) {
    args.phase = Phase::kSegmentSums;
    kernel.Launch(slices * plan.segments, args, context.stream);
    const Teams teams = MergeTeams(plan);
    const Kernel<MergeArgs<P>> merge("merging the norm's row sums", MergeBackward<P>,
                                     teams.threads(), teams.SharedBytes(sizeof(P)));
    merge.Launch(CeilDiv(plan.rows, teams.rows),
                 {teams, plan.rows, plan.segments, args.segments, args.merged}, context.stream);
    args.phase = Phase::kApply;
  }
  P* partials = static_cast<P*>(buffers.partials);
  if (t.dgamma) args.dgamma = slices > 1 ? partials : static_cast<P*>(t.dgamma);
  if (t.dbeta) args.dbeta = slices > 1 ? partials + p.width : static_cast<P*>(t.dbeta);
  kernel.Launch(slices * plan.segments, args, context.stream);
  if (slices > 1) SumSlices(p, t, partials, slices, context.stream);
}

}  // namespace
}  // namespace ln::cuda

namespace ln::backend {

size_t BackwardWorkspace(const LnNormProblem& p) {
  if (p.outer * p.width * p.inner == 0) return 0;
  // Which plan runs depends on the pointers and the device, which are not known yet.
  size_t bytes = 0;
  for (const bool packed : {false, cuda::CanPack(p)}) {
    for (const size_t max_shared_bytes : {cuda::kDefaultSharedBytes, SIZE_MAX}) {
      cuda::Arena arena;
      const cuda::Buffers buffers(arena, cuda::PlanBackward(p, packed, max_shared_bytes),
                                  cuda::WideBytes(p.dtype));
      bytes = std::max(bytes, arena.used());
    }
  }
  return bytes;
}

void Run(const LnNormProblem& p, const LnNormBackwardTensors& t, const LnRuntime& context) {
  if (p.outer * p.width * p.inner == 0) return cuda::SumSlices(p, t, nullptr, 0, context.stream);
  cuda::WithType(p.dtype, [&](auto element) { cuda::Backward<decltype(element)>(p, t, context); });
}

}  // namespace ln::backend
