// How a thread waits for work that another is about to finish.
#ifndef LN_OPS_WAIT_H_
#define LN_OPS_WAIT_H_

#include <chrono>
#include <cstdint>
#include <thread>

namespace ln {

// One turn of a busy loop.
inline void Pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

// Offers this core to other threads. After many `attempts`, the awaited thread has probably lost
// its own, and only a sleep is sure to make room for it.
inline void Wait([[maybe_unused]] int64_t attempts) {
#ifndef _WIN32  // There the shortest sleep may take 15 ms.
  if (attempts >= 2000) return std::this_thread::sleep_for(std::chrono::microseconds(50));
#endif
  std::this_thread::yield();
}

}  // namespace ln

#endif  // LN_OPS_WAIT_H_
