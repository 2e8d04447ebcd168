// How values travel between the resident kernel's teams and its multipliers.
//
// A letter is a float whose last bit is the parity of the turn. Readers poll for that bit, with no
// grid barrier and no fence. A row's mailbox has one place for each letter of its factor and its
// results, cleared before each launch. A place has one writer, and the same readers in every turn.
//
// A reader has itself seen the letter before, so it cannot take an older one for this turn's. Nor
// can a later one be there yet. Until a multiplier has read turn k's factor, its block's barrier
// holds back that turn's results. The team reads results from every block, and passes a barrier
// before it sends the next factor. The same holds with the roles swapped. That is why a masked row
// takes its turn like any other.
#ifndef LN_CELLS_CUDA_MAILBOX_CUH_
#define LN_CELLS_CUDA_MAILBOX_CUH_

#include "cells/cuda/resident_plan.h"
#include "cells/cuda/visit.cuh"

namespace ln::cuda {

LN_DEVICE uint32_t Letter(float value, int turn) {
  return (BitCast<uint32_t>(value) & ~1u) | (turn & 1);
}
// A factor's last bit but one is set. It is then no tie in float16, so it rounds the same way in
// either turn, and its reader need not clear the last.
LN_DEVICE uint32_t FactorLetter(float value, int turn) {
  return (BitCast<uint32_t>(value) & ~3u) | (2 | (turn & 1));
}

// Whether all the letters that it is shown are of one turn.
class Postmark {
 public:
  LN_DEVICE explicit Postmark(int turn) : turn_(turn) {}
  LN_DEVICE void Inspect(uint32_t letter) { differences_ = OrXor(differences_, letter, turn_); }
  LN_DEVICE bool Matches() const { return !(differences_ & 1); }

 private:
  const uint32_t turn_;
  uint32_t differences_ = 0;
};

struct Mail {
  uint32_t* letters;   // [B, factor_width + result_width]
  uint32_t* arrivals;  // [blocks], not 0 once that block has started
  // If null, a wait that expires ends the kernel with an error. Otherwise it sets this, and the
  // kernel runs on to its end with meaningless results.
  uint32_t* gave_up;
  int most_polls;  // in one wait

  // A row's mailbox: its factor, then its results. In a local plan, rows count within the block.
  LN_DEVICE uint32_t* Of(const ResidentPlan& plan, int row) const {
    return (plan.local ? reinterpret_cast<uint32_t*>(shared_memory + plan.mail_at) : letters) +
           row * plan.MailboxLetters();
  }

  // The whole block calls this first.
  LN_DEVICE void Open(const ResidentPlan& plan) const {
    if (!plan.local) {
      if (threadIdx.x == 0) StoreRelaxed(arrivals + blockIdx.x, 1);
      return;
    }
#pragma unroll 1
    for (int i = threadIdx.x; i < plan.group_rows * plan.MailboxLetters(); i += blockDim.x) {
      Of(plan, 0)[i] = 0;
    }
    __syncthreads();
  }

  // Waits until every block has started. This wait alone has no bound: another stream's kernel,
  // such as an all-reduce that waits for a slow peer, can keep a block off the card for any time.
  // Once they all hold a multiprocessor, only a fault makes a wait long. It does end if another
  // block of a trial has given up.
  LN_DEVICE void AwaitArrivals(const ResidentPlan& plan) const {
    for (bool arrived = plan.local; !arrived; arrived = __all_sync(0xffffffff, arrived)) {
      arrived = true;
      for (int i = threadIdx.x % kWarp; i < plan.blocks; i += kWarp) {
        arrived &= LoadRelaxed(arrivals + i) != 0;
      }
      if (gave_up) arrived |= LoadRelaxed(gave_up) != 0;
    }
  }

  // Calls poll(postmark) until the whole warp has shown it only letters of this turn.
  template <class Poll>
  LN_DEVICE void Await(int turn, Poll poll) const {
    int polls = 0;
    bool arrived;
#pragma unroll 1
    do {
#pragma unroll 1
      do {
        Postmark postmark(turn);
        poll(postmark);
        arrived = __all_sync(0xffffffff, postmark.Matches());
      } while (!arrived & (++polls % 256 != 0));
    } while (!arrived && !Uniform(GivesUp(polls)));
  }

 private:
  LN_DEVICE bool GivesUp(int polls) const {
    if (!gave_up) {
      if (polls >= most_polls) __trap();
      return false;
    }
    if (polls >= most_polls) StoreRelaxed(gave_up, 1);
    return LoadRelaxed(gave_up);
  }
};

// The link of visit.cuh, for a row's visit number `turn`. In turn 0 it receives the zeros that the
// mailbox starts with.
template <int kGates, Direction kDirection>
class MailboxLink {
 public:
  static constexpr bool kMayProject = false;

  // `first` is the thread's first unit.
  LN_DEVICE MailboxLink(const Mail& mail, const ResidentPlan& plan, uint32_t* mailbox,
                        unsigned first)
      : mail_(mail), plan_(plan) {
    mailbox += first % kWarp;
    const unsigned tile_start = first - first % kWarp;
    factor_ = Pinned(mailbox + tile_start * (kDirection == kForward ? 1 : kGates));
    results_ = Pinned(mailbox + plan.factor_width + tile_start * kGates);
  }

  template <class As, class Unit>
  LN_DEVICE float Fetch(As, const Visit<float, uint32_t>&, Unit, int, int) const {
    return 0;
  }

  // A single part is the sum of the depth's splits.
  template <int kParts, class Share>
  LN_DEVICE void Receive(Share& share, int field, bool wanted) const {
    const uint32_t kept = wanted ? ~1u : 0;
    mail_.Await(turn, [&, this](Postmark& postmark) LN_INLINED {
      share.ForEach([&, this](auto unit) LN_INLINED {
        float values[kGates];
        LN_UNROLLED(i, kGates) {
          uint32_t letter = turn;
          if (Exists(unit) && (i < kParts || !plan_.local)) {
            letter = LoadRelaxed(results_ + unit.offset * kGates + i * kWarp);
          }
          postmark.Inspect(letter);
          values[i] = BitCast<float>(letter & kept);
        }
        LN_UNROLLED(i, kGates) {
          if (i < kParts) {
            unit[field + i] = values[i];
          } else {
            unit[field] += values[i];
          }
        }
      });
    });
  }

  // The padding is sent too, as zeros.
  template <int kParts, class Share>
  LN_DEVICE void Send(const Visit<float, uint32_t>&, Share& share, int field) const {
    share.ForEach([&, this](auto unit) LN_INLINED {
      LN_UNROLLED(i, kParts) {
        const uint32_t letter = FactorLetter(unit.present ? unit[field + i] : 0, turn ^ 1);
        if (Exists(unit)) StoreRelaxed(factor_ + unit.offset * kParts + i * kWarp, letter);
      }
    });
  }

  uint32_t turn = 0;  // or rather its parity

 private:
  static_assert(kTileColumns == kWarp);

  template <class Unit>
  LN_DEVICE bool Exists(Unit unit) const {
    return unit.offset == 0 || unit.first + unit.offset < plan_.padded;
  }

  const Mail& mail_;
  const ResidentPlan& plan_;
  uint32_t *factor_, *results_;
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_MAILBOX_CUH_
