// How values travel between the resident kernel's blocks.
//
// A letter is 8 bytes: a 32-bit word and a tag that names the step. Readers poll for the tag, which
// needs no grid barrier and no fence. There is one mailbox for the products' factors and one for
// their results, cleared before each launch. One of each is enough, since a row takes turns:
//  - a block overwrites a row's results only after it has read the row's whole next factor, which
//    each of the owner's threads sent after reading its results;
//  - the owner overwrites the factor only after all its threads have their results, and so after
//    every block has read the factor. That is why a masked row takes its turn like any other.
#ifndef LN_CELLS_CUDA_MAILBOX_CUH_
#define LN_CELLS_CUDA_MAILBOX_CUH_

#include "cells/cuda/ptx.cuh"
#include "cells/cuda/resident_plan.h"
#include "cells/cuda/visit.cuh"

namespace ln::cuda {

LN_DEVICE uint64_t Letter(uint32_t word, uint32_t tag) { return uint64_t{tag} << 32 | word; }
LN_DEVICE uint32_t WordOf(uint64_t letter) { return static_cast<uint32_t>(letter); }
LN_DEVICE uint32_t TagOf(uint64_t letter) { return static_cast<uint32_t>(letter >> 32); }

struct Mailboxes {
  uint64_t* factors;   // [B, words]
  uint64_t* results;   // [B, columns]
  uint64_t* arrivals;  // [blocks], not 0 once that block has started
  // If null, a wait that expires ends the kernel with an error. Otherwise it sets this, and the
  // kernel runs on to its end with meaningless results.
  uint64_t* gave_up;

  LN_DEVICE void Arrive() const {
    if (threadIdx.x == 0) StoreRelaxed(arrivals + blockIdx.x, 1);
  }

  // Waits until the blocks [first, first + count) have started. This wait alone has no bound:
  // another stream's kernel, such as an all-reduce that waits for a slow peer, can keep a block off
  // the card for any time. Once they all hold a multiprocessor, only a fault makes a wait long.
  // It does end if another block of a trial has given up.
  LN_DEVICE void AwaitArrivals(int first, int count) const {
    bool arrived;
    do {
      arrived = true;
#pragma unroll 1
      for (int i = threadIdx.x % kWarp; i < count; i += kWarp) {
        arrived &= LoadRelaxed(arrivals + first + i) != 0;
      }
      if (gave_up) arrived |= LoadRelaxed(gave_up) != 0;
    } while (!__all_sync(0xffffffff, arrived));
  }

  // Calls poll() until it is true for the whole warp.
  template <class Poll>
  LN_DEVICE void Await(Poll poll) const {
#pragma unroll 1
    for (int polls = 1;; ++polls) {
      const bool done = poll() || (polls % 256 == 0 && GivesUp(polls));
      if (__all_sync(0xffffffff, done)) return;
    }
  }

 private:
  LN_DEVICE bool GivesUp(int polls) const {
    if (!gave_up) {
      if (polls >= kMostPolls) __trap();
      return false;
    }
    if (polls >= kMostTrialPolls) StoreRelaxed(gave_up, 1);
    return LoadRelaxed(gave_up);
  }
};

// The link of visit.cuh, for a row's visit number `turn`.
struct MailboxLink {
  static constexpr bool kMayProject = false;

  const Mailboxes& mail;
  const ProductShape& shape;
  uint32_t turn;

  template <class As, class Unit>
  LN_DEVICE float Fetch(As, const Visit<float>&, Unit, int, int) const {
    return 0;
  }

  template <int kParts, class Share>
  LN_DEVICE void Receive(const Visit<float>& visit, Share& share, int field) const {
    const uint64_t* const from = mail.results + static_cast<int>(visit.row) * shape.columns;
    mail.Await([&]() LN_INLINED {
      bool arrived = true;
      share.ForEach([&](auto unit) LN_INLINED {
        LN_UNROLLED(i, kParts) {
          const uint64_t letter = LoadRelaxed(from + (i * visit.units + visit.Clamped(unit)));
          unit[field + i] = BitCast<float>(WordOf(letter));
          arrived &= TagOf(letter) == turn;
        }
      });
      return arrived;
    });
  }

  // The padding after each part is sent too, as zeros.
  template <int kParts, class As, class Share>
  LN_DEVICE void Send(As, const Visit<float>& visit, Share& share, int field) const {
    constexpr int kPerWord = As::kNarrow ? 2 : 1;
    uint64_t* const to = mail.factors + static_cast<int>(visit.row) * shape.words;
    const int part_words = static_cast<unsigned>(shape.padded) / kPerWord;
    share.ForEach([&](auto unit) LN_INLINED {
      uint32_t words[kParts];
      LN_UNROLLED(i, kParts) {
        const float value = unit.present ? unit[field + i] : 0;
        if constexpr (As::kNarrow) {
          const uint32_t low = BitCast<uint16_t>(Narrow<typename As::T>(value));
          words[i] = __shfl_xor_sync(0xffffffff, low, 1) << 16 | low;
        } else {
          words[i] = visit.job.p.allow_tf32 ? RoundToTf32(value) : BitCast<uint32_t>(value);
        }
      }
      const unsigned index = unit.index;
      if (index % kPerWord != 0 || unit.index >= shape.padded) return;
      LN_UNROLLED(i, kParts) {
        StoreRelaxed(to + (i * part_words + index / kPerWord), Letter(words[i], turn + 1));
      }
    });
  }
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_MAILBOX_CUH_
