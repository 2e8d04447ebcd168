#include "cells/cuda/recurrence.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <optional>
#include <tuple>

#include "cells/cuda/product.h"
#include "cells/cuda/trial.h"
#include "ops/cuda/team.h"

namespace ln::cuda {
namespace {

// The problem's `recurrence`, with the environment's say.
int64_t Wanted(const LnCellProblem& p) {
  const char* value = std::getenv("LN_LAYERS_RECURRENCE");
  if (p.recurrence != LN_RECURRENCE_AUTO || !value || !*value) return p.recurrence;
  const std::string name = value;
  if (name == "auto") return LN_RECURRENCE_AUTO;
  if (name == "resident") return LN_RECURRENCE_RESIDENT;
  if (name == "stepwise") return LN_RECURRENCE_STEPWISE;
  throw Error(LN_INVALID_ARGUMENT,
              "LN_LAYERS_RECURRENCE must be auto, resident or stepwise, got '" + name + "'");
}

bool TrialApplies(const LnCellProblem& p) { return p.batch > 0 && p.steps >= kFewestTrialSteps; }

// The problems that share a trial, on the current device.
struct Class {
  explicit Class(const LnCellProblem& p)
      : device(CurrentDevice()),
        kind(p.kind),
        dtype(p.dtype),
        tf32(p.dtype == LN_FLOAT32 && p.allow_tf32),
        units(p.units),
        batch(std::max(PowerOfTwo(p.batch, kLargestBatch), kSmallestBatch)) {}

  auto Tied() const { return std::tie(device, kind, dtype, tf32, units, batch); }
  bool operator<(const Class& other) const { return Tied() < other.Tied(); }

  std::string Name() const {
    constexpr const char* kDtypes[] = {"float32", "float64", "float16", "bfloat16"};
    return "GPU " + std::to_string(device) + ", " + kKinds[kind].name + ", " + kDtypes[dtype] +
           (tf32 ? " with TF32, " : ", ") + std::to_string(units) + " units, batch " +
           std::to_string(batch == kSmallestBatch ? 1 : batch / 2 + 1) +
           (batch == kLargestBatch ? " or more" : " to " + std::to_string(batch));
  }

  static constexpr int kSmallestBatch = 8, kLargestBatch = 2048;
  int device, kind, dtype;
  bool tf32;
  int64_t units;
  int batch;  // the power of two that ends its range
};

struct Record {
  std::optional<std::array<Verdict, 2>> verdicts;
  uint64_t requests = 0;  // for a trial, while there is no verdict
};

class Trials {
 public:
  // Never destroyed, since other threads may outlive static objects.
  static Trials& Instance() {
    static Trials* const instance = new Trials;
    return *instance;
  }

  bool Won(const Class& key, Direction direction) {
    const std::lock_guard lock(mutex_);
    const auto found = records_.find(key);
    return found != records_.end() && found->second.verdicts &&
           (*found->second.verdicts)[direction].resident;
  }

  void Settle(const LnCellProblem& p, const LnRuntime& runtime) {
    const Class key(p);
    std::unique_lock lock(mutex_);
    Record& record = records_[key];
    if (record.verdicts) return;
    // One trial at a time on a card, or each would spoil the other's times. Cards do not wait for
    // each other, since one's stream may be waiting for work that another's thread has to enqueue.
    std::mutex& card = cards_[key.device];
    lock.unlock();
    const std::lock_guard turn(card);
    if (record.verdicts) return;
    // If memory was short, it is tried again ever more rarely.
    const uint64_t requests = ++record.requests;
    if (requests & (requests - 1)) return;
    std::array<Verdict, 2> verdicts;
    try {
      verdicts = RunTrial(p, runtime);
    } catch (const Error& error) {
      if (error.status == LN_OUT_OF_MEMORY) return;
      record.requests = 0;
      throw;
    }
    for (const Verdict& verdict : verdicts) {
      if (!verdict.faulty || warned_.exchange(true)) continue;
      std::fprintf(stderr, "ln-layers: using the stepwise loop for %s: %s. Please report this.\n",
                   key.Name().c_str(), verdict.reason.c_str());
    }
    lock.lock();
    record.verdicts = verdicts;
  }

  std::string Describe() {
    const auto describe = [](const Verdict& verdict) {
      return (verdict.resident ? "resident (" : "stepwise (") + verdict.reason + ")";
    };
    std::string lines;
    const std::lock_guard lock(mutex_);
    for (const auto& [key, record] : records_) {
      lines += key.Name() + ": ";
      lines += record.verdicts ? "forward " + describe((*record.verdicts)[kForward]) +
                                     ", backward " + describe((*record.verdicts)[kBackward])
                               : "stepwise until a trial can finish (the card may be full)";
      lines += "\n";
    }
    return lines;
  }

 private:
  // For the maps. Verdicts are written under both this and their card's, and read under either.
  std::mutex mutex_;
  std::map<Class, Record> records_;
  std::map<int, std::mutex> cards_;
  std::atomic<bool> warned_ = false;
};

bool IsCapturing(void* stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  const cudaError_t status = cudaStreamIsCapturing(static_cast<cudaStream_t>(stream), &capture);
  // The default stream, while one that it would wait for is being captured.
  if (status == cudaErrorStreamCaptureImplicit) return true;
  Check(status, "querying the stream");
  return capture != cudaStreamCaptureStatusNone;
}

// Without this, allocating or waiting would fail, and spoil another thread's capture.
class RelaxedCapture {
 public:
  RelaxedCapture() { Check(cudaThreadExchangeStreamCaptureMode(&mode_), "relaxing capture"); }
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace

bool PrefersResident(const LnCellProblem& p, Direction direction) {
  const int64_t wanted = Wanted(p);
  if (wanted != LN_RECURRENCE_AUTO) return wanted == LN_RECURRENCE_RESIDENT;
  return TrialApplies(p) && Trials::Instance().Won(Class(p), direction);
}

void PrepareRecurrence(const LnCellProblem& p, const LnRuntime& runtime) {
  const int64_t wanted = Wanted(p);
  if (IsCapturing(runtime.stream)) return;
  const RelaxedCapture relaxed;
  Multiplier::Prepare(runtime);
  if (wanted == LN_RECURRENCE_AUTO && TrialApplies(p)) Trials::Instance().Settle(p, runtime);
}

void PrepareCublas(void* stream) {
  if (IsCapturing(stream)) return;
  const RelaxedCapture relaxed;
  Multiplier::Prepare(LnRuntime{});
}

std::string DescribeTrials() { return Trials::Instance().Describe(); }

}  // namespace ln::cuda
