#include "cells/cuda/resident_plan.h"

#include <array>
#include <map>
#include <mutex>

namespace ln::cuda {
namespace {

constexpr char kTooWide[] = "the weights do not fit on chip";
constexpr char kTooTall[] = "the batch is too large to gain";

// A team visits its rows one after another. Past this many, a launch for each step costs less.
constexpr int kMostRowsEach = 8;
constexpr int kMostTiles = 32;

int Ceil(int64_t a, int64_t b) { return static_cast<int>(CeilDiv(a, b)); }

int Planes(const LnCellProblem& p) { return p.dtype == LN_FLOAT32 && !p.allow_tf32 ? 2 : 1; }

// Tries every way to split a problem over a card.
class Planner {
 public:
  Planner(const LnCellProblem& p, Direction direction, int fields, int multiprocessors,
          size_t shared_bytes)
      : p_(p),
        kind_(KindOf(p)),
        direction_(direction),
        fields_(fields),
        multiprocessors_(multiprocessors),
        shared_bytes_(shared_bytes) {
    plan_.padded = static_cast<int>(RoundUp(p.units, kTileColumns));
    plan_.factor_width = FactorParts(kind_, direction) * plan_.padded;
    plan_.result_width = kind_.gates * plan_.padded;
    plan_.columns = ResultParts(kind_, direction) * plan_.padded;
    plan_.planes = Planes(p);
    const int all_tiles = plan_.columns / kTileColumns;
    for (int tiles = 1; tiles <= std::min(all_tiles, kMostTiles); ++tiles) {
      const int across = Ceil(all_tiles, tiles);
      if (tiles > Ceil(all_tiles, across)) continue;  // Fewer tiles take as few blocks.
      for (const bool local : {false, true}) {
        if (local && across > 1) continue;
        plan_.local = local;
        plan_.splits = local ? 1 : FactorParts(kind_, direction);
        plan_.group_blocks = plan_.splits * across;
        plan_.tiles = tiles;
        plan_.chunks = Ceil(plan_.factor_width / plan_.splits, kChunk);
        TryTeams();
      }
    }
  }

  const ResidentPlan& best() const { return best_; }

 private:
  void TryTeams() {
    const bool fits_registers = p_.units <= 2 * kMaxThreads;
    for (const int units_each : {kInMemory, 1, 2}) {
      if (fits_registers == (units_each == kInMemory)) continue;
      plan_.units_each = units_each;
      plan_.team_threads =
          fits_registers ? Ceil(p_.units, units_each * kWarp) * kWarp : kMaxThreads;
      for (plan_.teams = 1; plan_.teams <= kMostTeams; ++plan_.teams) {
        for (int rows_each = 1; rows_each <= kMostRowsEach; ++rows_each) {
          plan_.team_blocks = Ceil(p_.batch, plan_.teams * rows_each);
          if (plan_.teams > Ceil(p_.batch, plan_.team_blocks * rows_each)) continue;
          if (rows_each > Ceil(p_.batch, plan_.AllTeams())) continue;
          Try(true);
          if (!plan_.local) Try(false);
        }
      }
    }
  }

  // With `mixed`, a block may have both roles, each in its own warps.
  void Try(bool mixed) {
    ResidentPlan plan = plan_;
    const int team_warps = plan.teams * plan.team_threads / kWarp;
    plan.warps = kMostWarps - (!mixed ? 0 : team_warps <= 4 && plan.local ? 4 : 8);
    plan.first_team_thread = mixed ? plan.warps * kWarp : 0;
    plan.threads =
        std::max(plan.warps * kWarp, plan.first_team_thread + plan.teams * plan.team_threads);
    const int available = multiprocessors_ - (mixed ? 0 : plan.team_blocks);
    if (plan.threads > kMaxThreads || available < plan.group_blocks) return;
    plan.group_rows = Ceil(p_.batch, plan.local ? plan.team_blocks : available / plan.group_blocks);
    plan.groups = plan.local ? plan.team_blocks : Ceil(p_.batch, plan.group_rows);
    plan.blocks = std::min(multiprocessors_,
                           plan.groups * plan.group_blocks + (plan.local ? 0 : plan.team_blocks));
    // Every row of a tile has as many warps.
    plan.tile_rows =
        PowerOfTwo(plan.group_rows, std::min(kTileRows / plan.planes, plan.warps & -plan.warps));
    LayOut(plan, mixed);
    if (plan.shared_bytes > shared_bytes_) return;
    if (plan.team_blocks > multiprocessors_) {
      if (best_.obstacle) best_.obstacle = kTooTall;
      return;
    }
    const double cycles = Cycles(plan);
    if (best_.obstacle || cycles < fewest_cycles_) best_ = plan, fewest_cycles_ = cycles;
  }

  void LayOut(ResidentPlan& plan, bool mixed) const {
    const int layers = plan.chunks * plan.planes;
    plan.scales_at = plan.chunks * kTileRows * kStagedRow;
    plan.partials_at = plan.scales_at + plan.chunks * kTileRows / 4;
    plan.weights_at = plan.partials_at + layers * plan.tiles * kTileRows * kPartialRow;
    const int end = plan.weights_at + std::max(layers * plan.tiles - plan.warps, 0) * kPatchWords;
    plan.teams_at = mixed ? end : 0;
    const int64_t in_memory = plan.units_each ? 0 : fields_ * RoundUp(p_.units, kMaxThreads);
    plan.team_words = TeamBytes(kind_, direction_, plan.units_each, plan.team_threads) / 16 +
                      static_cast<int>(in_memory / 4);
    plan.mail_at = std::max(end, plan.teams_at + plan.teams * plan.team_words);
    const int mail = plan.local ? plan.group_rows * plan.MailboxLetters() / 4 : 0;
    plan.shared_bytes = size_t{16} * (plan.mail_at + mail);
  }

  // A step's cycles, which only have to rank the splits. Fitted to the times of many on an H100.
  double Cycles(const ResidentPlan& plan) const {
    const int rows = std::min(plan.group_rows, plan.tile_rows), layers = plan.chunks * plan.planes;
    const int rows_each = Ceil(p_.batch, plan.AllTeams());
    const int team_warps = plan.teams * plan.team_threads / kWarp;
    const bool crowded = plan.groups * plan.group_blocks + plan.team_blocks > plan.blocks;
    const int stored = Ceil(layers * plan.tiles, plan.warps) - 1;  // patches, for a warp
    const bool back = direction_ == kBackward;
    const double product = 670 + layers * (85 + 30 * plan.tiles) + 560 * stored +
                           rows * (1.3 * plan.chunks + 2.4 * plan.tiles);
    const double cell = (500 + plan.units_each * (110 + 11 * team_warps)) * (back ? 0.78 : 1) *
                        (kind_.states > 1 ? 1 : 0.69);
    const double mail = plan.local ? 700 + 240 * back : 2200;
    // A step lasts a row's round trip, unless either role is busy for longer.
    const double limits[] = {mail + 5.6 * plan.group_blocks + 410 * crowded + product + cell,
                             Ceil(plan.group_rows, plan.tile_rows) * (product + 250),
                             rows_each * (cell * (back ? 8.1 : 3.1) + (rows_each > 1 ? 2000 : 0))};
    double sum = 0;
    for (const double limit : limits) sum += std::pow(limit, 4);
    return std::pow(sum, 0.25);
  }

  const LnCellProblem& p_;
  const Kind& kind_;
  const Direction direction_;
  const int fields_, multiprocessors_;
  const size_t shared_bytes_;
  ResidentPlan plan_, best_ = {kTooWide};
  double fewest_cycles_ = 0;
};

}  // namespace

// These limits lie beyond any card's. They keep the workspace small, and its indexes within int.
const char* ResidentObstacle(const LnCellProblem& p) {
  if (p.dtype == LN_FLOAT64) return "the dtype is float64";
  if (p.projection) return "h is projected";
  if (p.batch == 0 || p.steps == 0) return "the sequence is empty";
  if (p.units > 4096) return kTooWide;
  if (p.batch * p.steps * GateWidth(p) >> 32) return "xw has 2^32 elements or more";
  if (p.batch > 2048 || p.batch * p.units > 1 << 19) return kTooTall;
  return nullptr;
}

ResidentPlan PlanResident(const LnCellProblem& p, Direction direction, int fields,
                          int multiprocessors, size_t shared_bytes) {
  if (const char* obstacle = ResidentObstacle(p)) return {obstacle};
  // The search takes longer than a short sequence. Never destroyed, as other threads may outlive
  // it.
  static std::mutex mutex;
  static auto& plans = *new std::map<std::array<int64_t, 7>, ResidentPlan>;
  const std::lock_guard lock(mutex);
  const auto [found, is_new] = plans.try_emplace(
      {p.kind, Planes(p), p.batch, p.units, direction, multiprocessors, int64_t(shared_bytes)});
  if (is_new) found->second = Planner(p, direction, fields, multiprocessors, shared_bytes).best();
  return found->second;
}

}  // namespace ln::cuda
