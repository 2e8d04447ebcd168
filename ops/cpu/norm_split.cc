// Layer norm over a few very wide rows, cut into segments. One parallel pass sums each segment.
// A second takes a segment of every row in turn, so gamma, beta and their gradients cross the
// memory bus once rather than once a row.
#include "ops/cpu/norm.h"

namespace ln::LN_TARGET {
namespace {

constexpr int64_t kSegment = 8192;

struct Segments {
  int64_t width, count;

  explicit Segments(int64_t width) : width(width), count(CeilDiv(width, kSegment)) {}
  int64_t Length(int64_t s) const { return std::min(kSegment, width - s * kSegment); }
  int64_t Start(int64_t row, int64_t s) const { return row * width + s * kSegment; }
};

template <class P>
struct SegmentMoments {
  P mean, sum, squares;  // sums of d and d², about this segment's rough mean
};

// Moves every segment's sums to one common mean. Doubles keep that exact enough.
template <class P>
Standardizer<P> Combine(const SegmentMoments<P>* moments, const Segments& segments,
                        const Averages<P>& averages) {
  const double pivot = moments[0].mean;
  double total = 0, sum = 0, squares = 0;
  for (int64_t s = 0; s < segments.count; ++s) {
    total += (moments[s].mean - pivot) * segments.Length(s) + moments[s].sum;
  }
  const P mean = averages.centring ? pivot + total / segments.width : 0;
  for (int64_t s = 0; s < segments.count; ++s) {
    const double offset = static_cast<double>(moments[s].mean) - mean;
    const double moved = offset * segments.Length(s);
    sum += moments[s].sum + moved;
    squares += moments[s].squares + offset * (2 * moments[s].sum + moved);
  }
  return MakeStandardizer<P, P>(averages, mean, sum, squares);
}

template <class T, class P = Wide<T>>
void Forward(const ForwardJob<T>& job, const LnRuntime& context) {
  const Segments segments(job.width);
  const Scratch<SegmentMoments<P>> moments(job.rows, segments.count);
  ParallelFor(context, job.rows * segments.count, job.Cycles(), [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t row = item / segments.count, s = item % segments.count, n = segments.Length(s);
      job.AddResidual(segments.Start(row, s), n);
      const T* x = job.input() + segments.Start(row, s);
      const P mean = RoughMean(x, n, job.averages);
      const Sums<P, 2> sums = SumDeviations(x, n, mean);
      moments[row][s] = {mean, SumLanes<P>(sums[0]), SumLanes<P>(sums[1])};
    }
  });
  const Scratch<Standardizer<P>> standardizers(1, job.rows);
  ParallelFor(context, job.rows, 10.0 * job.rows * segments.count, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const auto s = standardizers[0][row] = Combine(moments[row], segments, job.averages);
      if (IsExtreme(s.rstd)) {
        job.RunExtreme(row);
      } else if (job.mean) {
        job.mean[row] = s.mean;
        job.rstd[row] = s.rstd;
      }
    }
  });
  ParallelFor(context, segments.count, job.Cycles(), [&](int64_t begin, int64_t end) {
    for (int64_t s = begin; s < end; ++s) {
      for (int64_t row = 0; row < job.rows; ++row) {
        if (IsExtreme(standardizers[0][row].rstd)) continue;
        const int64_t start = segments.Start(row, s);
        WriteNormalized(job.input() + start, segments.Length(s), standardizers[0][row],
                        job.gamma.From(s * kSegment), job.beta.From(s * kSegment),
                        job.y.From(start), 2048);
      }
    }
  });
}

template <class T, class P = Wide<T>>
void Backward(const BackwardJob<T>& job, const LnRuntime& context) {
  const Segments segments(job.width);
  const Scratch<P> sums(job.rows, 3 * segments.count);
  ParallelFor(context, segments.count, job.Cycles(), [&](int64_t begin, int64_t end) {
    for (int64_t s = begin; s < end; ++s) {
      for (int64_t row = 0; row < job.rows; ++row) {
        const int64_t start = segments.Start(row, s);
        const Sums<P, 3> own = SumGradients(job.dy + start, job.x + start, segments.Length(s),
                                            job.mean[row], job.gamma.From(s * kSegment));
        for (int k = 0; k < 3; ++k) sums[row][3 * s + k] = SumLanes<P>(own[k]);
      }
    }
  });
  const Scratch<Backpropagator<P>> backpropagators(1, job.rows);
  ParallelFor(context, job.rows, 10.0 * job.rows * segments.count, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      double total[3] = {};
      for (int64_t i = 0; i < 3 * segments.count; ++i) total[i % 3] += sums[row][i];
      backpropagators[0][row] = MakeBackpropagator<P, P>(job.averages, job.mean[row], job.rstd[row],
                                                         total[0], total[1], total[2]);
    }
  });
  ParallelFor(context, segments.count, job.Cycles(), [&](int64_t begin, int64_t end) {
    const Scratch<P> partial(2, kSegment);
    for (int64_t s = begin; s < end; ++s) {
      const int64_t n = segments.Length(s), column = s * kSegment;
      Clear(partial[0], 2 * kSegment);
      for (int64_t row = 0; row < job.rows; ++row) {
        if (IsExtreme(job.rstd[row])) continue;
        const int64_t start = segments.Start(row, s);
        WriteGradients(job.dy + start, job.x + start, n, backpropagators[0][row],
                       job.gamma.From(column), job.dx.From(start), partial[0], partial[1], 2048);
      }
      if (job.dgamma) Convert(partial[0], n, job.dgamma + column);
      if (job.dbeta) Convert(partial[1], n, job.dbeta + column);
    }
  });
  if (!AnyExtreme(job.rstd, job.rows)) return;
  // One item, since these rows add to the same sums.
  ParallelFor(context, 1, 0, [&](int64_t, int64_t) {
    for (int64_t row = 0; row < job.rows; ++row) {
      if (IsExtreme(job.rstd[row])) job.RunExtreme(row, job.dgamma, job.dbeta);
    }
  });
}

}  // namespace

void NormSplit(const LnNormProblem& problem, const LnNormForwardTensors& tensors,
               const LnRuntime& context) {
  WithDtype(problem.dtype, [&](auto type) {
    Forward(ForwardJob<decltype(type)>(problem, tensors, problem.width), context);
  });
}

void NormSplit(const LnNormProblem& problem, const LnNormBackwardTensors& tensors,
               const LnRuntime& context) {
  WithDtype(problem.dtype, [&](auto type) {
    Backward(BackwardJob<decltype(type)>(problem, tensors, problem.width), context);
  });
}

}  // namespace ln::LN_TARGET
