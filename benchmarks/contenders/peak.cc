// Nothing but independent multiply-adds, on the widest vectors that the compiler may use.
#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
using Vector = float __attribute__((vector_size(4 * kLanes)));

// Does `count` multiply-adds. The result only keeps the compiler from dropping them.
extern "C" float MultiplyAdd(long count, float factor) {
  constexpr int kChains = 12;
  Vector sums[kChains], total = {};
  for (int i = 0; i < kChains; ++i) sums[i] = total + factor * i;
  for (long n = 0; n < count / (kChains * kLanes); ++n) {
#pragma GCC unroll 12
    for (int i = 0; i < kChains; ++i) sums[i] = sums[i] * factor + factor;
  }
  for (int i = 0; i < kChains; ++i) total += sums[i];
  return total[0];
}
