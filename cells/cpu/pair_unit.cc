// Chooses the instructions of the bfloat16 products: the best that pass a check at first use.
#include <string>

#include "cells/cpu/pairs.h"
#include "ops/cpu/features.h"

namespace ln::LN_TARGET {
namespace {

constexpr const char* kNames[] = {"none", "avx512_bf16", "amx_bf16"};

PairUnit BestPairUnit() {
#if defined(LN_EMULATE_PAIRS)
  const char* wanted = std::getenv("LN_EMULATE_AMX");
  return kMayHaveAmx && wanted && *wanted ? PairUnit::kAmx : PairUnit::kDot;
#elif defined(LN_TARGET_AVX512)
  if (!DetectFeatures().avx512_bf16) return PairUnit::kNone;
  return kMayHaveAmx && EnableAmx() ? PairUnit::kAmx : PairUnit::kDot;
#else
  return PairUnit::kNone;
#endif
}

// Small integers with no short period, so that every product and sum is exact.
float Factor(int64_t i, int64_t j) { return (i * 7 + j * 13 + i * j / 3) % 17 - 8; }

// Whether every kind of product that the time loop makes is right at these sizes.
bool MultipliesExactly(int64_t rows, int64_t columns) {
  constexpr int64_t kDepth = 67;  // Odd, and more than two tiles deep.
  const Scratch<float> a(rows, kDepth), a_t(kDepth, rows + 16), b(kDepth, columns + 16);
  const Scratch<float> c(1, rows * columns);
  const Scratch<BFloat16> kernel(2, kDepth * columns);  // b, and its transpose
  for (int64_t k = 0; k < kDepth; ++k) {
    for (int64_t i = 0; i < rows; ++i) a[i][k] = a_t[k][i] = Factor(i, k);
    for (int64_t j = 0; j < columns; ++j) b[k][j] = Factor(k + 5, j);
    Convert(b[k], columns, kernel[0] + k * columns);
    for (int64_t j = 0; j < columns; ++j) kernel[1][j * kDepth + k] = kernel[0][k * columns + j];
  }
  const auto holds_the_product = [&](float times) {
    for (int64_t i = 0; i < rows * columns; ++i) {
      float sum = 0;
      for (int64_t k = 0; k < kDepth; ++k) sum += a[i / columns][k] * b[k][i % columns];
      if (c[0][i] != times * sum) return false;
    }
    return true;
  };
  const Scratch<const float*> left(1, rows);
  const Scratch<float*> results(1, rows);
  for (int64_t i = 0; i < rows; ++i) left[0][i] = a[i], results[0][i] = c[0] + i * columns;
  for (const bool transpose : {false, true}) {
    const Matrix<float> right(LN_BFLOAT16, kernel[transpose], transpose ? columns : kDepth,
                              transpose ? kDepth : columns, transpose, 1, rows, LnRuntime{});
    Clear(c[0], rows * columns);
    right.Multiply({left[0]}, {results[0]}, rows);
    if (!holds_the_product(1)) return false;
  }
  MultiplyColumns<float>(LN_BFLOAT16, {a_t[0], a_t.stride(), rows}, {b[0], b.stride(), columns},
                         kDepth, c[0], Sum::kAdd, {});
  return holds_the_product(2);
}

thread_local PairUnit on_trial = PairUnit::kNone;

bool Passes(PairUnit unit) {
  struct Trial {
    explicit Trial(PairUnit unit) { on_trial = unit; }
    ~Trial() { on_trial = PairUnit::kNone; }
  } trial(unit);
  // Every height of the dot product's tile, and then every shape of AMX's.
  for (int64_t rows = 1; rows <= kTileRows; ++rows) {
    if (!MultipliesExactly(rows, 141)) return false;
  }
  return MultipliesExactly(41, 109);
}

struct Choice {
  PairUnit unit = kMayHavePairs ? BestPairUnit() : PairUnit::kNone;
  std::string problem;

  Choice() {
    for (int i = static_cast<int>(unit); i && !Passes(unit); unit = static_cast<PairUnit>(--i)) {
      problem += problem.empty() ? "a test product gave the wrong answer on " : " and on ";
      problem += kNames[i];
    }
  }
};

const Choice& Chosen() {
  static const Choice choice;
  return choice;
}

}  // namespace

PairUnit ChosenPairUnit() { return on_trial == PairUnit::kNone ? Chosen().unit : on_trial; }

const char* Bfloat16Instructions() { return kNames[static_cast<int>(Chosen().unit)]; }

const char* Bfloat16Problem() { return Chosen().problem.c_str(); }

}  // namespace ln::LN_TARGET
