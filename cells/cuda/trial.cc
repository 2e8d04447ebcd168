#include "cells/cuda/trial.h"

#include <cmath>
#include <cstdio>
#include <memory>

#include "cells/cuda/resident.h"
#include "cells/cuda/stepwise.h"
#include "cells/cuda/trial_data.h"

namespace ln::cuda {
namespace {

LnCellProblem TrialProblem(const LnCellProblem& like) {
  LnCellProblem p{};
  p.kind = like.kind;
  p.dtype = like.dtype;
  p.allow_tf32 = like.allow_tf32;
  p.batch = like.batch;
  p.units = like.units;
  // The framework may have left little of the card's memory.
  p.steps = std::clamp<int64_t>((1 << 22) / GateWidth(p) / p.batch, kFewestTrialSteps, 32);
  p.wide_state = p.normalize_input = p.return_sequences = 1;
  // The data has a mask, resets and dropout too, so that every option's code takes part.
  p.zoneout = LN_ZONEOUT_EACH;
  p.max_gradient_growth = 1;
  p.epsilon = 0.1;  // Norms of very few units would magnify rounding errors with a small one.
  return p;
}

// Several times what rounding explains, and a small share of what a wrong product gives.
double Tolerance(const LnCellProblem& p) {
  if (p.dtype == LN_BFLOAT16) return 5e-2;
  return p.dtype == LN_FLOAT16 || p.allow_tf32 ? 1e-2 : 1e-4;
}

template <class... Values>
std::string Format(const char* format, Values... values) {
  char text[100];
  std::snprintf(text, sizeof text, format, values...);
  return text;
}

// The shorter of two runs, in milliseconds.
template <class Run>
float Time(void* stream, Run run) {
  const auto make_event = [] {
    cudaEvent_t event;
    Check(cudaEventCreate(&event), "creating an event");
    return std::shared_ptr<std::remove_pointer_t<cudaEvent_t>>(event, cudaEventDestroy);
  };
  const auto start = make_event(), end = make_event();
  float best = INFINITY;
  for (int i = 0; i < 2; ++i) {
    Check(cudaEventRecord(start.get(), static_cast<cudaStream_t>(stream)), "timing a loop");
    run();
    Check(cudaEventRecord(end.get(), static_cast<cudaStream_t>(stream)), "timing a loop");
    Check(cudaEventSynchronize(end.get()), "timing a loop");
    float milliseconds;
    Check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "timing a loop");
    best = std::min(best, milliseconds);
  }
  return best;
}

class Trial {
 public:
  Trial(const LnCellProblem& p, Arena& arena)
      : p_(p),
        data_(p, arena),
        gave_up_(static_cast<uint32_t*>(arena.Take(sizeof(uint32_t)))),
        workspace_(arena.Take(std::max(
            {WorkspaceOf<StepwiseLoop>(p, kForward), WorkspaceOf<StepwiseLoop>(p, kBackward),
             WorkspaceOf<ResidentLoop>(p, kForward), WorkspaceOf<ResidentLoop>(p, kBackward)}))) {}

  std::array<Verdict, 2> Run(const LnRuntime& runtime) const {
    data_.Fill(runtime.stream);
    // Forward comes first, since backward reads what it saved.
    return {Judge(kForward, runtime), Judge(kBackward, runtime)};
  }

 private:
  Verdict Judge(Direction direction, const LnRuntime& runtime) const {
    void* const stream = runtime.stream;
    const auto stepwise = [&] {
      Arena arena(workspace_);
      StepwiseLoop(p_, direction, arena).Run(data_.Expected(), runtime);
    };
    std::string obstacle;
    const auto resident = [&] {
      if (!obstacle.empty()) return;
      Arena arena(workspace_);
      obstacle =
          ResidentLoop(p_, direction, arena).Run(data_.Candidate(direction), stream, gave_up_);
    };
    // The first run of each also loads its code, so it is not timed.
    stepwise();
    Zero(gave_up_, sizeof *gave_up_, stream);
    resident();
    if (!obstacle.empty()) return {false, false, obstacle};
    const float resident_time = Time(stream, resident), stepwise_time = Time(stream, stepwise);
    if (!obstacle.empty()) return {false, false, obstacle};

    uint32_t gave_up;
    Download(&gave_up, gave_up_, sizeof gave_up, stream);
    if (gave_up) return {false, true, "the resident kernel's blocks waited for each other in vain"};
    const double difference = data_.Difference(direction, stream);
    if (difference > Tolerance(p_)) {
      return {false, true, Format("the two loops disagree by %.2g of the result", difference)};
    }
    const double each = 1e3 / p_.steps;
    return {resident_time < stepwise_time, false,
            Format("%.1f us a step resident, %.1f stepwise", resident_time * each,
                   stepwise_time * each)};
  }

  const LnCellProblem p_;
  const TrialData data_;
  uint32_t* const gave_up_;
  void* const workspace_;
};

}  // namespace

size_t TrialWorkspace(const LnCellProblem& like) {
  const LnCellProblem p = TrialProblem(like);
  const auto fits = [&](Direction direction) { return !ResidentLoop::Plan(p, direction).obstacle; };
  return fits(kForward) || fits(kBackward) ? WorkspaceOf<Trial>(p) : 0;
}

std::array<Verdict, 2> RunTrial(const LnCellProblem& like, const LnRuntime& runtime) {
  const LnCellProblem p = TrialProblem(like);
  const char* forward = ResidentLoop::Plan(p, kForward).obstacle;
  const char* backward = ResidentLoop::Plan(p, kBackward).obstacle;
  if (!(forward && backward) &&
      (!runtime.workspace || runtime.workspace_bytes < WorkspaceOf<Trial>(p))) {
    forward = backward = "the card was too full for a trial";
  }
  if (forward && backward) return {{{false, false, forward}, {false, false, backward}}};
  Arena arena(runtime.workspace);
  return Trial(p, arena).Run(runtime);
}

}  // namespace ln::cuda
