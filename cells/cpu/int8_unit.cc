// Chooses the instructions of the 8-bit products: the best that pass a check at first use.
#include <string>
#include <vector>

#include "cells/cpu/int8.h"
#include "ops/cpu/features.h"

namespace ln::LN_TARGET {
namespace {

struct Unit {
  ByteUnit unit;
  const char* name;
};

// Those of this processor, best first. The plain arithmetic is left when none passes.
std::vector<Unit> Candidates() {
#if defined(LN_TARGET_AVX2) || defined(LN_TARGET_AVX512)
  constexpr bool kWide = kVectorBytes == 64;
  std::vector<Unit> units{{ByteUnit::kDot, kWide ? "avx512_vnni" : "avx_vnni"},
                          {ByteUnit::kPairs, kWide ? "avx512bw" : "avx2"}};
  bool vnni = kWide ? DetectFeatures().avx512_vnni : DetectFeatures().avx_vnni;
#if defined(LN_EMULATE_PAIRS)
  vnni = true;
#elif defined(LN_WITHOUT_VNNI)
  vnni = false;
#endif
  return {units.begin() + !vnni, units.end()};
#elif defined(LN_TARGET_NEON)
  if (DetectFeatures().neon_dot) return {{ByteUnit::kDot, "asimddp"}};
#endif
  return {};
}

// Every height of tile, on weights from the whole range and codes that reach their bounds.
bool AgreesWithPlain(ByteUnit unit) {
  constexpr int64_t kRows = 6, kDepth = 23, kColumns = 91;
  std::vector<int8_t> codes(Padded(kColumns) * Padded(kDepth));
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = i % 7 < 3 ? 127 : i * i / 3 % 256 - 128;
  const std::vector<float> scales(kColumns, 1);
  float a[kRows][kDepth], c[2][kRows][kColumns] = {}, *results[2][kRows];
  const float* left[kRows];
  for (int r = 0; r < kRows; ++r) {
    for (int k = 0; k < kDepth; ++k) a[r][k] = (r * 7 + k * k / 3) % 5 - 2;
    left[r] = a[r], results[0][r] = c[0][r], results[1][r] = c[1][r];
  }
  for (int64_t rows = 1; rows <= kRows; ++rows) {
    for (const int i : {0, 1}) {
      Int8Product{{left}, {codes.data(), scales.data()}, {results[i]}, rows, kDepth, 0, kColumns,
                  false}
          .Multiply(i ? unit : ByteUnit::kPlain);
    }
#ifdef LN_EMULATE_PAIRS
    // For the tests of this check: units from this one up get a sum wrong.
    const char* const broken = std::getenv("LN_EMULATE_FAULT");
    c[1][0][0] += broken && static_cast<int>(unit) >= std::atoi(broken);
#endif
    if (std::memcmp(c[0], c[1], sizeof c[0])) return false;
  }
  return true;
}

struct Choice {
  Unit best{ByteUnit::kPlain, "none"};
  std::string problem;

  Choice() {
    for (const Unit& candidate : Candidates()) {
      if (AgreesWithPlain(candidate.unit)) {
        best = candidate;
        return;
      }
      problem += problem.empty() ? "a test product gave the wrong answer on " : " and on ";
      problem += candidate.name;
    }
  }
};

const Choice& Chosen() {
  static const Choice choice;
  return choice;
}

}  // namespace

ByteUnit ChosenByteUnit() { return Chosen().best.unit; }

const char* Int8Instructions() { return Chosen().best.name; }

const char* Int8Problem() { return Chosen().problem.c_str(); }

}  // namespace ln::LN_TARGET
