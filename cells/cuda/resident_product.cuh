// A block's columns of the recurrent product, with their weights in shared memory.
//
// The weights are the matrix instruction's left operand, so a tile needs only 8 batch rows. Warps
// take turns at the slices of the depth, and their results are added in a fixed order. A lane's two
// words of a slice are neighbours in the factor, so that one load fetches both, and the weights are
// laid out to match.
#ifndef LN_CELLS_CUDA_RESIDENT_PRODUCT_CUH_
#define LN_CELLS_CUDA_RESIDENT_PRODUCT_CUH_

#include "cells/cuda/mailbox.cuh"

namespace ln::cuda {

// Three TF32 products, of the factors' high and low parts, are nearly as exact as float32.
LN_DEVICE void MmaFloat32(float (&c)[4], uint4 a, uint32_t b0, uint32_t b1) {
  const auto high = [](uint32_t x) LN_INLINED { return x & 0xffffe000; };
  const auto low = [&](uint32_t x) LN_INLINED {
    return BitCast<uint32_t>(BitCast<float>(x) - BitCast<float>(high(x)));
  };
  const uint4 a_high = {high(a.x), high(a.y), high(a.z), high(a.w)};
  MmaTf32(c, {low(a.x), low(a.y), low(a.z), low(a.w)}, high(b0), high(b1));
  MmaTf32(c, a_high, low(b0), low(b1));
  MmaTf32(c, a_high, high(b0), high(b1));
}

class ResidentProduct {
  using Fragment = Pack<float, 4>;
  using Letters = uint64_t[kSlicesInFlight][2];
  using Mma = void(float (&)[4], uint4, uint32_t, uint32_t);

 public:
  LN_DEVICE ResidentProduct(const Job& job, const ProductShape& shape, int tiles, int rank)
      : job_(job), shape_(shape), tiles_(tiles), first_column_(rank * tiles * kTileColumns) {}

  // A warp loads only the slices that it will multiply, so no barrier follows.
  LN_DEVICE void LoadWeights(Direction direction) const {
    WithStorageSize<float>(job_.p.dtype, [&](auto as) LN_INLINED { LoadWeights(as, direction); });
    // A warp with no slice leaves these as they are.
#pragma unroll 1
    for (int tile = 0; tile < tiles_; ++tile) *Partial(tile, warp_) = {};
  }

  // Waits for the factors of the rows [begin, end) that bear `tag`, and sends their results.
  LN_DEVICE void Run(const Mailboxes& mail, int begin, int end, uint32_t tag) const {
#pragma unroll 1
    for (int first_row = begin; first_row < end; first_row += kTileRows) {
#pragma unroll 1
      for (int slice = warp_; slice < Slices(); slice += kResidentWarps * kSlicesInFlight) {
        Letters letters;
        AwaitFactor(mail, first_row + Lane() / 4, end, slice, tag, letters);
        if (job_.p.dtype == LN_FLOAT16) {
          Multiply<MmaFloat16>(slice, letters);
        } else if (job_.p.dtype == LN_BFLOAT16) {
          Multiply<MmaBfloat16>(slice, letters);
        } else if (job_.p.allow_tf32) {
          Multiply<MmaTf32>(slice, letters);
        } else {
          Multiply<MmaFloat32>(slice, letters);
        }
      }
      __syncthreads();
      SendResults(mail, first_row, end, tag);
      __syncthreads();  // The partial results are free again.
    }
  }

 private:
  static LN_DEVICE int Lane() { return threadIdx.x % kWarp; }
  LN_DEVICE int Slices() const { return static_cast<unsigned>(shape_.words) / kSliceWords; }

  // The calling lane's fragments.
  LN_DEVICE Fragment* Partial(int tile, int warp) const {
    return reinterpret_cast<Fragment*>(shared_memory + kSumFragments) +
           (tile * kResidentWarps + warp) * kWarp + Lane();
  }
  LN_DEVICE uint4* Weights(int tile, int slice) const {
    return shared_memory + kSumFragments +
           (tiles_ * kResidentWarps + tile * Slices() + slice) * kWarp + Lane();
  }

  template <class As>
  LN_DEVICE void LoadWeights(As, Direction direction) const {
    const int units = job_.p.units, gates = shape_.words * shape_.per_word / shape_.padded;
    const int depth_stride = direction == kForward ? shape_.columns : 1;
    const int column_stride = direction == kForward ? 1 : gates * units;
#pragma unroll 1
    for (int slice = warp_; slice < Slices(); slice += kResidentWarps) {
      const int depth = (slice * kSliceWords + Lane() % 4 * 2) * shape_.per_word;
      const int part = depth / shape_.padded, unit = depth % shape_.padded;
      const auto element = [&](int i, int column) LN_INLINED {
        const bool exists = unit + i < units && column < shape_.columns;
        const int at =
            exists ? (part * units + unit + i) * depth_stride + column * column_stride : 0;
        const uint32_t bits = BitCast<uint32_t>(As::Fetch(job_.t.recurrent_kernel, 0, at));
        return exists ? bits : 0;
      };
      const auto word = [&](int i, int column) LN_INLINED {
        if (As::kNarrow) return element(2 * i + 1, column) << 16 | element(2 * i, column);
        const uint32_t bits = element(i, column);
        return job_.p.allow_tf32 ? RoundToTf32(BitCast<float>(bits)) : bits;
      };
#pragma unroll 1
      for (int tile = 0; tile < tiles_; ++tile) {
        const int column = first_column_ + tile * kTileColumns + Lane() / 4;
        *Weights(tile, slice) = {word(0, column), word(0, column + 8), word(1, column),
                                 word(1, column + 8)};
      }
    }
  }

  // Rows and slices that do not exist are zeros.
  LN_DEVICE void AwaitFactor(const Mailboxes& mail, int row, int end, int slice, uint32_t tag,
                             Letters& letters) const {
    const uint64_t* const from =
        mail.factors + (row * shape_.words + slice * kSliceWords + Lane() % 4 * 2);
    bool missing[kSlicesInFlight];
    LN_UNROLLED(i, kSlicesInFlight) {
      missing[i] = row < end && slice + i * kResidentWarps < Slices();
      letters[i][0] = letters[i][1] = Letter(0, tag);
    }
    mail.Await([&]() LN_INLINED {
      LN_UNROLLED(i, kSlicesInFlight) {
        if (missing[i]) LoadRelaxed(from + i * kResidentWarps * kSliceWords, letters[i]);
      }
      bool arrived = true;
      LN_UNROLLED(i, kSlicesInFlight) {
        missing[i] = (TagOf(letters[i][0]) != tag) | (TagOf(letters[i][1]) != tag);
        arrived &= !missing[i];
      }
      return arrived;
    });
  }

  // Adds the slices in flight to this warp's partial results.
  template <Mma kMma>
  LN_DEVICE void Multiply(int slice, const Letters& letters) const {
    constexpr int kBatch = 4;  // loads that are issued before the first product
    const int count = (Slices() - slice + kResidentWarps - 1) / kResidentWarps;
#pragma unroll 1
    for (int tile = 0; tile < tiles_; ++tile) {
      Fragment* const partial = Partial(tile, warp_);
      const uint4* const weights = Weights(tile, slice);
      // Two chains, since each product waits for the one before.
      Fragment sums[2] = {slice < kResidentWarps ? Fragment{} : *partial, {}};
      LN_UNROLLED(batch, kSlicesInFlight / kBatch) {
        if (batch * kBatch >= count) break;
        uint4 a[kBatch] = {};
        LN_UNROLLED(j, kBatch) {
          const int i = batch * kBatch + j;
          if (i < count) a[j] = weights[i * kResidentWarps * kWarp];
        }
        LN_UNROLLED(j, kBatch) {
          const int i = batch * kBatch + j;
          if (i < count) kMma(sums[j % 2].at, a[j], WordOf(letters[i][0]), WordOf(letters[i][1]));
        }
      }
      LN_UNROLLED(i, 4) sums[0].at[i] += sums[1].at[i];
      *partial = sums[0];
    }
  }

  LN_DEVICE void SendResults(const Mailboxes& mail, int first_row, int end, uint32_t tag) const {
#pragma unroll 1
    for (int tile = warp_; tile < tiles_; tile += kResidentWarps) {
      float sums[4] = {};
      LN_UNROLLED(warp, kResidentWarps) {
        const Fragment partial = *Partial(tile, warp);
        LN_UNROLLED(i, 4) sums[i] += partial.at[i];
      }
      const int row = first_row + Lane() % 4 * 2;
      const int column = first_column_ + tile * kTileColumns + Lane() / 4;
      uint64_t* const to = mail.results + (row * shape_.columns + column);
      LN_UNROLLED(i, 4) {
        if (row + i % 2 < end && column + i / 2 * 8 < shape_.columns) {
          StoreRelaxed(to + i % 2 * shape_.columns + i / 2 * 8,
                       Letter(BitCast<uint32_t>(sums[i]), tag));
        }
      }
    }
  }

  const Job& job_;
  const ProductShape& shape_;
  const int tiles_, first_column_;
  // From a shuffle, which tells the compiler that branches on it do not split a warp.
  const int warp_ = __shfl_sync(0xffffffff, threadIdx.x / kWarp, 0);
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_RESIDENT_PRODUCT_CUH_
