// Tensors whose dtype is known only at run time. One kernel then serves float32 and both 16-bit
// types for a predicated instruction or two an element, which cuts the build to a third.
#ifndef LN_CELLS_CUDA_STORAGE_CUH_
#define LN_CELLS_CUDA_STORAGE_CUH_

#include "ops/cuda/elements.cuh"

#define LN_UNROLLED(i, n) _Pragma("unroll") for (int i = 0; i < (n); ++i)
// For lambdas. One that was not inlined would take the registers that it captures to memory.
#ifdef __CUDACC__
#define LN_INLINED __attribute__((always_inline))
#else
#define LN_INLINED
#endif

namespace ln::cuda {

// Fetch gives an element's bits, and Value turns them into its value. A thread first waits for a
// load when it uses the result, so other work can go between the two.
template <class P>
struct Storage;

template <>
struct Storage<double> {
  static constexpr int32_t kWide = LN_FLOAT64;
  int32_t dtype;

  LN_DEVICE char* At(const void* tensor, int64_t i) const {
    return static_cast<char*>(const_cast<void*>(tensor)) + i * 8;
  }
  LN_DEVICE double Fetch(const void* row, int i) const {
    return static_cast<const double*>(row)[i];
  }
  LN_DEVICE double Value(double bits) const { return bits; }
  LN_DEVICE double Round(double value) const { return value; }
  LN_DEVICE void Put(void* row, int i, double value) const { static_cast<double*>(row)[i] = value; }
};

template <>
struct Storage<float> {
  static constexpr int32_t kWide = LN_FLOAT32;
  int32_t dtype;

  LN_DEVICE bool narrow() const { return dtype != LN_FLOAT32; }

  LN_DEVICE char* At(const void* tensor, int64_t i) const {
    return static_cast<char*>(const_cast<void*>(tensor)) + i * (narrow() ? 2 : 4);
  }
  LN_DEVICE float Fetch(const void* row, int i) const {
    const void* from = At(row, i);
    return BitCast<float>(narrow() ? uint32_t{*static_cast<const uint16_t*>(from)}
                                   : *static_cast<const uint32_t*>(from));
  }
  LN_DEVICE float Value(float fetched) const {
    const uint32_t bits = BitCast<uint32_t>(fetched);
    const float half = Widen(BitCast<__half>(static_cast<uint16_t>(bits)));
    return dtype == LN_FLOAT16 ? half : BitCast<float>(bits << (narrow() ? 16 : 0));
  }
  LN_DEVICE uint32_t Bits(float value) const {
    const uint32_t half = BitCast<uint16_t>(Narrow<__half>(value));
    const uint32_t brain = BitCast<uint16_t>(Narrow<__nv_bfloat16>(value));
    return dtype == LN_FLOAT16 ? half : narrow() ? brain : BitCast<uint32_t>(value);
  }
  LN_DEVICE float Round(float value) const { return Value(BitCast<float>(Bits(value))); }
  LN_DEVICE void Put(void* row, int i, float value) const {
    void* to = At(row, i);
    const uint32_t bits = Bits(value);
    if (narrow()) *static_cast<uint16_t*>(to) = static_cast<uint16_t>(bits);
    if (!narrow()) *static_cast<uint32_t*>(to) = bits;
  }
};

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_STORAGE_CUH_
