// Threads for the CPU kernels, since the C API lends none of TensorFlow's.
#ifndef LN_OPS_TENSORFLOW_THREADS_H_
#define LN_OPS_TENSORFLOW_THREADS_H_

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>

#include "ops/adapter/pool.h"
#include "ops/wait.h"

#ifndef _WIN32
#include <pthread.h>
#endif

namespace ln {

// The process's one T. It is never destroyed, because threads and tensors outlive static objects.
// A forked child gets a new one: it has none of the threads, one of which may have held a lock.
template <class T>
T& OfThisProcess() {
  static T* instance = [] {
#ifndef _WIN32
    pthread_atfork(nullptr, nullptr, [] { instance = new T; });
#endif
    return new T;
  }();
  return *instance;
}

// All ops share these helpers. Each op's own thread works too, so there is one fewer than `size`.
class Threads {
 public:
  // TensorFlow's intra-op setting, which can change until the first op runs.
  static inline int (*ask_size)() = nullptr;

  static void Lend(LnRuntime& runtime) {
    [[maybe_unused]] static const bool asked = (AskSize(), true);
    UsePool(&OfThisProcess<Threads>(), size_, runtime);
  }

  void Schedule(std::function<void()> work) {
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      if (started_ < size_ - 1 && idle_ <= queued_) started_ += Start([this] { Serve(); });
      if (!started_) return;  // The caller does whatever nobody else starts.
      queue_.push_back(std::move(work));
      ++queued_;
    }
    wake_.notify_one();
  }

 private:
  using Clock = std::chrono::steady_clock;

  template <class Body>
  static bool Start(Body body) {
    try {
      std::thread(body).detach();
      return true;
    } catch (const std::system_error&) {
      return false;
    }
  }

  // Python answers, and its lock may be held by a thread that is waiting for this op. So the op
  // soon goes on alone.
  static void AskSize() {
    if (!ask_size || !Start([] { size_ = ask_size(); })) return;
    const auto end = Clock::now() + std::chrono::milliseconds(200);
    for (int64_t attempts = 0; !size_ && Clock::now() < end; ++attempts) Wait(attempts);
  }

  void Serve() {
    for (;;) {
      ++idle_;
      // An op's loops follow each other in less time than it takes to sleep and wake.
      const auto end = Clock::now() + std::chrono::microseconds(50);
      while (!queued_ && Clock::now() < end) std::this_thread::yield();
      std::unique_lock<std::mutex> lock(mutex_);
      wake_.wait(lock, [this] { return queued_ > 0; });
      const std::function<void()> work = std::move(queue_.front());
      queue_.pop_front();
      --queued_, --idle_;
      lock.unlock();
      work();
    }
  }

  static inline std::atomic<int> size_{0};
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::function<void()>> queue_;
  std::atomic<int> queued_{0}, idle_{0};
  int started_ = 0;
};

}  // namespace ln

#endif  // LN_OPS_TENSORFLOW_THREADS_H_
