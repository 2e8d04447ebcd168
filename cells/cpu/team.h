// Threads that go through a series of phases together, none of which starts before the last is
// done.
//
// A pool may start its tasks late or one after another, so a barrier could wait for ever. Here a
// phase is instead a set of parts. Each member takes its own, which keeps its data in one cache,
// and then any that nobody has taken. So a member only ever waits for a part that is running.
#ifndef LN_CELLS_CPU_TEAM_H_
#define LN_CELLS_CPU_TEAM_H_

#include <atomic>
#include <cstdint>
#include <memory>

#include "ops/wait.h"

namespace ln {

class Team {
 public:
  explicit Team(int size) : size_(size), taken_(size > 1 ? new Counter[size] : nullptr) {}

  // Every member must make the same calls of Run, and between them touch nothing that is shared.
  class Member {
   public:
    Member(Team& team, int index) : team_(team), index_(index) {}

    // Helps to call body(part) once for every part, and returns when all are done.
    template <class Body>
    void Run(const Body& body) {
      if (team_.size_ == 1) return body(0);
      const int64_t phase = phase_++;
      const auto running = [&] { return team_.Phase() == phase; };
      if (!running()) return;
      team_.Try(phase, index_, body);
      // The others get a moment to take their parts, unless one was missing last time.
      for (int spins = 0; !short_handed_ && spins < kGraceSpins && running(); ++spins) Pause();
      short_handed_ = false;
      for (int i = 1; i < team_.size_ && running(); ++i) {
        short_handed_ |= team_.Try(phase, (index_ + i) % team_.size_, body);
      }
      for (int64_t spins = 0; running(); ++spins) {
        spins < kBusySpins ? Pause() : Wait(spins - kBusySpins);
      }
    }

   private:
    Team& team_;
    const int index_;
    int64_t phase_ = 0;
    bool short_handed_ = false;
  };

 private:
  static constexpr int kGraceSpins = 32, kBusySpins = 400;

  struct alignas(64) Counter {
    std::atomic<int64_t> value{0};
  };

  int64_t Phase() const { return finished_.value.load(std::memory_order_acquire) / size_; }

  template <class Body>
  bool Try(int64_t phase, int part, const Body& body) {
    std::atomic<int64_t>& taken = taken_[part].value;
    int64_t expected = phase;
    if (taken.load(std::memory_order_relaxed) != phase ||
        !taken.compare_exchange_strong(expected, phase + 1, std::memory_order_relaxed)) {
      return false;
    }
    try {
      body(part);
    } catch (...) {
      finished_.value += int64_t{1} << 56;  // Sends the others home.
      throw;
    }
    finished_.value.fetch_add(1, std::memory_order_release);
    return true;
  }

  const int size_;
  const std::unique_ptr<Counter[]> taken_;  // for each part, the phases in which it was taken
  Counter finished_;                        // parts, over all phases
};

}  // namespace ln

#endif  // LN_CELLS_CPU_TEAM_H_
