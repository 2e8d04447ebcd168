#include "ops/cuda/norm_plan.h"

#include <optional>

namespace ln::cuda {
namespace {

// Interleaved teams read at least this many neighbouring rows: in float32, one 32-byte sector.
int LeastRows(const LnNormProblem& p) { return PowerOfTwo(p.inner, 8); }

NormPlan MakePlan(const LnNormProblem& p, Tile tile, const Teams& teams) {
  const int64_t rows = p.outer * p.inner;
  const int held = teams.lanes * ValuesPerThread(tile, WideBytes(p.dtype));
  const int64_t groups = CeilDiv(rows, teams.rows), segments = CeilDiv(p.width, held);
  // A grid's limit, which takes some 5e11 elements to reach.
  if (groups * segments > INT_MAX) throw Error(LN_INVALID_ARGUMENT, "x is too large for a GPU");
  return {rows,
          p.width,
          p.inner,
          tile,
          teams,
          static_cast<unsigned>(groups),
          static_cast<unsigned>(segments),
          held};
}

std::optional<NormPlan> WholeRows(const LnNormProblem& p, Tile tile) {
  const int64_t needed = CeilDiv(p.width, ValuesPerThread(tile, WideBytes(p.dtype)));
  if (needed * LeastRows(p) > kMaxThreads) return std::nullopt;
  const int lanes = static_cast<int>(needed);
  if (p.inner > 1) {
    int rows = kWarp;
    while (rows > LeastRows(p) && rows * lanes > kUsualThreads) rows /= 2;
    return MakePlan(p, tile, Teams::Interleaved(lanes, rows));
  }
  // One thread could hold a narrow row, but a warp's accesses would then be far apart.
  const int spread = tile == Tile::kScalar ? PowerOfTwo(CeilDiv(p.width, 2), 4)
                                           : PowerOfTwo(p.width * ElementBytes(p.dtype) / 16, 2);
  return MakePlan(p, tile, Teams::Contiguous(std::max(lanes, spread)));
}

std::optional<NormPlan> WholeRowsInAnyTile(const LnNormProblem& p, Tile usual) {
  const std::optional<NormPlan> plan = WholeRows(p, usual);
  return plan || usual != Tile::kSmall ? plan : WholeRows(p, Tile::kLarge);
}

NormPlan SplitRows(const LnNormProblem& p, Tile tile) {
  const int rows = LeastRows(p), lanes = kUsualThreads / rows;
  return MakePlan(p, tile, rows > 1 ? Teams::Interleaved(lanes, rows) : Teams::Contiguous(lanes));
}

}  // namespace

bool CanPack(const LnNormProblem& p, std::initializer_list<const void*> pointers) {
  uintptr_t bits = p.width * ElementBytes(p.dtype);
  for (const void* pointer : pointers) bits |= reinterpret_cast<uintptr_t>(pointer);
  return p.inner == 1 && bits % 16 == 0;
}

NormPlan PlanForward(const LnNormProblem& p, bool packed) {
  Tile usual = packed ? Tile::kSmall : Tile::kScalar;
  // A small tile of 16-bit values keeps only 32 bytes a thread in flight: too few to hide latency.
  if (packed && ElementBytes(p.dtype) == 2 && p.width >= 256) usual = Tile::kLarge;
  const std::optional<NormPlan> plan = WholeRowsInAnyTile(p, usual);
  return plan ? *plan : SplitRows(p, usual);
}

NormPlan PlanBackward(const LnNormProblem& p, bool packed, size_t max_shared_bytes) {
  const Tile usual = packed ? Tile::kSmall : Tile::kScalar;
  const std::optional<NormPlan> plan = WholeRowsInAnyTile(p, usual);
  if (plan && BackwardSharedBytes(*plan, WideBytes(p.dtype)) <= max_shared_bytes) return *plan;
  return SplitRows(p, usual);
}

size_t BackwardSharedBytes(const NormPlan& plan, int wide_bytes) {
  const int accumulators = 2 * plan.teams.threads() * ValuesPerThread(plan.tile, wide_bytes);
  return plan.teams.SharedBytes(wide_bytes) + accumulators * wide_bytes;
}

}  // namespace ln::cuda
