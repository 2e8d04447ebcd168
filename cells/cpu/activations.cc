#include "cells/cpu/activations.h"

#include "ops/cpu/loops.h"

// Each statement is done for all N vectors before the next, so that their chains overlap.
#define LN_EACH LN_UNROLL for (int k = 0; k < N; ++k)

namespace ln::LN_TARGET {
namespace {

constexpr double InverseFactorial(int n) { return n == 0 ? 1 : InverseFactorial(n - 1) / n; }

// Horner's rule for 1/2! + r/3! + ..., from the term for kTerm! down.
template <class P, int kTerm, int N>
LN_INLINE void AddTerms(const Vec<P> (&r)[N], Vec<P> (&sum)[N]) {
  constexpr P kFactor = InverseFactorial(kTerm);
  LN_EACH sum[k] = sum[k] * r[k] + kFactor;
  if constexpr (kTerm > 2) AddTerms<P, kTerm - 1>(r, sum);
}

template <class P, bool kTanh, int N>
LN_INLINE void Activate(P* values) {
  using V = Vec<P>;
  constexpr bool kFloat = sizeof(P) == 4;
  // Adding this rounds to an integer, and leaves that plus the exponent bias in the low bits.
  constexpr P kRounder = kFloat ? 0x1.8p23 + 127 : 0x1.8p52 + 1023;
  // ln 2 in two parts. The first is short, so its product with n is exact even without FMA.
  constexpr P kHigh = kFloat ? 0x1.62e4p-1 : 0x1.62e42feep-1;
  constexpr P kLow = kFloat ? 0x1.7f7d1cp-20 : 0x1.a39ef35793c76p-33;
  constexpr P kLog2E = 1.4426950408889634;
  constexpr P kLimit = kTanh ? 40 : kFloat ? 87 : 708;
  constexpr int kTerms = kFloat ? 7 : 13;  // enough for |r| <= ln 2 / 2

  // The exponential of -x or 2x is power (1 + excess), where power is a power of two.
  V r[N], power[N], excess[N];
  LN_EACH r[k] = kPadded.Load(values + k * kLanes<P>);
  LN_EACH r[k] = Clamp<P>(kTanh ? r[k] + r[k] : -r[k], Splat(-kLimit), Splat(kLimit));
  LN_EACH power[k] = r[k] * kLog2E + kRounder;
  LN_EACH {
    const V n = power[k] - kRounder;
    r[k] = r[k] - n * kHigh - n * kLow;
    const auto bits = BitCast<Vec<std::make_unsigned_t<Bits<P>>>>(power[k]);
    power[k] = BitCast<V>(bits << (kFloat ? 23 : 52));
  }
  constexpr P kLast = InverseFactorial(kTerms);
  LN_EACH excess[k] = Splat(kLast);
  AddTerms<P, kTerms - 1>(r, excess);
  LN_EACH excess[k] = excess[k] * (r[k] * r[k]) + r[k];
  // For tanh, going through e^2x - 1 keeps the relative error small near zero.
  LN_EACH r[k] = power[k] * excess[k] + (power[k] + (kTanh ? -1 : 1));
  LN_EACH kPadded.Store(values + k * kLanes<P>, kTanh ? r[k] / (r[k] + 2) : 1 / r[k]);
}

template <class P, bool kTanh>
LN_INLINE void ActivateAll(P* values, int64_t n) {
  int64_t left = CeilDiv(n, kLanes<P>);
  for (; left >= 4; left -= 4, values += 4 * kLanes<P>) Activate<P, kTanh, 4>(values);
  if (left & 2) Activate<P, kTanh, 2>(values);
  if (left & 1) Activate<P, kTanh, 1>(values + (left & 2) * kLanes<P>);
}

}  // namespace

template <class P>
void Activations<P>::Sigmoid(P* values, int64_t n) {
  ActivateAll<P, false>(values, n);
}

template <class P>
void Activations<P>::Tanh(P* values, int64_t n) {
  ActivateAll<P, true>(values, n);
}

template struct Activations<float>;
template struct Activations<double>;

}  // namespace ln::LN_TARGET
