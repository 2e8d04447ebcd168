#include <bitset>
#include <cmath>

#include "cells/cuda/storage.cuh"
#include "cells/cuda/trial_data.h"
#include "ops/cuda/reduce.cuh"

namespace ln::cuda {
namespace {

// In place of a dtype: bytes that say whether the value is positive.
constexpr int32_t kFlags = -1;
constexpr int kMostBlocks = 64, kPerThread = 16;

int64_t BlocksFor(int64_t size) {
  return std::min<int64_t>(CeilDiv(size, kPerThread * kUsualThreads), kMostBlocks);
}

struct FillArgs {
  void* data;
  int64_t size;
  int32_t dtype;
  float centre, spread;
  uint32_t seed;
};

__global__ void __launch_bounds__(kUsualThreads) FillKernel(const FillArgs a) {
  for (uint32_t i = blockIdx.x * blockDim.x + threadIdx.x; i < a.size;
       i += gridDim.x * blockDim.x) {
    uint32_t bits = i + (a.seed << 26);
    LN_UNROLLED(round, 3) bits = (bits ^ bits >> 15) * 0x9e3779b1u;
    const float value = a.centre + a.spread * ((bits >> 8) * 0x1p-23f - 1);
    if (a.dtype == kFlags) {
      static_cast<uint8_t*>(a.data)[i] = value > 0;
    } else {
      WithStorage<float>(a.dtype, [&](auto as) LN_INLINED {
        using T = typename decltype(as)::T;
        static_cast<T*>(a.data)[i] = Narrow<T>(value);
      });
    }
  }
}

struct CompareArgs {
  const void *expected, *actual;
  int64_t size;
  int32_t dtype;
  Teams teams;
  float* squares;  // [blocks, 2]: of the errors, and of the expected values
};

__global__ void __launch_bounds__(kUsualThreads) CompareKernel(const CompareArgs a) {
  float squares[2] = {};
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < a.size; i += gridDim.x * blockDim.x) {
    WithStorage<float>(a.dtype, [&](auto as) LN_INLINED {
      const float expected = as.Value(as.Fetch(a.expected, 0, i));
      const float error = as.Value(as.Fetch(a.actual, 0, i)) - expected;
      squares[0] += error * error;
      squares[1] += expected * expected;
    });
  }
  Member<float>(a.teams).Sum(squares);
  if (threadIdx.x < 2)
    a.squares[2 * blockIdx.x + threadIdx.x] = threadIdx.x ? squares[1] : squares[0];
}

// The centre and the spread of an input's values.
std::pair<float, float> RangeOf(const LnCellProblem& p, const std::string& name) {
  if (name == "recurrent_kernel") return {0, 2 / std::sqrt(p.units)};
  if (name == "zoneout") return {0.2, 0.2};
  if (name == "carry") return {0, 0};
  if (name == "mask") return {0.9, 1};
  if (name == "reset") return {-0.9, 1};
  if (name == "dropout" || name == "input_gamma") return {1, 0.2};
  if (name == "state_gamma") return {0.7, 0.2};
  // Small enough that the recurrence damps the two loops' rounding errors.
  if (name.find("gamma") != name.npos) return {0.3, 0.1};
  return {0, name == "bias" || name == "state_beta" ? 0.3 : 1};
}

}  // namespace

TrialData::TrialData(const LnCellProblem& p, Arena& arena)
    : squares_(static_cast<float*>(arena.Take(2 * kMostBlocks * sizeof(float)))) {
  std::bitset<kSlotCount> placed;
  for (const Direction direction : {kForward, kBackward}) {
    const Call& call = direction == kForward ? kSequenceForwardCall : kSequenceBackwardCall;
    for (const Call::Use* uses : {call.inputs, call.outputs}) {
      ForEachUse(p, uses, [&](Call::Use use) {
        if (placed[use.slot]) return;
        placed[use.slot] = true;
        const char type = TypeOf(p, use.slot);
        const int32_t dtype = type == 'T' ? p.dtype : type == 'P' ? LN_FLOAT32 : kFlags;
        const int64_t size = ElementsOf(p, call, use.slot);
        const int64_t bytes = size * (dtype == kFlags ? 1 : ElementBytes(dtype));
        void* const data = arena.TakeAligned(bytes);
        SetSlot(expected_, use.slot, data);
        if (uses == call.outputs) {
          results_.push_back({direction, use.slot, arena.TakeAligned(bytes), size, dtype});
        } else {
          const auto [centre, spread] = RangeOf(p, NameOf(p, use.slot));
          inputs_.push_back({data, size, dtype, centre, spread});
        }
      });
    }
  }
}

void TrialData::Fill(void* stream) const {
  const Kernel<FillArgs> kernel("making up the trial's data", FillKernel, kUsualThreads, 0);
  uint32_t seed = 0;
  for (const Input& in : inputs_) {
    kernel.Launch(BlocksFor(in.size), {in.data, in.size, in.dtype, in.centre, in.spread, ++seed},
                  stream);
  }
  // So that an element that is skipped cannot agree.
  for (const Result& out : results_) {
    kernel.Launch(BlocksFor(out.size), {out.candidate, out.size, out.dtype, NAN, 0, 0}, stream);
  }
}

LnCellTensors TrialData::Candidate(Direction direction) const {
  LnCellTensors t = expected_;
  for (const Result& out : results_) {
    if (out.direction == direction) SetSlot(t, out.slot, out.candidate);
  }
  return t;
}

double TrialData::Difference(Direction direction, void* stream) const {
  const Teams teams = Teams::Contiguous(kUsualThreads);
  const Kernel<CompareArgs> kernel("comparing the two loops", CompareKernel, teams.threads(),
                                   teams.SharedBytes(sizeof(float)));
  double largest = 0;
  for (const Result& out : results_) {
    if (out.direction != direction) continue;
    const int64_t blocks = BlocksFor(out.size);
    kernel.Launch(
        blocks, {GetSlot(expected_, out.slot), out.candidate, out.size, out.dtype, teams, squares_},
        stream);
    float squares[kMostBlocks][2];
    Download(squares, squares_, blocks * sizeof squares[0], stream);
    // The floor is for results that cancel to nothing, as some do with one unit.
    double errors = 0, expected = 1e-4 * out.size;
    for (int64_t i = 0; i < blocks; ++i) {
      errors += squares[i][0];
      expected += squares[i][1];
    }
    if (!std::isfinite(errors + expected)) return INFINITY;
    largest = std::max(largest, std::sqrt(errors / expected));
  }
  return largest;
}

}  // namespace ln::cuda
