// Layer norm along a last axis that fits in two vectors, where loop control and partial loads and
// stores would cost more than the maths. Rows pass through padded buffers in the L1 cache. There
// every access can be a whole vector: a store that runs into the next row is overwritten by it.
#include "ops/cpu/norm.h"

namespace ln::LN_TARGET {
namespace {

// Every block of rows, forward or backward, starts at a multiple of this.
constexpr int kRowsPerRun = 8;

// A row as two vectors.
template <class P>
struct Pair {
  Vec<P> low, high;

  static LN_INLINE Pair Load(const P* from) {
    return {kPadded.Load(from), kPadded.Load(from + kLanes<P>)};
  }
  LN_INLINE void Store(P* to) const {
    kPadded.Store(to, low);
    kPadded.Store(to + kLanes<P>, high);
  }
};

template <class P>
class Narrow {
 public:
  // Short enough that loads and stores of memory stay interleaved with the arithmetic.
  static constexpr int kRows = 4 * kLanes<P>;

  struct alignas(64) Buffer {
    P values[(kRows + 1) * 2 * kLanes<P>] = {};
  };

  explicit Narrow(int width)
      : width_(width), low_{std::min(width, kLanes<P>)}, high_{width - low_.count} {}

  // Zeroes the lanes that belong to the next row.
  LN_INLINE Pair<P> Keep(Pair<P> v) const { return {low_.Keep(v.low), high_.Keep(v.high)}; }

  LN_INLINE Pair<P> Deviations(const P* x, P mean) const {
    const Pair<P> v = Pair<P>::Load(x);
    return Keep({v.low - mean, v.high - mean});
  }

  Pair<P> Load(Parameter<P> parameter) const {
    P padded[2 * kLanes<P>] = {};
    for (int i = 0; i < width_; ++i) padded[i] = *(parameter + i);
    return Pair<P>::Load(padded);
  }

  // Asks for a later row. Spread through the arithmetic, this keeps the memory bus busy.
  template <class T>
  static LN_INLINE void Fetch(const T* row) {
    LN_UNROLL
    for (size_t at = 0; at < 2 * kLanes<P> * sizeof(T); at += 64) Prefetch(row, kAhead + at);
  }

  template <class T>
  LN_INLINE void Write(const Buffer& from, int rows, Output<T> to) const {
    const auto fetch = [&](int64_t i) LN_ALWAYS_INLINE { to.Fetch(i, kAhead); };
    ForEachLine<T>(rows * width_, fetch, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
      to.Store(lanes, i, kPadded.Load(from.values + i));
    });
  }

 private:
  static constexpr int64_t kAhead = 2 * sizeof(Buffer);
  const int width_;
  const FirstLanes low_, high_;
};

template <class T, class P = Wide<T>>
void Forward(const ForwardJob<T> job, int64_t begin, int64_t end) {
  const int n = job.width;
  const Narrow<P> narrow(n);
  const Pair<P> gamma = narrow.Load(job.gamma), beta = narrow.Load(job.beta);
  typename Narrow<P>::Buffer in, out;
  for (int64_t row = begin; row < end; row += Narrow<P>::kRows) {
    const int count = std::min<int64_t>(Narrow<P>::kRows, end - row);
    job.AddResidual(row * n, count * n);
    Convert(job.input() + row * n, count * n, in.values);
    // All the statistics first, so that the groups' square roots and divisions overlap.
    P rough[Narrow<P>::kRows], mean[Narrow<P>::kRows], rstd[Narrow<P>::kRows],
        shift[Narrow<P>::kRows];
    for (int r = 0; r < Narrow<P>::kRows; ++r)
      rough[r] = job.averages.centring ? in.values[r * n] : 0;
    ExtremeWatch<P> watch;
    for (int first = 0; first < count; first += kLanes<P>) {
      Vec<P> d[kLanes<P>], squares[kLanes<P>];
      LN_UNROLL
      for (int r = 0; r < kLanes<P>; ++r) {
        narrow.Fetch(job.x + (row + first + r) * n);
        const Pair<P> v = narrow.Deviations(in.values + (first + r) * n, rough[first + r]);
        d[r] = v.low + v.high;
        squares[r] = v.low * v.low + v.high * v.high;
      }
      const Vec<P> sum = SumEach<P>(d);
      const auto s =
          MakeStandardizer(job.averages, kPadded.Load(rough + first), sum, SumEach<P>(squares));
      kPadded.Store(mean + first, s.mean + sum * job.averages.centring);
      kPadded.Store(rstd + first, s.rstd);
      kPadded.Store(shift + first, s.shift);
      watch.See(s.rstd);
    }
    // Lanes past `count` may look extreme, so the watch only says when to look closer.
    if (watch.Found() && AnyExtreme(rstd, count)) {
      RunAroundExtremes(job, row, count, rstd, Forward<T>);
      continue;
    }
    for (int r = 0; r < count; ++r) {
      const Standardizer<P> standardize{rough[r], rstd[r], shift[r]};
      const Pair<P> x = Pair<P>::Load(in.values + r * n);
      Pair<P>{standardize(x.low) * gamma.low + beta.low,
              standardize(x.high) * gamma.high + beta.high}
          .Store(out.values + r * n);
    }
    narrow.Write(out, count, job.y.From(row * n));
    if (!job.mean) continue;
    Convert(mean, count, job.mean + row);
    Convert(rstd, count, job.rstd + row);
  }
}

template <class T, class P = Wide<T>>
void Backward(const BackwardJob<T> job, int64_t begin, int64_t end, P* dgamma, P* dbeta) {
  const int n = job.width;
  const Narrow<P> narrow(n);
  const Pair<P> gamma = narrow.Load(job.gamma);
  Pair<P> own_dgamma{}, own_dbeta{};
  typename Narrow<P>::Buffer x, dy, dx;
  P mean[Narrow<P>::kRows] = {}, rstd[Narrow<P>::kRows] = {};
  for (int64_t row = begin; row < end; row += Narrow<P>::kRows) {
    const int count = std::min<int64_t>(Narrow<P>::kRows, end - row);
    Convert(job.x + row * n, count * n, x.values);
    Convert(job.dy + row * n, count * n, dy.values);
    Convert(job.mean + row, count, mean);
    Convert(job.rstd + row, count, rstd);
    P shift[Narrow<P>::kRows], mean_g[Narrow<P>::kRows], mean_g_unit[Narrow<P>::kRows];
    for (int first = 0; first < count; first += kLanes<P>) {
      Vec<P> d[kLanes<P>], g[kLanes<P>], gd[kLanes<P>];
      LN_UNROLL
      for (int r = 0; r < kLanes<P>; ++r) {
        narrow.Fetch(job.x + (row + first + r) * n);
        const Pair<P> v = narrow.Deviations(x.values + (first + r) * n, mean[first + r]);
        const Pair<P> upstream = narrow.Keep(Pair<P>::Load(dy.values + (first + r) * n));
        const Vec<P> low = upstream.low * gamma.low, high = upstream.high * gamma.high;
        d[r] = v.low + v.high;
        g[r] = low + high;
        gd[r] = low * v.low + high * v.high;
      }
      const auto b =
          MakeBackpropagator(job.averages, kPadded.Load(mean + first), kPadded.Load(rstd + first),
                             SumEach<P>(d), SumEach<P>(g), SumEach<P>(gd));
      kPadded.Store(shift + first, b.standardize.shift);
      kPadded.Store(mean_g + first, b.mean_g);
      kPadded.Store(mean_g_unit + first, b.mean_g_unit);
    }
    for (int r = 0; r < count; ++r) {
      narrow.Fetch(job.dy + (row + r) * n);
      const Backpropagator<P> b{{mean[r], rstd[r], shift[r]}, mean_g[r], mean_g_unit[r]};
      const Pair<P> v = Pair<P>::Load(x.values + r * n),
                    upstream = Pair<P>::Load(dy.values + r * n);
      const Pair<P> unit{b.standardize(v.low), b.standardize(v.high)};
      own_dgamma = {own_dgamma.low + upstream.low * unit.low,
                    own_dgamma.high + upstream.high * unit.high};
      own_dbeta = {own_dbeta.low + upstream.low, own_dbeta.high + upstream.high};
      Pair<P>{b(upstream.low * gamma.low, unit.low), b(upstream.high * gamma.high, unit.high)}
          .Store(dx.values + r * n);
    }
    narrow.Write(dx, count, job.dx.From(row * n));
  }
  own_dgamma.Store(x.values);
  own_dbeta.Store(dy.values);
  ForEachVector<P>(n, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
    kPadded.Store(dgamma + i, kPadded.Load(dgamma + i) + lanes.Keep(kPadded.Load(x.values + i)));
    kPadded.Store(dbeta + i, kPadded.Load(dbeta + i) + lanes.Keep(kPadded.Load(dy.values + i)));
  });
}

}  // namespace

void NormNarrow(const LnNormProblem& problem, const LnNormForwardTensors& tensors,
                const LnRuntime& context) {
  WithDtype(problem.dtype, [&](auto type) {
    const ForwardJob<decltype(type)> job(problem, tensors, kRowsPerRun * problem.width);
    job.ForEachRange(context, Narrow<Wide<decltype(type)>>::kRows,
                     [&](int64_t begin, int64_t end) { Forward(job, begin, end); });
  });
}

void NormNarrow(const LnNormProblem& problem, const LnNormBackwardTensors& tensors,
                const LnRuntime& context) {
  WithDtype(problem.dtype, [&](auto type) {
    using T = decltype(type);
    const BackwardJob<T> job(problem, tensors, kRowsPerRun * problem.width);
    job.ForEachChunk(context, job.rows, job.RowsPerChunk(),
                     [&](auto... chunk) { RunBackward(job, chunk..., Backward<T>); });
  });
}

}  // namespace ln::LN_TARGET
