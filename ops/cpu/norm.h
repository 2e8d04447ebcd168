// The four ways to run a norm on the CPU, and what they share. target.cc chooses by shape.
#ifndef LN_OPS_CPU_NORM_H_
#define LN_OPS_CPU_NORM_H_

#include "ops/cpu/extreme_row.h"
#include "ops/cpu/scratch.h"

namespace ln::LN_TARGET {

// Contiguous rows that fit in two vectors.
void NormNarrow(const LnNormProblem& problem, const LnNormForwardTensors& tensors,
                const LnRuntime& context);
void NormNarrow(const LnNormProblem& problem, const LnNormBackwardTensors& tensors,
                const LnRuntime& context);

// Contiguous rows, each taken whole by one thread.
void NormRows(const LnNormProblem& problem, const LnNormForwardTensors& tensors,
              const LnRuntime& context);
void NormRows(const LnNormProblem& problem, const LnNormBackwardTensors& tensors,
              const LnRuntime& context);

// Contiguous rows so few and wide that threads must share each one.
void NormSplit(const LnNormProblem& problem, const LnNormForwardTensors& tensors,
               const LnRuntime& context);
void NormSplit(const LnNormProblem& problem, const LnNormBackwardTensors& tensors,
               const LnRuntime& context);

// inner > 1: neighbouring rows lie side by side, one to a lane.
void NormColumns(const LnNormProblem& problem, const LnNormForwardTensors& tensors,
                 const LnRuntime& context);
void NormColumns(const LnNormProblem& problem, const LnNormBackwardTensors& tensors,
                 const LnRuntime& context);

template <class P>
struct NormShape {
  int64_t rows, width, inner;
  Averages<P> averages;

  explicit NormShape(const LnNormProblem& p)
      : rows(p.outer * p.inner),
        width(p.width),
        inner(p.inner),
        averages(p.width, p.rms, p.epsilon) {}

  // Where a row's first element is.
  int64_t Start(int64_t row) const { return row / inner * width * inner + row % inner; }

  // A rough cost for one trip over the tensor, to decide how many threads to wake.
  double Cycles() const { return rows * (0.7 * width + 16); }
};

// LnNormForwardTensors with types. `run` is as for Output.
template <class T, class P = Wide<T>>
struct ForwardJob : NormShape<P> {
  const T *x, *residual;
  Output<T> y;
  T* sum;  // With a residual and no sum asked for, y holds it for a moment.
  Parameter<P> gamma, beta;
  P *mean, *rstd;

  ForwardJob(const LnNormProblem& p, const LnNormForwardTensors& t, int64_t run)
      : NormShape<P>(p),
        x(static_cast<const T*>(t.x)),
        residual(static_cast<const T*>(t.residual)),
        y(t.y, p, run, t.y == t.x || (t.residual && !t.sum)),
        sum(static_cast<T*>(t.sum ? t.sum : t.y)),
        gamma(Parameter<P>::OrOnes(t.gamma)),
        beta(Parameter<P>::OrZeros(t.beta)),
        mean(static_cast<P*>(t.stats)),
        rstd(At(mean, this->rows)) {}

  // What gets normalised, once AddResidual has covered it.
  const T* input() const { return residual ? sum : x; }

  // Covers the rows with calls of body(begin, end), cutting only at multiples of `group`.
  template <class Body>
  void ForEachRange(const LnRuntime& context, int64_t group, const Body& body) const {
    ParallelFor(context, CeilDiv(this->rows, group), this->Cycles(),
                [&](int64_t begin, int64_t end) {
                  body(begin * group, std::min(end * group, this->rows));
                });
  }

  void AddResidual(int64_t start, int64_t n) const {
    if (!residual) return;
    const T *a = x + start, *b = residual + start;
    T* out = sum + start;
    ForEachVector<P>(n, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
      lanes.Store(out + i, lanes.Load(a + i) + lanes.Load(b + i));
    });
  }

  void RunExtreme(int64_t row) const {
    const int64_t start = this->Start(row);
    const ExtremeRow<T> extreme(input() + start, this->width, this->inner, this->averages);
    extreme.Forward(gamma, beta, y.data() + start);
    if (!mean) return;
    mean[row] = extreme.mean();
    rstd[row] = extreme.rstd();
  }

  // The job for rows that AddResidual has covered, in runs that may start anywhere.
  ForwardJob Resumed() const {
    ForwardJob job = *this;
    job.x = input();
    job.residual = nullptr;
    job.y = Output<T>(y.data());
    return job;
  }
};

// LnNormBackwardTensors with types.
template <class T, class P = Wide<T>>
struct BackwardJob : NormShape<P> {
  const T *dy, *x;
  Output<T> dx;
  Parameter<P> gamma;
  const P *mean, *rstd;
  P *dgamma, *dbeta;

  BackwardJob(const LnNormProblem& p, const LnNormBackwardTensors& t, int64_t run)
      : NormShape<P>(p),
        dy(static_cast<const T*>(t.dy)),
        x(static_cast<const T*>(t.x)),
        dx(t.dx, p, run, t.dx == t.dy),
        gamma(Parameter<P>::OrOnes(t.gamma)),
        mean(static_cast<const P*>(t.stats)),
        rstd(mean + this->rows),
        dgamma(static_cast<P*>(t.dgamma)),
        dbeta(static_cast<P*>(t.dbeta)) {}

  void RunExtreme(int64_t row, P* dgamma, P* dbeta) const {
    const int64_t start = this->Start(row);
    ExtremeRow<T>(x + start, this->width, this->inner, this->averages)
        .Backward(dy + start, gamma, dx.data() + start, dgamma, dbeta);
  }

  // The job for runs of rows that may start anywhere.
  BackwardJob Resumed() const {
    BackwardJob job = *this;
    job.dx = Output<T>(dx.data());
    return job;
  }

  // How many rows share one partial sum of dgamma and dbeta. There should be enough chunks to feed
  // many threads, each short enough to sum accurately, and on a large tensor long enough that the
  // partial sums stay near 3% of its size.
  int64_t RowsPerChunk() const {
    const int64_t shortest = this->rows * this->width <= 1 << 22 ? 16 : 64 * sizeof(P) / sizeof(T);
    return Padded(std::clamp<int64_t>(this->rows / 64, shortest, 512));
  }

  // Calls body(begin, end, dgamma, dbeta) on each chunk of `size` items, with zeroed partial sums,
  // and then adds those up in order.
  template <class Body>
  void ForEachChunk(const LnRuntime& context, int64_t items, int64_t size, const Body& body) const {
    const int64_t chunks = CeilDiv(items, size);
    const int64_t half = Padded(this->width);
    const Scratch<P> partials(chunks, 2 * half);
    ParallelFor(context, chunks, 2 * this->Cycles(), [&](int64_t begin, int64_t end) {
      for (int64_t chunk = begin; chunk < end; ++chunk) {
        Clear(partials[chunk], 2 * half);
        body(chunk * size, std::min((chunk + 1) * size, items), partials[chunk],
             partials[chunk] + half);
      }
    });
    SumPartials(context, partials, chunks, 0, this->width, dgamma);
    SumPartials(context, partials, chunks, half, this->width, dbeta);
  }
};

// Finishes `count` rows from `first`, of which some are extreme. Each run of the
// others goes through kernel(job, begin, end, sums...), so it gets the bits that it would get
// alone. `job` is a copy so that the caller's can stay in registers.
template <class Job, class P, class Kernel, class... PartialSums>
LN_RARE void RunAroundExtremes(const Job job, int64_t first, int64_t count, const P* rstd,
                               Kernel kernel, PartialSums... sums) {
  for (int64_t begin = 0, end = 0; begin < count; begin = ++end) {
    while (end < count && !IsExtreme(rstd[end])) ++end;
    if (begin < end) kernel(job.Resumed(), first + begin, first + end, sums...);
    if (end < count) job.RunExtreme(first + end, sums...);
  }
}

// Backward knows its extreme rows beforehand, from the statistics, so its kernels never meet one.
template <class T, class P, class Kernel>
LN_INLINE void RunBackward(const BackwardJob<T>& job, int64_t begin, int64_t end, P* dgamma,
                           P* dbeta, Kernel kernel) {
  if (!AnyExtreme(job.rstd + begin, end - begin)) return kernel(job, begin, end, dgamma, dbeta);
  RunAroundExtremes(job, begin, end - begin, job.rstd + begin, kernel, dgamma, dbeta);
}

}  // namespace ln::LN_TARGET

#endif  // LN_OPS_CPU_NORM_H_
