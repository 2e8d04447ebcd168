// Tensors whose dtype is known only at run time. One kernel serves float32 and both 16-bit types,
// with a branch around each run of loads, conversions or stores. That cuts the build to a third.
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

// Moves a branch's code out of the usual path, whose jumps cost a lone warp dearly.
#define LN_RARELY(condition) __builtin_expect(static_cast<bool>(condition), 0)
#define LN_USUALLY(condition) __builtin_expect(static_cast<bool>(condition), 1)

namespace ln::cuda {

// Fetch gives an element's bits, and Value turns them into its value. A thread first waits for a
// load when it uses the result, so other work can go between the two.
template <class Element>
struct Storage {
  using T = Element;
  using P = Wide<T>;
  static constexpr bool kNarrow = sizeof(T) == 2;

  static LN_DEVICE P Fetch(const void* tensor, int64_t start, int i) {
    if constexpr (kNarrow) {
      return BitCast<P>(uint32_t{(static_cast<const uint16_t*>(tensor) + start)[i]});
    } else {
      return (static_cast<const T*>(tensor) + start)[i];
    }
  }
  static LN_DEVICE P Value(P fetched) {
    if constexpr (kNarrow) {
      return Widen(BitCast<T>(static_cast<uint16_t>(BitCast<uint32_t>(fetched))));
    } else {
      return fetched;
    }
  }
};

// Calls body(Storage<T>{}) for the T that `dtype` names, whose arithmetic must be in P.
template <class P, class Body>
LN_DEVICE void WithStorage(int32_t dtype, Body body) {
  if constexpr (std::is_same_v<P, double>) {
    body(Storage<double>{});
  } else if (dtype == LN_FLOAT32) {
    body(Storage<float>{});
  } else if (dtype == LN_FLOAT16) {
    body(Storage<__half>{});
  } else {
    body(Storage<__nv_bfloat16>{});
  }
}

// The same for a body that only calls Fetch, which does not tell the 16-bit types apart.
template <class P, class Body>
LN_DEVICE void WithStorageSize(int32_t dtype, Body body) {
  if constexpr (std::is_same_v<P, double>) {
    body(Storage<double>{});
  } else if (dtype == LN_FLOAT32) {
    body(Storage<float>{});
  } else {
    body(Storage<__half>{});
  }
}

}  // namespace ln::cuda

#endif  // LN_CELLS_CUDA_STORAGE_CUH_
