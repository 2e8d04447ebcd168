// Memory for large CPU outputs. malloc tends to give such blocks back to the system, which then
// zeroes every page of the next one, and that costs about as much as the norm itself. So a few
// freed blocks are kept for outputs of the same size.
#ifndef LN_OPS_TENSORFLOW_RECYCLED_BUFFER_H_
#define LN_OPS_TENSORFLOW_RECYCLED_BUFFER_H_

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <memory>
#include <mutex>
#include <vector>

#include "ops/huge_pages.h"
#include "ops/tensorflow/threads.h"

#ifdef _WIN32
#include "ops/adapter/dynamic.h"  // for windows.h
#else
#include <sys/mman.h>
#include <sys/resource.h>
#endif

namespace ln {

class RecycledBuffers {
 public:
  static constexpr size_t kSmallest = 8 << 20;  // malloc mostly reuses anything smaller

  // Null if there is no memory.
  static void* Take(size_t bytes) {
    void* const spare = OfThisProcess<RecycledBuffers>().TakeSpare(bytes);
    return spare ? spare : Map(bytes);
  }

  static void Release(void* data, size_t bytes) {
    RecycledBuffers& self = OfThisProcess<RecycledBuffers>();
    const std::lock_guard<std::mutex> lock(self.mutex_);
    if (self.spares_.size() < kMostSpares && Offer(data, bytes)) {
      self.spares_.emplace_back(data, bytes);
    } else {
      Unmap(data, bytes);
    }
  }

  RecycledBuffers() { spares_.reserve(kMostSpares); }  // Release must not throw.

 private:
  static constexpr size_t kMostSpares = 4;

#ifdef _WIN32
  static void* Map(size_t bytes) {
    return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  }
  static void Unmap(void* data, size_t) { VirtualFree(data, 0, MEM_RELEASE); }
  static bool Offer(void*, size_t) { return true; }  // Windows would still count it as committed.
#else
  static void* Map(size_t bytes) {
    void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) return nullptr;
    AdviseHugePages(data, bytes);
    return data;
  }
  static void Unmap(void* data, size_t bytes) { munmap(data, bytes); }
  // Lets the system take the pages back if it runs short.
  static bool Offer(void* data, size_t bytes) { return madvise(data, bytes, MADV_FREE) == 0; }
#endif

  // With no block of this size, releases them all, so that spares never add to our own peak.
  void* TakeSpare(size_t bytes) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto match = std::find_if(spares_.begin(), spares_.end(),
                                    [&](const auto& block) { return block.second == bytes; });
    if (match != spares_.end()) {
      void* data = match->first;
      spares_.erase(match);
      return data;
    }
    for (const auto& [data, size] : spares_) Unmap(data, size);
    spares_.clear();
    return nullptr;
  }

  std::mutex mutex_;
  std::vector<std::pair<void*, size_t>> spares_;
};

// Whether recycling pays for one output of one kernel.
//
// TensorFlow lets no op write over memory that the C API was lent. So an activation after a norm
// takes a fresh block, and from 32 MiB, malloc maps that in small pages. Faulting them in takes ten
// times as long as a block of TensorFlow's own takes in huge pages, which that op could write over.
// A kernel cannot see the next op, but it can count the faults until its output is freed.
class RecyclingRecord : public std::enable_shared_from_this<RecyclingRecord> {
 public:
  bool Pays() const { return strikes_ < 3; }

  // The last argument of TF_NewTensor, whose deallocator is End.
  void* Begin() { return new Loan{shared_from_this(), Faults()}; }

  static void End(void* data, size_t bytes, void* begun) {
    if (const std::unique_ptr<Loan> loan{static_cast<Loan*>(begun)}) {
      const bool costly = bytes >= 32 << 20 && Faults() - loan->faults > bytes / 4096 / 2;
      loan->record->strikes_ = costly ? loan->record->strikes_ + 1 : 0;
    }
    RecycledBuffers::Release(data, bytes);
  }

 private:
  struct Loan {
    std::shared_ptr<RecyclingRecord> record;
    size_t faults;
  };

  // Always 0 unless huge pages come on request alone, since recycling otherwise loses nothing.
  static size_t Faults() {
#ifdef __linux__
    static const bool on_request = [] {
      char modes[64] = {};
      if (std::FILE* file = std::fopen("/sys/kernel/mm/transparent_hugepage/enabled", "r")) {
        if (!std::fgets(modes, sizeof modes, file)) modes[0] = 0;
        std::fclose(file);
      }
      return std::strstr(modes, "[madvise]") != nullptr;
    }();
    if (rusage usage; on_request && getrusage(RUSAGE_SELF, &usage) == 0) return usage.ru_minflt;
#endif
    return 0;
  }

  std::atomic<int> strikes_{0};
};

}  // namespace ln

#endif  // LN_OPS_TENSORFLOW_RECYCLED_BUFFER_H_
