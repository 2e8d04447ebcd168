// Layer norm along the last axis. Short rows go through each pass in groups, one row to a lane,
// so that a group shares its lane sums, its square root and its division.
#include "ops/cpu/norm.h"

namespace ln::LN_TARGET {
namespace {

// A power of two, few enough to stay in the L1 cache between passes.
template <class P>
int GroupSize(int64_t width) {
  int rows = kLanes<P>;
  while (rows > 1 && rows * width * sizeof(P) > 8192) rows /= 2;
  return rows;
}

// The next group, but far enough to cover the latency of memory.
template <class T>
int64_t FetchAhead(int64_t group_elements) {
  return std::max<int64_t>(group_elements * sizeof(T), 2048);
}

// A group's rough means, and the sums of d and d², one row to a lane.
template <class P>
struct Moments {
  Vec<P> rough, sum, squares;
};

template <class T, class P>
LN_INLINE Moments<P> MeasureEach(const T* x, int count, int64_t n, const Averages<P>& a) {
  Vec<P> d[kLanes<P>], squares[kLanes<P>];
  LN_UNROLL
  for (int r = 0; r < kLanes<P>; ++r) d[r] = squares[r] = Vec<P>{};
  P means[kLanes<P>] = {};
  for (int r = 0; r < count; ++r) means[r] = RoughMean(x + r * n, n, a);
  for (int r = 0; r < count; ++r) {
    const Sums<P, 2> sums = SumDeviations(x + r * n, n, means[r]);
    d[r] = sums[0];
    squares[r] = sums[1];
  }
  return {kPadded.Load(means), SumEach<P>(d), SumEach<P>(squares)};
}

// For short rows, where starting and ending a loop costs as much as the loop. Four rows share one,
// and stand in for each other's independent chains. Past `count`, the last row is measured again.
template <class T, class P>
LN_INLINE Moments<P> MeasureTogether(const T* x, int count, int64_t n, const Averages<P>& a) {
  constexpr int kTogether = std::min(4, kLanes<P>);
  const auto row = [&](int r) LN_ALWAYS_INLINE { return x + std::min(r, count - 1) * n; };
  Vec<P> rough{}, d[kLanes<P>], squares[kLanes<P>];
  if (a.centring) {
    // Two whole vectors can be read, since narrower rows go to NormNarrow.
    LN_UNROLL
    for (int r = 0; r < kLanes<P>; ++r) {
      rough[r] = LoadOne(row(r));
      d[r] = (kPadded.Load(row(r)) - rough[r]) + (kPadded.Load(row(r) + kLanes<P>) - rough[r]);
    }
    rough += SumEach<P>(d) * (P{0.5} / kLanes<P>);
  }
  LN_UNROLL
  for (int first = 0; first < kLanes<P>; first += kTogether) {
    Sums<P, kTogether> own_d, own_squares;
    own_d.Reset();
    own_squares.Reset();
    ForEachVector<P>(n, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
      LN_UNROLL
      for (int r = 0; r < kTogether; ++r) {
        const Vec<P> v = lanes.Keep(lanes.Load(row(first + r) + i) - rough[first + r]);
        own_d[r] += v;
        own_squares[r] += v * v;
      }
    });
    LN_UNROLL
    for (int r = 0; r < kTogether; ++r) {
      d[first + r] = own_d[r];
      squares[first + r] = own_squares[r];
    }
  }
  return {rough, SumEach<P>(d), SumEach<P>(squares)};
}

template <class T, class P = Wide<T>>
void Forward(const ForwardJob<T> job, int64_t begin, int64_t end) {
  const int64_t n = job.width;
  const int group = GroupSize<P>(n);
  const int64_t ahead = FetchAhead<T>(group * n);
  // Two vectors are then at least a sixteenth of the row, as RoughMean's sample is.
  const bool together = group == kLanes<P> && n <= 32 * kLanes<P>;
  for (int64_t row = begin; row < end; row += group) {
    const int count = std::min<int64_t>(group, end - row);
    job.AddResidual(row * n, count * n);
    const T* x = job.input() + row * n;
    const Moments<P> m = together ? MeasureTogether(x, count, n, job.averages)
                                  : MeasureEach(x, count, n, job.averages);
    const auto s = MakeStandardizer(job.averages, m.rough, m.sum, m.squares);
    // Lanes past `count` may look extreme, so the watch only says when to look closer.
    ExtremeWatch<P> watch;
    watch.See(s.rstd);
    if (__builtin_expect(watch.Found(), false)) {
      P rstd[kLanes<P>];
      kPadded.Store(rstd, s.rstd);
      if (AnyExtreme(rstd, count)) {
        RunAroundExtremes(job, row, count, rstd, Forward<T>);
        continue;
      }
    }
    for (int r = 0; r < count; ++r) {
      WriteNormalized(x + r * n, n, Standardizer<P>{s.mean[r], s.rstd[r], s.shift[r]}, job.gamma,
                      job.beta, job.y.From((row + r) * n), ahead);
    }
    if (!job.mean) continue;
    ForEachVector<P>(count, [&](int64_t, auto lanes) LN_ALWAYS_INLINE {
      lanes.Store(job.mean + row, s.mean + m.sum * job.averages.centring);
      lanes.Store(job.rstd + row, s.rstd);
    });
  }
}

template <class T, class P = Wide<T>>
void Backward(const BackwardJob<T> job, int64_t begin, int64_t end, P* dgamma, P* dbeta) {
  const int64_t n = job.width;
  const int group = GroupSize<P>(n);
  const int64_t ahead = FetchAhead<T>(group * n);
  Vec<P> d[kLanes<P>] = {}, g[kLanes<P>] = {}, gd[kLanes<P>] = {}, mean{}, rstd{};
  for (int64_t row = begin; row < end; row += group) {
    const int count = std::min<int64_t>(group, end - row);
    const T *dy = job.dy + row * n, *x = job.x + row * n;
    for (int r = 0; r < count; ++r) {
      const Sums<P, 3> sums = SumGradients(dy + r * n, x + r * n, n, job.mean[row + r], job.gamma);
      d[r] = sums[0];
      g[r] = sums[1];
      gd[r] = sums[2];
    }
    ForEachVector<P>(count, [&](int64_t, auto lanes) LN_ALWAYS_INLINE {
      mean = lanes.Load(job.mean + row);
      rstd = lanes.Load(job.rstd + row);
    });
    const auto b =
        MakeBackpropagator(job.averages, mean, rstd, SumEach<P>(d), SumEach<P>(g), SumEach<P>(gd));
    for (int r = 0; r < count; ++r) {
      const Backpropagator<P> own{
          {mean[r], rstd[r], b.standardize.shift[r]}, b.mean_g[r], b.mean_g_unit[r]};
      WriteGradients(dy + r * n, x + r * n, n, own, job.gamma, job.dx.From((row + r) * n), dgamma,
                     dbeta, ahead);
    }
  }
}

}  // namespace

void NormRows(const LnNormProblem& problem, const LnNormForwardTensors& tensors,
              const LnRuntime& context) {
  WithDtype(problem.dtype, [&](auto type) {
    using T = decltype(type);
    const ForwardJob<T> job(problem, tensors, problem.width);
    job.ForEachRange(context, GroupSize<Wide<T>>(job.width),
                     [&](int64_t begin, int64_t end) { Forward(job, begin, end); });
  });
}

void NormRows(const LnNormProblem& problem, const LnNormBackwardTensors& tensors,
              const LnRuntime& context) {
  WithDtype(problem.dtype, [&](auto type) {
    using T = decltype(type);
    const BackwardJob<T> job(problem, tensors, problem.width);
    job.ForEachChunk(context, job.rows, job.RowsPerChunk(),
                     [&](auto... chunk) { RunBackward(job, chunk..., Backward<T>); });
  });
}

}  // namespace ln::LN_TARGET
