// ln_matmul_v2, which programs that were stored before there was a layer call still make.
#include <vector>

#include "cells/cpu/matrix.h"
#include "cells/cpu/target.h"

namespace ln::LN_TARGET {
namespace {

template <class P>
void Run(const LnMatmulProblem& p, const P* a, const P* b, const uint8_t* mask, P* c,
         const LnRuntime& context) {
  const int64_t depth = p.a_columns, columns = p.c_columns;
  std::vector<const P*> a_rows, b_rows;
  std::vector<P*> c_rows;
  for (int64_t row = 0; row < p.rows; ++row) {
    if (!mask || mask[row]) {
      a_rows.push_back(a + row * depth);
      p.form == LN_AT_B ? b_rows.push_back(b + row * columns) : c_rows.push_back(c + row * columns);
    } else if (p.form != LN_AT_B) {
      Clear(c + row * columns, columns);
    }
  }
  const int64_t live = a_rows.size();
  const double cycles = WorthSharing((live + 4.0) * depth * columns / kLanes<P>);
  const int parts = Workers(context, cycles);
  const auto share = [&](auto body) {
    ParallelFor(context, parts, cycles, [&](int64_t begin, int64_t end) {
      for (int i = begin; i < end; ++i) body(Part{i, parts});
    });
  };
  if (p.form != LN_AT_B) {
    const bool transpose = p.form == LN_A_BT;
    const Matrix<P> matrix(p.dtype, b, transpose ? columns : depth, transpose ? depth : columns,
                           transpose, 1, live, context);
    return share([&](Part part) { matrix.Multiply({a_rows.data()}, {c_rows.data()}, live, part); });
  }
  if (live == 0) return Clear(c, depth * columns);
  share([&](Part part) {
    constexpr int64_t kBand = 256;
    const Scratch<P> left(kBand, depth + 16), right(kBand, columns + 16);
    for (int64_t first = 0; first < live; first += kBand) {
      const int64_t rows = std::min(kBand, live - first);
      for (int64_t i = 0; i < rows; ++i) {
        Convert(a_rows[first + i], depth, left[i]);
        Convert(b_rows[first + i], columns, right[i]);
      }
      MultiplyColumns<P>(p.dtype, {left[0], left.stride(), depth},
                         {right[0], right.stride(), columns}, rows, c,
                         first ? Sum::kAdd : Sum::kStart, part);
    }
  });
}

}  // namespace

void Matmul(const LnMatmulProblem& p, const LnMatmulTensors& t, const LnRuntime& context) {
  if (p.c_columns == 0 || (p.form == LN_AT_B ? p.a_columns : p.rows) == 0) return;
  const auto run = [&](auto type) {
    using P = decltype(type);
    Run(p, static_cast<const P*>(t.a), static_cast<const P*>(t.b), t.mask, static_cast<P*>(t.c),
        context);
  };
  p.dtype == LN_FLOAT64 ? run(double{}) : run(float{});
}

}  // namespace ln::LN_TARGET
