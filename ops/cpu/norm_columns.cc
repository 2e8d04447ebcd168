// Layer norm along a middle axis, such as the channels of NCHW, with no transposed copy. A tile is
// a run of neighbouring rows, one to a lane, and stays in cache while each pass walks its channels.
#include "ops/cpu/norm.h"

namespace ln::LN_TARGET {
namespace {

// Shorter tiles would fit a smaller cache, but with a power-of-two stride they use only part of it.
constexpr int64_t kLongestTile = 1024;
// Summing several channels at a time spares most loads and stores of the sums.
constexpr int64_t kTogether = 4;

struct Tile {
  int64_t start;   // of its first channel in x
  int64_t row;     // its first row in the statistics
  int64_t length;  // rows
};

struct Tiling {
  int64_t width, inner, length, per_slice, count;

  explicit Tiling(const LnNormProblem& p) : width(p.width), inner(p.inner) {
    length = std::min(Padded(CeilDiv(inner, CeilDiv(inner, kLongestTile))), inner);
    per_slice = CeilDiv(inner, length);
    count = p.outer * per_slice;
  }

  Tile operator[](int64_t i) const {
    const int64_t slice = i / per_slice, first = i % per_slice * length;
    return {slice * width * inner + first, slice * inner + first, std::min(length, inner - first)};
  }
};

// One value for each vector of a tile.
template <class P, class Value>
struct PerVector {
  Value values[kLongestTile / kLanes<P>];
  LN_INLINE Value& operator[](uint64_t i) { return values[i / kLanes<P>]; }
};

// N sums over the channels for each row of a tile: body(channel, i, lanes, sums) adds the terms.
template <class P, int N, class Body>
LN_INLINE void SumChannels(int64_t width, int64_t length, PerVector<P, Sums<P, N>>& totals,
                           Body body) {
  constexpr int64_t kBlock = 1024;  // Keeps rounding from building up.
  PerVector<P, Sums<P, N>> later;
  for (int64_t first = 0; first < width; first += kBlock) {
    auto& block = first == 0 ? totals : later;
    for (int64_t i = 0; i < length; i += kLanes<P>) block[i].Reset();
    const int64_t end = std::min(first + kBlock, width);
    int64_t channel = first;
    for (; channel + kTogether <= end; channel += kTogether) {
      ForEachVector<P>(length, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
        Sums<P, N> sums = block[i];
        LN_UNROLL
        for (int k = 0; k < kTogether; ++k) body(channel + k, i, lanes, sums);
        block[i] = sums;
      });
    }
    for (; channel < end; ++channel) {
      ForEachVector<P>(length, [&](int64_t i, auto lanes)
                                   LN_ALWAYS_INLINE { body(channel, i, lanes, block[i]); });
    }
    if (first == 0) continue;
    for (int64_t i = 0; i < length; i += kLanes<P>) totals[i] += later[i];
  }
}

// How many bytes past this tile the next one starts.
template <class T>
int64_t Ahead(const Tiling& tiling, int64_t index) {
  return (tiling[index + 1].start - tiling[index].start) * sizeof(T);
}

template <class T, class P = Wide<T>>
void Forward(const ForwardJob<T> job, const Tile tile, int64_t ahead) {
  const int64_t stride = job.inner;
  for (int64_t c = 0; c < job.width; ++c) job.AddResidual(tile.start + c * stride, tile.length);
  const T* x = job.input() + tile.start;

  PerVector<P, Standardizer<Vec<P>>> standardizers;
  const bool centred = job.averages.centring;
  ForEachVector<P>(tile.length, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
    standardizers[i].mean = centred ? lanes.Load(x + i) : Vec<P>{};
  });
  if (const int64_t sample = SampleSize(job.width); centred && sample > 1) {
    PerVector<P, Sums<P, 1>> totals;
    SumChannels(sample, tile.length, totals,
                [&](int64_t c, int64_t i, auto lanes, auto& sums) LN_ALWAYS_INLINE {
                  sums[0] += lanes.Load(x + c * stride + i) - standardizers[i].mean;
                });
    for (int64_t i = 0; i < tile.length; i += kLanes<P>) {
      standardizers[i].mean += totals[i][0] * (P{1} / sample);
    }
  }
  PerVector<P, Sums<P, 2>> totals;
  SumChannels(job.width, tile.length, totals,
              [&](int64_t c, int64_t i, auto lanes, auto& sums) LN_ALWAYS_INLINE {
                Prefetch(x + c * stride + i, kTogether * stride * sizeof(T));
                const Vec<P> d = lanes.Load(x + c * stride + i) - standardizers[i].mean;
                sums[0] += d;
                sums[1] += d * d;
              });
  ExtremeWatch<P> watch;
  ForEachVector<P>(tile.length, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
    auto& s = standardizers[i];
    s = MakeStandardizer(job.averages, s.mean, totals[i][0], totals[i][1]);
    watch.See(s.rstd, lanes);
    if (!job.mean) return;
    lanes.Store(job.mean + tile.row + i, s.mean + totals[i][0] * job.averages.centring);
    lanes.Store(job.rstd + tile.row + i, s.rstd);
  });
  if (watch.Found()) {
    P rstd[kLongestTile];
    for (int64_t i = 0; i < tile.length; i += kLanes<P>)
      kPadded.Store(rstd + i, standardizers[i].rstd);
    const auto part = [](const ForwardJob<T>& resumed, int64_t begin, int64_t end) {
      Forward(resumed, {resumed.Start(begin), begin, end - begin}, 0);
    };
    return RunAroundExtremes(job, tile.row, tile.length, rstd, part);
  }

  for (int64_t c = 0; c < job.width; ++c, x += stride) {
    const P gamma = *(job.gamma + c), beta = *(job.beta + c);
    const Output<T> y = job.y.From(tile.start + c * stride);
    const auto fetch = [&](int64_t i) LN_ALWAYS_INLINE {
      Prefetch(x + i, ahead);
      y.Fetch(i, stride * sizeof(T));
    };
    ForEachLine<T>(tile.length, fetch, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
      y.Store(lanes, i, standardizers[i](lanes.Load(x + i)) * gamma + beta);
    });
  }
}

template <class T, class P = Wide<T>>
void Backward(const BackwardJob<T> job, const Tile tile, int64_t ahead, P* dgamma, P* dbeta) {
  const int64_t stride = job.inner;
  const T *dy = job.dy + tile.start, *x = job.x + tile.start;
  const P *mean = job.mean + tile.row, *rstd = job.rstd + tile.row;

  PerVector<P, Sums<P, 3>> totals;
  SumChannels(job.width, tile.length, totals,
              [&](int64_t c, int64_t i, auto lanes, auto& sums) LN_ALWAYS_INLINE {
                Prefetch(x + c * stride + i, kTogether * stride * sizeof(T));
                Prefetch(dy + c * stride + i, kTogether * stride * sizeof(T));
                const Vec<P> d = lanes.Load(x + c * stride + i) - lanes.Load(mean + i);
                const Vec<P> g = lanes.Load(dy + c * stride + i) * *(job.gamma + c);
                sums[0] += d;
                sums[1] += g;
                sums[2] += g * d;
              });
  PerVector<P, Backpropagator<Vec<P>>> backpropagators;
  ForEachVector<P>(tile.length, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
    backpropagators[i] =
        MakeBackpropagator(job.averages, lanes.Load(mean + i), lanes.Load(rstd + i), totals[i][0],
                           totals[i][1], totals[i][2]);
  });

  for (int64_t c = 0; c < job.width; ++c, x += stride, dy += stride) {
    const P gamma = *(job.gamma + c);
    const Output<T> dx = job.dx.From(tile.start + c * stride);
    Vec<P> own_dgamma{}, own_dbeta{};
    const auto fetch = [&](int64_t i) LN_ALWAYS_INLINE {
      Prefetch(x + i, ahead);
      Prefetch(dy + i, ahead);
      dx.Fetch(i, stride * sizeof(T));
    };
    ForEachLine<T>(tile.length, fetch, [&](int64_t i, auto lanes) LN_ALWAYS_INLINE {
      const Vec<P> upstream = lanes.Load(dy + i);
      const Vec<P> unit = backpropagators[i].standardize(lanes.Load(x + i));
      own_dgamma += upstream * unit;
      own_dbeta += upstream;
      dx.Store(lanes, i, backpropagators[i](upstream * gamma, unit));
    });
    dgamma[c] += SumLanes<P>(own_dgamma);
    dbeta[c] += SumLanes<P>(own_dbeta);
  }
}

template <class T, class P = Wide<T>>
void Backward(const BackwardJob<T>& job, const Tiling& tiling, int64_t index, P* dgamma, P* dbeta) {
  const Tile tile = tiling[index];
  const auto part = [tile, ahead = Ahead<T>(tiling, index)](
                        const BackwardJob<T>& own, int64_t begin, int64_t end, auto... sums) {
    Backward(own, Tile{tile.start + begin - tile.row, begin, end - begin}, ahead, sums...);
  };
  RunBackward(job, tile.row, tile.row + tile.length, dgamma, dbeta, part);
}

}  // namespace

void NormColumns(const LnNormProblem& problem, const LnNormForwardTensors& tensors,
                 const LnRuntime& context) {
  WithDtype(problem.dtype, [&](auto type) {
    using T = decltype(type);
    const ForwardJob<T> job(problem, tensors, problem.inner);
    const Tiling tiling(problem);
    ParallelFor(context, tiling.count, job.Cycles(), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) Forward(job, tiling[i], Ahead<T>(tiling, i));
    });
  });
}

void NormColumns(const LnNormProblem& problem, const LnNormBackwardTensors& tensors,
                 const LnRuntime& context) {
  WithDtype(problem.dtype, [&](auto type) {
    const BackwardJob<decltype(type)> job(problem, tensors, problem.inner);
    const Tiling tiling(problem);
    const int64_t size = CeilDiv(job.RowsPerChunk(), tiling.length);
    job.ForEachChunk(context, tiling.count, size,
                     [&](int64_t begin, int64_t end, auto* dgamma, auto* dbeta) {
                       for (int64_t i = begin; i < end; ++i)
                         Backward(job, tiling, i, dgamma, dbeta);
                     });
  });
}

}  // namespace ln::LN_TARGET
