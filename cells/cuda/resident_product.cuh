// A block's part of the recurrent product, with its weights in registers and shared memory.
//
// Every dtype is multiplied as float16, which has the 11 bits of TF32 in half the room. For range,
// each patch of weights and each row's chunk of the factor is first scaled by a power of two. Full
// float32 has a second plane of both, with what the first one's rounding left.
//
// The weights are the matrix instruction's left operand, so a tile needs only 8 batch rows. The
// warps stage those rows' factors in shared memory, multiply their own patches, and then add up
// the partial results in a fixed order.
#ifndef LN_CELLS_CUDA_RESIDENT_PRODUCT_CUH_
#define LN_CELLS_CUDA_RESIDENT_PRODUCT_CUH_

#include "cells/cuda/mailbox.cuh"

namespace ln::cuda {

// Brings the largest of a warp's values to between 2^8 and 2^15, and returns the factor that undoes
// this. Values down to 2^-22 of the largest then keep all their bits in float16.
template <int N>
LN_DEVICE float ScaleForHalves(float (&values)[N]) {
  // A sum is as good a bound, for so few, and costs less than a maximum.
  float bounds[2] = {0x1p-112f, fabsf(values[0])};
  LN_UNROLLED(i, N - 1) bounds[i % 2] += fabsf(values[i + 1]);
  const uint32_t exponent = LargestInWarp(BitCast<uint32_t>(bounds[0] + bounds[1])) & 0xff << 23;
  const float scale = BitCast<float>(((2 * 127 + 14u) << 23) - exponent);
  LN_UNROLLED(i, N) values[i] = FlushedProduct(values[i], scale);
  return BitCast<float>(exponent - (14 << 23));
}

// Leaves what rounding to float16 would lose.
template <int N>
LN_DEVICE void KeepRemainders(float (&values)[N]) {
  LN_UNROLLED(i, N) values[i] -= Widen(Narrow<__half>(values[i]));
}

template <int kGates, Direction kDirection>
class Multipliers {
  // The tiles from one of a block's results to its next.
  static constexpr int kResultStride = kDirection == kForward ? 1 : kGates;
  using Quad = Pack<float, 4>;
  template <class T>
  struct alignas(8) Pair {
    T at[2];
  };
  // A matrix instruction takes half of a tile's columns, and one of this many slices of a chunk.
  static constexpr int kSlices = 8;
  struct Half {
    uint4 slices[kSlices];
    float unscale;
  };
  static constexpr int kQuads = kTileColumns / 4, kPartialQuads = kTileRows * kPartialRow;
  // A lane's way through every turn, worked out once.
  struct Route {
    // Staging: the warp's chunks of its row. The last may overshoot the depth.
    int chunks, overshoot;
    const uint32_t* letters;
    Pair<uint32_t>* staged;
    float* staged_unscale;
    // Multiplying: the warp's patches, from its first, and how many slots are left from the lane's.
    int patches, slots;
    int further;  // lanes 2 i and 2 i + 1 have MultiplyPatch's distances for patch i
    const uint4 *factor, *stored;
    const Pair<float>* factor_unscale;
    Quad* partial;
    // Sending: how many quads of columns are left from the lane's first.
    int layers, quads;
    const Quad* partials;
    uint32_t* results;
  };

 public:
  LN_DEVICE Multipliers(const Job& job, const ResidentPlan& plan, const Mail& mail, int warp)
      : job_(job),
        plan_(plan),
        mail_(mail),
        warp_(warp),
        row_(warp % plan.tile_rows),
        place_(warp / plan.tile_rows),
        row_warps_(plan.warps / plan.tile_rows),
        patches_((Layers() * plan.tiles - warp + plan.warps - 1) / plan.warps),
        depth_(plan.factor_width / plan.splits) {
    const int rank = blockIdx.x % plan.group_blocks, split = rank % plan.splits;
    first_depth_ = split * depth_;
    first_column_ = rank / plan.splits * plan.tiles * kTileColumns;
    first_result_ = plan.factor_width + split * kTileColumns + first_column_ * kResultStride;
    columns_ = std::min(plan.columns - first_column_, plan.tiles * kTileColumns);
  }

  LN_DEVICE void Run() {
    // Backwards, so that the warp's first patch is the one that is left in registers.
#pragma unroll 1
    for (int i = 2 * patches_ - 1; i >= 0; --i) {
      held_[1] = held_[0];
      held_[0] = LoadHalf(Patch(i / 2), i % 2);
      if (i < 2) continue;
      LN_UNROLLED(s, kSlices) Stored(i / 2)[(i % 2 * kSlices + s) * kWarp] = held_[0].slices[s];
      if (Lane() == i) stored_unscale_ = held_[0].unscale;
    }
    const int group = blockIdx.x / plan_.group_blocks;
    const int rows = Uniform((job_.batch - group + plan_.groups - 1) / plan_.groups);
    const int threads = Pinned(plan_.warps * kWarp);
    const int apart = plan_.local ? 1 : plan_.groups;  // the group's rows
    const Route route = PlanRoute(mail_.Of(plan_, (plan_.local ? 0 : group) + row_ * apart));
    mail_.AwaitArrivals(plan_);
#pragma unroll 1
    for (int turn = 1, first = 0; turn <= job_.steps;) {
      const bool has_row = first + row_ < rows;
      const unsigned mailbox = first * apart * plan_.MailboxLetters();
      if (has_row) Stage(route, mailbox, turn);
      Synchronise(kMultipliersBarrier, threads);
      Multiply(route);
      Synchronise(kMultipliersBarrier, threads);
      if (has_row) SendResults(route, mailbox, turn);
      __syncwarp();
      first += plan_.tile_rows;
      if (first >= rows) first = 0, ++turn;
    }
  }

 private:
  static LN_DEVICE int Lane() { return threadIdx.x % kWarp; }

  // The block's number for the warp's patch i.
  LN_DEVICE int Patch(int i) const { return warp_ + i * plan_.warps; }
  // The lane's first word of it, for i of at least 1.
  LN_DEVICE uint4* Stored(int i) const {
    return shared_memory + plan_.weights_at + Patch(i - 1) * kPatchWords + Lane();
  }

  // A tile of rows has a slot for each plane of each. Patches are numbered tile by tile, within a
  // layer: one plane of one chunk.
  static LN_DEVICE uint4* Staged(int chunk, int slot) {
    return shared_memory + (chunk * kTileRows + slot) * kStagedRow;
  }
  LN_DEVICE float* Unscale(int chunk, int slot) const {
    return reinterpret_cast<float*>(shared_memory + plan_.scales_at) + chunk * kTileRows + slot;
  }
  LN_DEVICE int Layers() const { return plan_.chunks * plan_.planes; }
  LN_DEVICE Quad* Partial(int tile, int layer, int slot) const {
    return reinterpret_cast<Quad*>(shared_memory + plan_.partials_at) +
           (tile * Layers() + layer) * kPartialQuads + slot * kPartialRow;
  }

  // A lane has four neighbouring columns of a patch, and four runs of 8 along the depth. That is
  // not the instruction's own order, but the factor and the results follow it, in wider accesses.
  LN_DEVICE Half LoadHalf(int patch, int half) const {
    constexpr int kRuns = kSlices / 2, kRun = 8;
    const int units = job_.units, layer = patch / plan_.tiles;
    const int gate_width = kGates * units;
    const int depth_stride = kDirection == kForward ? gate_width : 1;
    const int column_stride = kDirection == kForward ? 1 : gate_width;
    const int in_block = patch % plan_.tiles * kTileColumns + Lane() / 4 * 4 + 2 * half;
    // Where a place in a row of letters is in the kernel, and how many of its gate's units remain.
    const auto locate = [&](unsigned place, unsigned gates) LN_INLINED {
      const int unit = place / (gates * kTileColumns) * kTileColumns + place % kTileColumns;
      return Pair<int>{
          {static_cast<int>(place / kTileColumns % gates) * units + unit, units - unit}};
    };
    const Pair<int> column = locate(first_column_ + in_block, kGates / kResultStride);
    const int columns = in_block < columns_ ? column.at[1] : 0;
    int starts[kRuns], lengths[kRuns];
    LN_UNROLLED(run, kRuns) {
      const int offset = layer / plan_.planes * kChunk + (run * 4 + Lane() % 4) * kRun;
      const Pair<int> depth = locate(first_depth_ + offset, kResultStride);
      lengths[run] = offset < depth_ ? depth.at[1] : 0;
      starts[run] = column.at[0] * column_stride + depth.at[0] * depth_stride;
    }
    float values[kRuns * kRun * 2] = {};
    WithStorageSize<float>(job_.p.dtype, [&, this](auto as) LN_INLINED {
      const auto* const kernel =
          static_cast<const typename decltype(as)::T*>(job_.t.recurrent_kernel);
      LN_UNROLLED(run, kRuns) LN_UNROLLED(c, 2) {
        const int length = c < columns ? lengths[run] : 0;
        const auto* const from = kernel + (starts[run] + c * column_stride);
        LN_UNROLLED(i, kRun) {
          const auto* const at = from + i * depth_stride;
          if (i < length) values[(run * 2 + c) * kRun + i] = as.Fetch(at, 0, 0);
        }
      }
    });
    WithStorage<float>(job_.p.dtype, [&](auto as) LN_INLINED {
      LN_UNROLLED(i, kRuns * kRun * 2) values[i] = as.Value(values[i]);
    });
    const float unscale = ScaleForHalves(values);
    if (layer % plan_.planes) KeepRemainders(values);
    Half result = {{}, unscale};
    LN_UNROLLED(s, kSlices) {
      const auto word = [&](int c, int i) LN_INLINED {
        const int at = (s / 2 * 2 + c) * kRun + s % 2 * 4 + 2 * i;
        return Halves(values[at], values[at + 1]);
      };
      result.slices[s] = {word(0, 0), word(1, 0), word(0, 1), word(1, 1)};
    }
    return result;
  }

  LN_DEVICE Route PlanRoute(uint32_t* mailbox) const {
    Route r;
    const int slot = row_ * plan_.planes, slots = plan_.tile_rows * plan_.planes;
    const int each = (plan_.chunks + row_warps_ - 1) / row_warps_, chunk = place_ * each;
    const int chunks = std::min(plan_.chunks - chunk, each), depth = chunk * kChunk + 4 * Lane();
    r.chunks = Uniform(chunks);
    r.letters = Pinned(mailbox + first_depth_ + depth);
    r.overshoot = Pinned(std::max(depth + (chunks - 1) * kChunk - (depth_ - 4), 0));
    r.staged = PinnedShared(reinterpret_cast<Pair<uint32_t>*>(Staged(chunk, slot)) + Lane());
    r.staged_unscale = PinnedShared(Unscale(chunk + Lane() % 4, slot));

    const int layer = Patch(0) / plan_.tiles, tile = Patch(0) % plan_.tiles;
    r.patches = Uniform(patches_);
    r.factor = PinnedShared(Staged(layer / plan_.planes, Lane() / 4 % slots) + Lane() % 4);
    r.factor_unscale =
        PinnedShared(reinterpret_cast<Pair<float>*>(Unscale(layer / plan_.planes, 0)) + Lane() % 4);
    r.partial = PinnedShared(Partial(tile, layer, Lane() % 4 * 2) + Lane() / 4);
    r.slots = Pinned(slots - Lane() % 4 * 2);
    r.stored = PinnedShared(Stored(1));
    const int patch = Patch(Lane() / 2), its_layer = patch / plan_.tiles;
    r.further = Pinned(Lane() % 2 ? (patch % plan_.tiles - tile) * Layers() + its_layer - layer
                                  : its_layer / plan_.planes - layer / plan_.planes);

    const int quad = place_ * kWarp + Lane();
    r.layers = Uniform(Layers());
    r.quads = Pinned(columns_ / 4 - quad);
    r.partials = PinnedShared(Partial(quad / kQuads, 0, slot) + quad % kQuads);
    r.results = Pinned(mailbox + first_result_ + quad / kQuads * kResultStride * kTileColumns +
                       quad % kQuads * 4);
    return r;
  }

  // A warp waits for up to four chunks at once.
  LN_DEVICE void Stage(const Route& route, unsigned mailbox, int turn) const {
    const int chunks = route.chunks;
    int done = 0;
#pragma unroll 1
    for (; LN_RARELY(chunks - done > 4); ++done) StageChunks<1>(route, mailbox, done, 0, turn);
    if (chunks <= 1) {
      if (chunks == 1) StageChunks<1>(route, mailbox, 0, route.overshoot, turn);
    } else if (chunks == 2) {
      StageChunks<2>(route, mailbox, 0, route.overshoot, turn);
    } else if (chunks == 3) {
      StageChunks<3>(route, mailbox, 0, route.overshoot, turn);
    } else {
      StageChunks<4>(route, mailbox, done, route.overshoot, turn);
    }
  }

  // A lane has four letters of each. Past the depth's end it has the last ones again, which meet
  // weights of zero.
  template <int N>
  LN_DEVICE void StageChunks(const Route& route, unsigned mailbox, int first, int overshoot,
                             int turn) const {
    const uint32_t* const from = route.letters + (mailbox + first * kChunk);
    uint32_t letters[N][4];
    mail_.Await(turn, [&](Postmark& postmark) LN_INLINED {
      LN_UNROLLED(i, N)
      LoadRelaxed((i == N - 1 ? from - overshoot : from) + i * kChunk, letters[i]);
      LN_UNROLLED(i, N) LN_UNROLLED(j, 4) postmark.Inspect(letters[i][j]);
    });
    float values[4 * N];
    LN_UNROLLED(i, 4 * N) values[i] = BitCast<float>(letters[i / 4][i % 4]);
    const auto store = [&](int plane, float unscale) LN_INLINED {
      LN_UNROLLED(i, N) {
        route.staged[((first + i) * kTileRows + plane) * 2 * kStagedRow] = {
            {Halves(values[4 * i], values[4 * i + 1]),
             Halves(values[4 * i + 2], values[4 * i + 3])}};
      }
      if (Lane() < N) route.staged_unscale[first * kTileRows + plane] = unscale;
    };
    if (LN_USUALLY(plan_.planes == 1)) return store(0, ScaleForHalves(values));
    LN_UNROLLED(i, 4 * N) values[i] = BitCast<float>(letters[i / 4][i % 4] & ~1u);
    const float unscale = ScaleForHalves(values);
    store(0, unscale);
    KeepRemainders(values);
    store(1, unscale);
  }

  LN_DEVICE void Multiply(const Route& route) const {
    if (route.patches <= 0) return;
    MultiplyPatch<2>(route, 0, 0, {{held_[0].unscale, held_[1].unscale}},
                     [this](int half, int s) LN_INLINED { return held_[half].slices[s]; });
#pragma unroll 1
    for (int i = 1; i < route.patches; ++i) {
      const auto of_lane = [](auto value, int lane)
                               LN_INLINED { return __shfl_sync(0xffffffff, value, lane); };
      const uint4* const stored = route.stored + (i - 1) * plan_.warps * kPatchWords;
      MultiplyPatch<1>(route, of_lane(route.further, 2 * i), of_lane(route.further, 2 * i + 1),
                       {{of_lane(stored_unscale_, 2 * i), of_lane(stored_unscale_, 2 * i + 1)}},
                       [&](int half, int s)
                           LN_INLINED { return stored[(half * kSlices + s) * kWarp]; });
    }
  }

  // For the patch that is so many chunks, and partial results, on from the warp's first. Each half
  // has kChains of sums, since a product waits for the one before. A slot that was not staged holds
  // anything, which reaches only its own results.
  template <int kChains, class Slice>
  LN_DEVICE void MultiplyPatch(const Route& route, int chunks_on, int partials_on,
                               Pair<float> unscale, Slice slice) const {
    float sums[kChains][2][4] = {};
    LN_UNROLLED(j, kSlices / 2) {
      const uint4 factor = route.factor[chunks_on * kTileRows * kStagedRow + 4 * j];
      LN_UNROLLED(half, 2) Mma(sums[0][half], slice(half, 2 * j), factor.x, factor.y);
      LN_UNROLLED(half, 2) Mma(sums[kChains - 1][half], slice(half, 2 * j + 1), factor.z, factor.w);
    }
    if (kChains == 2) LN_UNROLLED(i, 8) sums[0][i / 4][i % 4] += sums[kChains - 1][i / 4][i % 4];
    const Pair<float> rows_unscale = route.factor_unscale[chunks_on * kTileRows / 2];
    Quad results[2];
    LN_UNROLLED(r, 2) LN_UNROLLED(c, 4) {
      results[r].at[c] = sums[0][c / 2][c % 2 * 2 + r] * unscale.at[c / 2] * rows_unscale.at[r];
    }
    if (plan_.planes == 2) LN_UNROLLED(c, 4) results[0].at[c] += results[1].at[c];
    LN_UNROLLED(r, 2) {
      if (r < route.slots)
        route.partial[partials_on * kPartialQuads + r * kPartialRow] = results[r];
    }
  }

  // A row's warps take turns at its columns, four to a lane.
  LN_DEVICE void SendResults(const Route& route, unsigned mailbox, int turn) const {
    const Quad* partials = route.partials;
    uint32_t* to = route.results + mailbox;
#pragma unroll 1
    for (int quads = route.quads; quads > 0;) {
      Quad sum = {{-0.f, -0.f, -0.f, -0.f}};
      const auto add = [&](int layer, int count) LN_INLINED {
        Quad parts[4];
        LN_UNROLLED(i, count) parts[i] = partials[(layer + i) * kPartialQuads];
        LN_UNROLLED(i, count) LN_UNROLLED(j, 4) sum.at[j] += parts[i].at[j];
      };
      if (route.layers & 1) add(route.layers - 1, 1);
      if (route.layers & 2) add(route.layers & ~3, 2);
#pragma unroll 1
      for (int layer = 0; layer + 4 <= route.layers; layer += 4) add(layer, 4);
      uint32_t letters[4];
      LN_UNROLLED(j, 4) letters[j] = Letter(sum.at[j], turn);
      StoreRelaxed(to, letters);
      const int apart = row_warps_ * kWarp;
      quads -= apart, to += 4 * apart * kResultStride,
          partials += apart / kQuads * route.layers * kPartialQuads;
    }
  }

  const Job& job_;
  const ResidentPlan& plan_;
  const Mail& mail_;
  // The warp stages and sends one row of each tile, as number `place_` of that row's warps.
  const int warp_, row_, place_, row_warps_;
  const int patches_;  // the warp's
  const int depth_;    // the block's, like those below
  int first_depth_, first_column_, first_result_, columns_;
  Half held_[2] = {};
  float stored_unscale_ = 0;  // lane i has that of half i
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_RESIDENT_PRODUCT_CUH_
