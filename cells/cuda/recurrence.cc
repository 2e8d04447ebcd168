#include "cells/cuda/recurrence.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <tuple>

#include "cells/cuda/product.h"
#include "cells/cuda/trial.h"
#include "ops/cuda/team.h"

namespace ln::cuda {
namespace {

// The problem's `recurrence`, with the environment's say. It is never LN_RECURRENCE_REPEATABLE.
int64_t Wanted(const LnCellProblem& p) {
  if (p.recurrence == LN_RECURRENCE_STEPWISE || p.recurrence == LN_RECURRENCE_RESIDENT) {
    return p.recurrence;
  }
  const char* value = std::getenv("LN_LAYERS_RECURRENCE");
  const std::string name = value && *value ? value : "auto";
  if (name == "auto") {
    return p.recurrence == LN_RECURRENCE_AUTO ? LN_RECURRENCE_AUTO : LN_RECURRENCE_STEPWISE;
  }
  if (name == "resident") return LN_RECURRENCE_RESIDENT;
  if (name == "stepwise") return LN_RECURRENCE_STEPWISE;
  throw Error(LN_INVALID_ARGUMENT,
              "LN_LAYERS_RECURRENCE must be auto, resident or stepwise, got '" + name + "'");
}

bool TrialApplies(const LnCellProblem& p) {
  return !p.projection && p.batch > 0 && p.steps >= kFewestTrialSteps;
}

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

using Verdicts = std::array<Verdict, 2>;

Verdicts BothStepwise(const char* reason) {
  return {{{false, false, reason}, {false, false, reason}}};
}

// A class's first verdicts are final. XLA and CUDA graphs replay what a call launched, so the same
// call must always launch the same kernels.
class Trials {
 public:
  // Never destroyed, since other threads may outlive static objects.
  static Trials& Instance() {
    static Trials* const instance = new Trials;
    return *instance;
  }

  bool Won(const Class& key, Direction direction) {
    const std::lock_guard lock(mutex_);
    auto found = verdicts_.find(key);
    if (found == verdicts_.end()) {
      found = verdicts_.emplace(key, BothStepwise("it was run or captured before any trial")).first;
    }
    return found->second[direction].resident;
  }

  void Settle(const LnCellProblem& p, const LnRuntime& runtime) {
    const Class key(p);
    if (Settled(key)) return;
    // One trial at a time on a card, or each would spoil the other's times. Cards do not wait for
    // each other, since one's stream may be waiting for work that another's thread has to enqueue.
    const std::lock_guard turn(Card(key.device));
    if (Settled(key)) return;
    const Verdicts verdicts = RunTrial(p, runtime);
    for (const Verdict& verdict : verdicts) {
      if (!verdict.faulty || warned_.exchange(true)) continue;
      std::fprintf(stderr, "ln-layers: using the stepwise loop for %s: %s. Please report this.\n",
                   key.Name().c_str(), verdict.reason.c_str());
    }
    const std::lock_guard lock(mutex_);
    // This keeps the verdicts of a call that came during the trial, and did not wait for it.
    verdicts_.emplace(key, verdicts);
  }

  std::string Describe() {
    const auto describe = [](const Verdict& verdict) {
      return (verdict.resident ? "resident (" : "stepwise (") + verdict.reason + ")";
    };
    std::string lines;
    const std::lock_guard lock(mutex_);
    for (const auto& [key, verdicts] : verdicts_) {
      lines += key.Name() + ": forward " + describe(verdicts[kForward]) + ", backward " +
               describe(verdicts[kBackward]) + "\n";
    }
    return lines;
  }

  bool Settled(const Class& key) {
    const std::lock_guard lock(mutex_);
    return verdicts_.count(key);
  }

 private:
  std::mutex& Card(int device) {
    const std::lock_guard lock(mutex_);
    return cards_[device];
  }

  std::mutex mutex_;  // for the maps
  std::map<Class, Verdicts> verdicts_;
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

size_t PreparationWorkspace(const LnCellProblem& p) {
  const bool due = Wanted(p) == LN_RECURRENCE_AUTO && TrialApplies(p);
  return due && !Trials::Instance().Settled(Class(p)) ? TrialWorkspace(p) : 0;
}

void PrepareRecurrence(const LnCellProblem& p, const LnRuntime& runtime) {
  const int64_t wanted = Wanted(p);
  if (IsCapturing(runtime.stream)) return;
  const RelaxedCapture relaxed;
  Multiplier::Prepare();
  if (wanted == LN_RECURRENCE_AUTO && TrialApplies(p)) Trials::Instance().Settle(p, runtime);
}

void PrepareCublas(void* stream) {
  if (IsCapturing(stream)) return;
  const RelaxedCapture relaxed;
  Multiplier::Prepare();
}

std::string DescribeTrials() { return Trials::Instance().Describe(); }

}  // namespace ln::cuda
