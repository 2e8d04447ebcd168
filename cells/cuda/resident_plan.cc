#include "cells/cuda/resident_plan.h"

namespace ln::cuda {
namespace {

constexpr char kTooWide[] = "the weights do not fit on chip";
constexpr char kTooTall[] = "the batch is too large to gain";

// A block visits its rows one after another. Past this many, a launch for each step costs less.
constexpr int kMostRowsEach = 4;

// A rough count of a step's cycles, from published latencies and bandwidths. It only has to rank
// splits: more groups read less of the factor through L2, and more weights from shared memory.
int64_t Cycles(const LnCellProblem& p, const ProductShape& shape, const ResidentPlan& plan) {
  constexpr int kTripToL2 = 500, kL2BytesEachCycle = 48, kTile = 100, kVisit = 1500;
  const int slices = shape.words / kSliceWords;
  const int slice_cycles = p.dtype == LN_FLOAT32 && !p.allow_tf32 ? 10 : 4;
  const int64_t pass = CeilDiv(slices, kResidentWarps * kSlicesInFlight) * kTripToL2 +
                       plan.tiles * (kTile + slices * slice_cycles);
  const int64_t bytes = int64_t{8} * plan.group_rows * (shape.words + plan.tiles * kTileColumns);
  return CeilDiv(plan.group_rows, kTileRows) * pass + bytes / kL2BytesEachCycle +
         CeilDiv(plan.group_rows, plan.group_blocks) * (kVisit + 2 * p.units) +
         2 * plan.group_blocks;  // A step lasts as long as its slowest block.
}

}  // namespace

ProductShape::ProductShape(const LnCellProblem& p, Direction direction)
    : per_word(4 / ElementBytes(p.dtype)),
      padded(static_cast<int>(RoundUp(p.units, kSliceWords * per_word))),
      words(FactorParts(KindOf(p), direction) * padded / per_word),
      columns(ResultParts(KindOf(p), direction) * static_cast<int>(p.units)) {}

// These limits lie beyond any card's. They keep the workspace small, and its indexes within int.
const char* ResidentObstacle(const LnCellProblem& p) {
  if (p.dtype == LN_FLOAT64) return "the dtype is float64";
  if (p.projection) return "h is projected";
  if (p.batch == 0 || p.steps == 0) return "the sequence is empty";
  if (p.units > 4096) return kTooWide;
  if (p.batch > 1024 || p.batch * p.units > 1 << 18) return kTooTall;
  return nullptr;
}

ResidentPlan PlanResident(const LnCellProblem& p, Direction direction, int multiprocessors,
                          size_t shared_bytes) {
  if (const char* obstacle = ResidentObstacle(p)) return {obstacle};
  const ProductShape shape(p, direction);
  const int all_tiles = static_cast<int>(CeilDiv(shape.columns, kTileColumns));
  ResidentPlan best = {kTooWide}, plan;
  for (plan.tiles = 1; plan.tiles <= all_tiles; ++plan.tiles) {
    const size_t tile_fragments = (kResidentWarps + shape.words / kSliceWords) * kWarp;
    plan.shared_bytes = 16 * (kSumFragments + plan.tiles * tile_fragments);
    if (plan.shared_bytes > shared_bytes) break;
    plan.group_blocks = static_cast<int>(CeilDiv(all_tiles, plan.tiles));
    if (plan.group_blocks > multiprocessors) continue;
    plan.group_rows = static_cast<int>(CeilDiv(p.batch, multiprocessors / plan.group_blocks));
    plan.blocks = static_cast<int>(CeilDiv(p.batch, plan.group_rows)) * plan.group_blocks;
    if (plan.group_rows > kMostRowsEach * plan.group_blocks) {
      if (best.obstacle) best.obstacle = kTooTall;
    } else if (best.obstacle || Cycles(p, shape, plan) < Cycles(p, shape, best)) {
      best = plan;
    }
  }
  return best;
}

}  // namespace ln::cuda
