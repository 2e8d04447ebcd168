#include "ops/cpu/extreme_row.h"

namespace ln::LN_TARGET {

template <class T>
ExtremeRow<T>::ExtremeRow(const T* x, int64_t width, int64_t stride, const Averages<P>& averages)
    : x_(x), width_(width), stride_(stride), centred_(averages.centring) {
  const double root_epsilon = std::sqrt(averages.exact_epsilon), first = Read(x, 0);
  double largest = root_epsilon;
  bool constant = true;
  for (int64_t i = 0; i < width; ++i) {
    const double value = Read(x, i);
    if (!std::isfinite(value)) {
      offset_ = centred_ ? NAN : 0;
      scaled_rstd_ = NAN;
      return;
    }
    largest = std::max(largest, std::abs(value));
    constant &= value == first;
  }
  // Epsilon is all that a constant row has, and scaling could lose it.
  if (!(constant && centred_)) {
    scale_ = std::ldexp(1.0, -std::clamp(std::ilogb(largest), -1022, 1022));
  }
  double sum = 0, squares = 0;
  if (centred_) {
    pivot_ = first * scale_;
    for (int64_t i = 0; i < width; ++i) sum += Deviation(i);
    offset_ = sum / width;
  }
  for (int64_t i = 0; i < width; ++i) squares += Deviation(i) * Deviation(i);
  scaled_rstd_ = 1 / std::hypot(std::sqrt(squares / width), root_epsilon * scale_);
}

template <class T>
void ExtremeRow<T>::Forward(Parameter<P> gamma, Parameter<P> beta, T* y) const {
  for (int64_t i = 0; i < width_; ++i) {
    Write(y, i, Deviation(i) * scaled_rstd_ * *(gamma + i) + *(beta + i));
  }
}

template <class T>
void ExtremeRow<T>::Backward(const T* dy, Parameter<P> gamma, T* dx, P* dgamma, P* dbeta) const {
  const auto g = [&](int64_t i) { return Read(dy, i) * *(gamma + i); };
  const auto unit = [&](int64_t i) { return Deviation(i) * scaled_rstd_; };
  double sum_g = 0, sum_g_unit = 0;
  for (int64_t i = 0; i < width_; ++i) {
    sum_g += g(i);
    sum_g_unit += g(i) * unit(i);
  }
  const Backpropagator<double> backpropagate{
      {0, scaled_rstd_, 0}, centred_ ? sum_g / width_ : 0, sum_g_unit / width_};
  for (int64_t i = 0; i < width_; ++i) {
    if (dgamma) dgamma[i] += Read(dy, i) * unit(i);
    if (dbeta) dbeta[i] += Read(dy, i);
    Write(dx, i, backpropagate(g(i), unit(i)) * scale_);
  }
}

template <class T>
void ExtremeRow<T>::Write(T* row, int64_t i, double value) const {
  const auto raw = Format<T>::Narrow(Splat<P>(value));
  std::memcpy(static_cast<void*>(row + i * stride_), &raw, sizeof(T));
}

template class ExtremeRow<float>;
template class ExtremeRow<double>;
template class ExtremeRow<Half>;
template class ExtremeRow<BFloat16>;

}  // namespace ln::LN_TARGET
