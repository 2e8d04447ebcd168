// The rare path of every CPU norm: a row whose squares overflow or underflow, or that is not
// finite. Kernels notice one from the rstd that they have anyway, and leave it to ExtremeRow.
#ifndef LN_OPS_CPU_EXTREME_ROW_H_
#define LN_OPS_CPU_EXTREME_ROW_H_

#include "ops/cpu/row.h"
#include "ops/extreme.h"

#define LN_RARE __attribute__((cold, noinline))

namespace ln::LN_TARGET {

// Looks for an extreme rstd, in two instructions a vector. As unsigned bits less those of the lower
// bound, anything too small, too large or NaN is past the upper one. A double's high word decides.
template <class P>
class ExtremeWatch {
 public:
  static LN_INLINE bool IsExtreme(P rstd) { return BitCast<Word>(rstd) - Least() > Limit(); }

  template <class Lanes = AllLanes>
  LN_INLINE void See(Vec<P> rstd, Lanes lanes = {}) {
    const auto over = BitCast<Vec<Word>>(BitCast<Words>(rstd) - Spread(Least()));
    const auto excess = BitCast<Words>(lanes.Keep(over));
    worst_ = excess > worst_ ? excess : worst_;
  }
  LN_INLINE bool Found() const { return AnyLane(worst_ > Spread(Limit())); }

 private:
  using Word = std::make_unsigned_t<Bits<P>>;
  static LN_INLINE Word Least() { return BitCast<Word>(1 / kOrdinaryRstd<P>); }
  static LN_INLINE Word Limit() { return BitCast<Word>(kOrdinaryRstd<P>) - Least() - 1; }
  static LN_INLINE Words Spread(Word word) { return BitCast<Words>(Splat(word)); }

  Words worst_{};
};

template <class P>
LN_INLINE bool IsExtreme(P rstd) {
  return ExtremeWatch<P>::IsExtreme(rstd);
}

template <class P>
LN_INLINE bool AnyExtreme(const P* rstd, int64_t n) {
  ExtremeWatch<P> watch;
  ForEachLine<P>(
      n, [](int64_t) {},
      [&](int64_t i, auto lanes) LN_ALWAYS_INLINE { watch.See(lanes.Load(rstd + i), lanes); });
  return watch.Found();
}

// Works an element at a time, in double, on the row times a power of two that brings it near 1.
// In every tensor, the row's elements are `stride` apart.
template <class T>
class ExtremeRow {
  using P = Wide<T>;

 public:
  ExtremeRow(const T* x, int64_t width, int64_t stride, const Averages<P>& averages);

  // Rounded to P, so rstd may be 0 or infinite.
  P mean() const { return (pivot_ + offset_) / scale_; }
  P rstd() const { return scaled_rstd_ * scale_; }

  // y may be x.
  void Forward(Parameter<P> gamma, Parameter<P> beta, T* y) const;
  // dx may be dy or x. Adds to dgamma and dbeta, which may be null.
  void Backward(const T* dy, Parameter<P> gamma, T* dx, P* dgamma, P* dbeta) const;

 private:
  double Read(const T* row, int64_t i) const { return LoadOne(row + i * stride_); }
  void Write(T* row, int64_t i, double value) const;
  double Deviation(int64_t i) const { return Read(x_, i) * scale_ - pivot_ - offset_; }

  const T* const x_;
  const int64_t width_, stride_;
  const bool centred_;
  // The scaled row's mean is its first element plus an offset.
  double scale_ = 1, pivot_ = 0, offset_ = 0, scaled_rstd_;
};

}  // namespace ln::LN_TARGET

#endif  // LN_OPS_CPU_EXTREME_ROW_H_
