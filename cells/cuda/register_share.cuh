// The share of share.cuh for the usual rows. Its kUnits units stay in registers, and so do their
// parameters and those gradients, for the whole launch.
#ifndef LN_CELLS_CUDA_REGISTER_SHARE_CUH_
#define LN_CELLS_CUDA_REGISTER_SHARE_CUH_

#include "cells/cuda/row_team.cuh"
#include "cells/cuda/share.cuh"

namespace ln::cuda {

template <class Cell, Direction kDirection, int kFields, int kUnits>
class RegisterShare {
  using Quad = Pack<float, 4>;
  static constexpr int kQuads = ParameterQuads(kKinds[Cell::kKind]);
  static constexpr bool kParks = ParksParameters(kDirection, kUnits);

 public:
  using P = float;

  struct Unit {
    RegisterShare& share;
    int slot, first, offset, nearest;
    bool present;

    LN_DEVICE float& operator[](int field) const { return share.fields_[slot][field]; }
    LN_DEVICE float Parameter(int i) const {
      const Quad quad = share.Parameters(slot, i / 4);
      return quad.at[i % 4];
    }

    template <int N>
    LN_DEVICE void AddGradients(int from, const float (&terms)[N]) const {
      LN_UNROLLED(i, N) share.gradients_[slot][from + i] += terms[i];
    }
  };

  // `shared` is the team's own shared memory, of TeamBytes.
  LN_DEVICE RegisterShare(const Job& job, int thread, int threads, int barrier, uint4* shared,
                          float* sums)
      : job_(job),
        team_(thread, threads, barrier, shared),
        first_(thread / kWarp * kWarp * kUnits + thread % kWarp),
        parked_(reinterpret_cast<Quad*>(shared) + kTeamSumBytes / sizeof(Quad) +
                thread / kWarp * kWarp * kUnits * kQuads + thread % kWarp),
        sums_(sums) {
    ForEach([&, this](Unit unit) LN_INLINED {
      LN_UNROLLED(q, kQuads) {
        Quad quad = {};
        LN_UNROLLED(i, 4) {
          if (4 * q + i >= Cell::kParameters + Cell::kGates) break;
          quad.at[i] = ReadParameter<Cell>(job, 4 * q + i, unit.first + unit.offset);
        }
        Parameters(unit.slot, q) = quad;
      }
    });
  }

  LN_DEVICE int First() const { return first_; }

  // A thread's units are a warp apart, so their addresses differ by a constant.
  template <class Body>
  LN_DEVICE void ForEach(Body body) {
    LN_UNROLLED(slot, kUnits) {
      const int index = first_ + slot * kWarp;
      body(Unit{*this, slot, first_, slot * kWarp, std::min(index, job_.units - 1),
                index < job_.units});
    }
  }

  template <int K>
  LN_DEVICE void Sum(float (&values)[K]) {
    team_.Sum(values);
  }
  LN_DEVICE bool Any(bool flag) const { return team_.Any(flag); }

  LN_DEVICE void StartGradients(bool resume) {
    ForEach([&, this](Unit unit) LN_INLINED {
      LN_UNROLLED(i, Cell::kParameters) {
        gradients_[unit.slot][i] =
            resume && unit.present ? sums_[i * job_.units + unit.first + unit.offset] : 0;
      }
    });
  }
  LN_DEVICE void StoreGradients() {
    ForEach([&, this](Unit unit) LN_INLINED {
      LN_UNROLLED(i, Cell::kParameters) {
        if (unit.present)
          sums_[i * job_.units + unit.first + unit.offset] = gradients_[unit.slot][i];
      }
    });
  }

 private:
  LN_DEVICE Quad& Parameters(int slot, int quad) {
    if constexpr (kParks) {
      return parked_[(slot * kQuads + quad) * kWarp];
    } else {
      return parameters_[slot][quad];
    }
  }

  const Job& job_;
  RowTeam team_;
  const int first_;
  Quad* const parked_;
  float* const sums_;
  float fields_[kUnits][kFields], gradients_[kUnits][Cell::kParameters];
  Quad parameters_[kUnits][kQuads];
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_REGISTER_SHARE_CUH_
