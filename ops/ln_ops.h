/* C interface to the layer-norm kernels.
 *
 * libln_layers_cpu and libln_layers_cuda export the same functions. Pointers are host memory for
 * the first and device memory for the second. Neither needs TensorFlow.
 *
 * Tensors are dense and row-major, and need only the alignment of their element type. "T" is the
 * problem's dtype. "P" is float64 when T is float64, and float32 otherwise: parameters, statistics
 * and all arithmetic are in P. Outputs may be uninitialised. The pointer of an empty tensor may be
 * NULL. Buffers must not overlap unless a comment allows it.
 *
 * Each struct that a caller passes starts with its `size`: zero the struct, then set that to its
 * sizeof. Any other size is an error, which catches a program that was compiled against another
 * version's header.
 *
 * Every function is thread-safe. With one library, instruction set and buffer alignment, results
 * are bit-identical from run to run, whatever the thread count.
 */
#ifndef LN_OPS_H_
#define LN_OPS_H_

#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#define LN_API __declspec(dllexport)
#else
#define LN_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Values of a problem's `dtype`. */
enum { LN_FLOAT32 = 0, LN_FLOAT64 = 1, LN_FLOAT16 = 2, LN_BFLOAT16 = 3 };

/* What the kernel functions return. On failure ln_last_error() says why. */
enum { LN_OK = 0, LN_INVALID_ARGUMENT = 1, LN_OUT_OF_MEMORY = 2, LN_DEVICE_ERROR = 3 };

/* The calling thread's last failure. Valid until its next call into the library. */
LN_API const char* ln_last_error(void);

/* CPU: the instruction set in use, such as "avx2", or NULL if LN_LAYERS_ISA names one that this
 * machine lacks. CUDA: the architectures compiled in. Touches no device. */
LN_API const char* ln_target(void);

/* Where a call runs. Zeros after the size, or a NULL runtime, means the calling thread or the
 * default stream. */
typedef struct LnRuntime {
  size_t size;

  /* CPU. `run_tasks` calls task(argument, i) once for each i in [0, count) and returns when all
   * have finished. They may run in any order, together or not; count is at most `threads`. */
  void (*run_tasks)(void* pool, int32_t count, void (*task)(void* argument, int32_t i),
                    void* argument);
  void* pool;
  int32_t threads;

  /* CUDA. Calls only enqueue work on `stream`: they neither allocate nor synchronise. */
  void* stream;
  /* Uninitialised scratch, 16-byte aligned, of the size that the matching *_workspace function
   * gives. The CPU library always asks for none. */
  void* workspace;
  size_t workspace_bytes;
} LnRuntime;

/* A `run_tasks` for an OpenMP runtime, in the CPU library only. The `pool` that goes with it is the
 * address of that runtime's GOMP_parallel, or on Windows, of its __kmpc_fork_call. */
LN_API void ln_run_tasks_on_openmp(void* pool, int32_t count,
                                   void (*task)(void* argument, int32_t i), void* argument);

/* A tensor seen as [outer, width, inner] and normalised along `width`. A "row" is one of the
 * outer × inner sets of `width` values. For the last axis, inner is 1.
 *
 *   layer norm:  y = gamma (x - mean) / sqrt(variance + epsilon) + beta
 *   RMS norm:    y = gamma x / sqrt(mean(x²) + epsilon) + beta
 */
typedef struct LnNormProblem {
  size_t size;
  int32_t dtype;
  int32_t rms;
  int64_t outer, width, inner;
  double epsilon;
} LnNormProblem;

typedef struct LnNormForwardTensors {
  size_t size;
  const void* x;        /* T [outer, width, inner] */
  const void* residual; /* T like x, or NULL. If given, x + residual, rounded to T, is normalised */
  const void* gamma;    /* P [width], or NULL for ones */
  const void* beta;     /* P [width], or NULL for zeros */
  void* y;              /* T like x. May be x itself */
  void* sum;            /* T like x, or NULL: receives x + residual. May be `residual` itself */
  void* stats;          /* P [2, outer, inner], or NULL: each row's mean (0 for RMS norm), then each
                           row's 1 / sqrt(variance + epsilon). Zeros when width is 0 */
} LnNormForwardTensors;

/* The mean in `stats` is rounded to P, which is too coarse for rows like 1e4 + noise. Backward
 * recovers the remainder as mean(x - stats mean).
 *
 * Any finite row is normalised correctly. If its 1 / sqrt(variance + epsilon) is outside 2^±50
 * (2^±400 in float64), it takes a slower path, and `stats` may not be able to hold that number. The
 * CPU library then stores 0 or infinity, and backward measures the row again with the problem's
 * epsilon. The CUDA library stores one that overflows times -2^-96 (-2^-768 in float64), and that
 * row's dx overflows. A row with a NaN or an infinity gives NaN, and changes no other row. */
typedef struct LnNormBackwardTensors {
  size_t size;
  const void* dy;    /* T [outer, width, inner] */
  const void* x;     /* T like dy: what was normalised (the sum, if there was a residual) */
  const void* gamma; /* P [width], or NULL */
  const void* stats; /* P [2, outer, inner], from the forward call */
  void* dx;          /* T like dy. May be dy itself */
  void* dgamma;      /* P [width], or NULL */
  void* dbeta;       /* P [width], or NULL */
} LnNormBackwardTensors;

/* Workspace sizes depend on the problem alone. They are 0 for an invalid problem. */
LN_API size_t ln_norm_forward_v2_workspace(const LnNormProblem* problem);
LN_API size_t ln_norm_backward_v2_workspace(const LnNormProblem* problem);

LN_API int ln_norm_forward_v2(const LnNormProblem* problem, const LnNormForwardTensors* tensors,
                              const LnRuntime* runtime);
LN_API int ln_norm_backward_v2(const LnNormProblem* problem, const LnNormBackwardTensors* tensors,
                               const LnRuntime* runtime);

#ifdef __cplusplus
}
#endif

#endif /* LN_OPS_H_ */
