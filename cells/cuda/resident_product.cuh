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

// Brings the largest of a warp's values to between 2^14 and 2^15, and returns the factor that
// undoes this. Values down to 2^-28 of the largest then keep all their bits in float16.
template <int N>
LN_DEVICE float ScaleForHalves(float (&values)[N]) {
  float largest[2] = {0x1p-112f, fabsf(values[0])};
  LN_UNROLLED(i, N - 1) largest[i % 2] = fmaxf(largest[i % 2], fabsf(values[i + 1]));
  const uint32_t exponent =
      LargestInWarp(BitCast<uint32_t>(fmaxf(largest[0], largest[1]))) & 0xff << 23;
  LN_UNROLLED(i, N) values[i] *= BitCast<float>(((2 * 127 + 14u) << 23) - exponent);
  return BitCast<float>(exponent - (14 << 23));
}

// Leaves what rounding to float16 would lose.
template <int N>
LN_DEVICE void KeepRemainders(float (&values)[N]) {
  LN_UNROLLED(i, N) values[i] -= Widen(Narrow<__half>(values[i]));
}

class Multipliers {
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
  // A lane's share of a staged chunk.
  struct Factor {
    uint4 words[kSlices / 2];
    Pair<float> unscale;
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
        first_patch_(warp * plan.patches_each),
        patches_(std::min(plan.chunks * plan.planes * plan.tiles - first_patch_, plan.patches_each)),
        depth_(plan.factor_width / plan.splits) {
    const int rank = blockIdx.x % plan.group_blocks, split = rank % plan.splits;
    const int columns = plan.result_width / plan.splits;
    first_depth_ = split * depth_;
    first_column_ = rank / plan.splits * plan.tiles * kTileColumns;
    first_result_ = plan.factor_width + split * columns + first_column_;
    columns_ = std::min(columns - first_column_, plan.tiles * kTileColumns);
  }

  LN_DEVICE void Run(Direction direction, int gates) {
    // Backwards, so that the warp's first patch is the one that is left in registers.
#pragma unroll 1
    for (int i = 2 * patches_ - 1; i >= 0; --i) {
      held_[1] = held_[0];
      held_[0] = LoadHalf(direction, gates, first_patch_ + i / 2, i % 2);
      if (i < 2) continue;
      LN_UNROLLED(s, kSlices) Stored(i)[s * kWarp] = held_[0].slices[s];
      if (Lane() == i) stored_unscale_ = held_[0].unscale;
    }
    mail_.AwaitArrivals(plan_);
    const int group = blockIdx.x / plan_.group_blocks;
    const int rows = (job_.batch - group + plan_.groups - 1) / plan_.groups;
    uint32_t* const first_mailbox = mail_.Of(plan_, group, row_);
#pragma unroll 1
    for (int turn = 1, first = 0; turn <= job_.steps;) {
      uint32_t* const mailbox = Past(first_mailbox, first, Mail::Stride(plan_));
      const bool has_row = first + row_ < rows;
      if (has_row) Stage(mailbox, turn);
      Synchronise(kMultipliersBarrier, plan_.warps * kWarp);
      Multiply();
      Synchronise(kMultipliersBarrier, plan_.warps * kWarp);
      if (has_row) SendResults(mailbox, turn);
      first += plan_.tile_rows;
      if (first >= rows) first = 0, ++turn;
    }
  }

 private:
  static LN_DEVICE int Lane() { return threadIdx.x % kWarp; }

  // The lane's words of the warp's half number i.
  LN_DEVICE uint4* Stored(int i) const {
    const int before = 2 * warp_ * (plan_.patches_each - 1) + i - 2;
    return shared_memory + plan_.weights_at + before * kPatchWords / 2 + Lane();
  }

  // A tile of rows has a slot for each plane of each. Patches are numbered tile by tile, for one
  // plane of one chunk after another.
  static LN_DEVICE uint4* Staged(int chunk, int slot) {
    return shared_memory + (chunk * kTileRows + slot) * kStagedRow;
  }
  LN_DEVICE float* Unscale(int chunk, int slot) const {
    return reinterpret_cast<float*>(shared_memory + plan_.scales_at) + chunk * kTileRows + slot;
  }
  LN_DEVICE Quad* Partial(int patch, int slot) const {
    return reinterpret_cast<Quad*>(shared_memory + plan_.partials_at) +
           (patch * kTileRows + slot) * kPartialRow;
  }

  // A lane has four neighbouring columns of a patch, and four runs of 8 along the depth. That is
  // not the instruction's own order, but the factor and the results follow it, in wider accesses.
  LN_DEVICE Half LoadHalf(Direction direction, int gates, int patch, int half) const {
    constexpr int kRuns = kSlices / 2, kRun = 8;
    const int units = job_.units, layer = patch / plan_.tiles;
    const int gate_width = gates * units;
    const int depth_stride = direction == kForward ? gate_width : 1;
    const int column_stride = direction == kForward ? 1 : gate_width;
    const int in_block = patch % plan_.tiles * kTileColumns + Lane() / 4 * 4 + 2 * half;
    const int column = first_column_ + in_block, column_unit = column % plan_.padded;
    const int columns = in_block < columns_ ? units - column_unit : 0;
    const int start = (column / plan_.padded * units + column_unit) * column_stride;
    int starts[kRuns], lengths[kRuns];
    LN_UNROLLED(run, kRuns) {
      const int offset = layer / plan_.planes * kChunk + (run * 4 + Lane() % 4) * kRun;
      const int depth = first_depth_ + offset, unit = depth % plan_.padded;
      lengths[run] = offset < depth_ ? units - unit : 0;
      starts[run] = start + (depth / plan_.padded * units + unit) * depth_stride;
    }
    float values[kRuns * kRun * 2] = {};
    WithStorageSize<float>(job_.p.dtype, [&, this](auto as) LN_INLINED {
      const auto* const kernel =
          static_cast<const typename decltype(as)::T*>(job_.t.recurrent_kernel);
      LN_UNROLLED(run, kRuns) LN_UNROLLED(c, 2) {
        const int length = c < columns ? lengths[run] : 0;
        const auto* const from = PastInGlobal(kernel, starts[run] + c * column_stride);
        LN_UNROLLED(i, kRun) {
          const auto* const at = direction == kForward ? PastInGlobal(from, depth_stride, i) : from + i;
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

  // A row's warps take turns at its chunks, and wait for up to four at once.
  LN_DEVICE void Stage(const uint32_t* mailbox, int turn) const {
#pragma unroll 1
    for (int chunk = place_; chunk < plan_.chunks; chunk += 4 * row_warps_) {
      if (chunk + row_warps_ >= plan_.chunks) {
        StageChunks<1>(mailbox, chunk, turn);
      } else if (chunk + 2 * row_warps_ >= plan_.chunks) {
        StageChunks<2>(mailbox, chunk, turn);
      } else {
        StageChunks<4>(mailbox, chunk, turn);
      }
    }
  }

  // A lane has four letters of each.
  template <int N>
  LN_DEVICE void StageChunks(const uint32_t* mailbox, int first, int turn) const {
    const int depth = first * kChunk + 4 * Lane(), apart = row_warps_ * kChunk;
    const uint32_t* const from = Past(mailbox, first_depth_ + depth);
    uint32_t letters[N][4];
    LN_UNROLLED(i, N) LN_UNROLLED(j, 4) letters[i][j] = Letter(0, turn);
    mail_.Await(turn, [&, this](Postmark& postmark) LN_INLINED {
      LN_UNROLLED(i, N) {
        if (depth + i * apart < depth_) LoadRelaxed(i ? Past(from, apart, i) : from, letters[i]);
      }
      LN_UNROLLED(i, N) LN_UNROLLED(j, 4) postmark.Inspect(letters[i][j]);
    });
    float values[4 * N];
    LN_UNROLLED(i, 4 * N) values[i] = ValueOf(letters[i / 4][i % 4]);
    const float unscale = ScaleForHalves(values);
    const auto store = [&, this](int slot) LN_INLINED {
      LN_UNROLLED(i, N) {
        const int chunk = first + i * row_warps_;
        if (i == 3 && chunk >= plan_.chunks) break;
        reinterpret_cast<Pair<uint32_t>*>(Staged(chunk, slot))[Lane()] = {
            {Halves(values[4 * i], values[4 * i + 1]), Halves(values[4 * i + 2], values[4 * i + 3])}};
        if (Lane() == 0) *Unscale(chunk, slot) = unscale;
      }
    };
    store(row_ * plan_.planes);
    if (__builtin_expect(plan_.planes == 1, 1)) return;
    KeepRemainders(values);
    store(2 * row_ + 1);
  }

  LN_DEVICE void Multiply() const {
    if (patches_ <= 0) return;
    const int each_chunk = plan_.tiles * plan_.planes;
    int chunk = first_patch_ / each_chunk, left = (chunk + 1) * each_chunk - first_patch_;
    Factor factor = LoadFactor(chunk);
    MultiplyPatch(first_patch_, factor, {{held_[0].unscale, held_[1].unscale}},
                  [this](int half, int s) LN_INLINED { return held_[half].slices[s]; });
#pragma unroll 1
    for (int i = 1; i < patches_; ++i) {
      if (--left == 0) factor = LoadFactor(++chunk), left = each_chunk;
      const Pair<float> unscale = {{__shfl_sync(0xffffffff, stored_unscale_, 2 * i),
                                    __shfl_sync(0xffffffff, stored_unscale_, 2 * i + 1)}};
      MultiplyPatch(first_patch_ + i, factor, unscale, [&, this](int half, int s) LN_INLINED {
        return Stored(2 * i)[(half * kSlices + s) * kWarp];
      });
    }
  }

  // A slot that was not staged holds anything, which reaches only its own results.
  LN_DEVICE Factor LoadFactor(int chunk) const {
    const int slot = Lane() / 4 & (plan_.tile_rows * plan_.planes - 1);
    Factor factor;
    LN_UNROLLED(j, kSlices / 2) factor.words[j] = Staged(chunk, slot)[4 * j + Lane() % 4];
    factor.unscale = *reinterpret_cast<const Pair<float>*>(Unscale(chunk, Lane() % 4 * 2));
    return factor;
  }

  template <class Slice>
  LN_DEVICE void MultiplyPatch(int patch, const Factor& factor, Pair<float> unscale,
                               Slice slice) const {
    float sums[2][4] = {};
    LN_UNROLLED(j, kSlices / 2) {
      const uint4 words = factor.words[j];
      LN_UNROLLED(half, 2) Mma(sums[half], slice(half, 2 * j), words.x, words.y);
      LN_UNROLLED(half, 2) Mma(sums[half], slice(half, 2 * j + 1), words.z, words.w);
    }
    Quad results[2];
    LN_UNROLLED(r, 2) LN_UNROLLED(c, 4) {
      results[r].at[c] = sums[c / 2][c % 2 * 2 + r] * unscale.at[c / 2] * factor.unscale.at[r];
    }
    if (plan_.planes == 2) LN_UNROLLED(c, 4) results[0].at[c] += results[1].at[c];
    LN_UNROLLED(r, 2) {
      const int slot = Lane() % 4 * 2 + r;
      if (slot < plan_.tile_rows * plan_.planes) Partial(patch, slot)[Lane() / 4] = results[r];
    }
  }

  // A row's warps take turns at its columns, four to a lane.
  LN_DEVICE void SendResults(uint32_t* mailbox, int turn) const {
    constexpr int kQuads = kTileColumns / 4, kAtOnce = 4;
    const int layers = plan_.chunks * plan_.planes, apart = plan_.tiles * kTileRows * kPartialRow;
#pragma unroll 1
    for (unsigned quad = place_ * kWarp + Lane(); int(4 * quad) < columns_; quad += row_warps_ * kWarp) {
      const Quad* from = Partial(quad / kQuads, row_ * plan_.planes) + quad % kQuads;
      Quad sum = *from;
#pragma unroll 1
      for (int left = layers - 1; left > 0; left -= kAtOnce, from += kAtOnce * apart) {
        Quad parts[kAtOnce] = {};
        LN_UNROLLED(i, kAtOnce) {
          if (i < left) parts[i] = from[(i + 1) * apart];
        }
        LN_UNROLLED(j, 4) sum.at[j] += (parts[0].at[j] + parts[1].at[j]) + (parts[2].at[j] + parts[3].at[j]);
      }
      uint32_t letters[4];
      LN_UNROLLED(j, 4) letters[j] = Letter(sum.at[j], turn);
      StoreRelaxed(Past(mailbox, first_result_ + 4 * quad), letters);
    }
  }

  const Job& job_;
  const ResidentPlan& plan_;
  const Mail& mail_;
  // The warp stages and sends one row of each tile, as number `place_` of that row's warps.
  const int warp_, row_, place_, row_warps_;
  const int first_patch_, patches_;  // the warp's
  const int depth_;                  // the block's, like those below
  int first_depth_, first_column_, first_result_, columns_;
  Half held_[2] = {};
  float stored_unscale_ = 0;  // lane i has that of half i
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_RESIDENT_PRODUCT_CUH_
