/* C interface to the layer-normalised LSTM and GRU kernels. The conventions of ops/ln_ops.h hold.
 *
 * B is the batch size, S the number of steps and H the number of units. G is 4H for the LSTM (gates
 * i, f, g, o) and 3H for the GRU (z, r, n). The GRU has no `c`: those pointers are ignored.
 *
 *   LSTM   i, f, g, o = LN(xw) input_gamma + LN(hu) recurrent_gamma + bias
 *          raw  = σ(f) c + σ(i) tanh(g)
 *          norm = LN(raw) state_gamma + state_beta
 *          h'   = σ(o) tanh(norm);   c' = norm if normalize_carry, else raw
 *
 *   GRU    a  = LN(xw) input_gamma + bias[0];   u = LN(hu) recurrent_gamma + bias[1]
 *          z  = σ(a_z + u_z);   r = σ(a_r + u_r)
 *          h' = z h + (1 - z) tanh(a_n + r u_n)
 *
 * With zoneout weight k, the new h is k h + (1 - k) h'.
 */
#ifndef LN_CELLS_H_
#define LN_CELLS_H_

#include "ops/ln_ops.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Values of a problem's `kind`. */
enum { LN_LSTM = 0, LN_GRU = 1 };

/* Values of a problem's `zoneout`: what the `zoneout` tensor holds. */
enum {
  LN_ZONEOUT_NONE = 0,
  LN_ZONEOUT_SCALAR = 1, /* one weight for everything */
  LN_ZONEOUT_EACH = 2    /* a weight for each unit, row and step */
};

/* Values of a problem's `recurrence`: how a GPU runs a sequence. The CPU library has one loop. */
enum {
  LN_RECURRENCE_STEPWISE = 0, /* a product and a launch for each step */
  LN_RECURRENCE_RESIDENT = 1, /* one launch with the weights on chip if they fit, else stepwise */
  /* As the variable LN_LAYERS_RECURRENCE says. By default resident if it won the trial that
   * ln_sequence_prepare ran on this card, and otherwise stepwise. The first sequence call of a
   * class of problem fixes the choice for the process, so a recorded call never goes stale. */
  LN_RECURRENCE_AUTO = 2,
  /* As the variable says, and by default stepwise. The loops round differently, and no timing has a
   * say here, so every process gets the same bits. */
  LN_RECURRENCE_REPEATABLE = 3
};

/* One step after its two matrix products, or a whole sequence.
 *
 * Each step of a sequence computes hu = (h dropout) recurrent_kernel, and then the cell.
 *
 * A masked step keeps the state. Its output is zero with zero_masked_output, and otherwise the
 * row's previous output, which is zero before the row's first unmasked step. What xw and reset hold
 * at a masked step reaches no result, even if it is NaN.
 *
 * At an unmasked step with `reset`, the row starts from a zero state, and no gradient goes further
 * back.
 */
typedef struct LnCellProblem {
  size_t size;
  int32_t kind;
  int32_t dtype;
  int32_t normalize_input; /* if 0, xw is used as it is, and input_gamma is ignored */
  int32_t normalize_carry; /* LSTM only */
  int32_t zoneout;
  int32_t allow_tf32; /* whether a GPU may round the factors of a float32 product to TF32 */
  int64_t batch;
  int64_t units; /* at least 1 */
  double epsilon;

  /* A single step ignores these. */
  int64_t steps;
  int32_t time_major; /* if set, every [B, S, ...] below is [S, B, ...] */
  /* Read xw, mask, reset and zoneout from the last step to the first. As in Keras, y is in the
   * order of computation: y[:, 0] comes from xw[:, S - 1]. dxw, dhu and h_in line up with xw. */
  int32_t reverse;
  int32_t zero_masked_output;
  int32_t return_sequences; /* if 0, y and dy are [B, H]: the last output, zero when S is 0 */
  /* 0, or K >= 1. Backward keeps, for each row, the largest norm that has come in so far: that of
   * (dnew_h, dnew_c), or of one step's dy where that step's output is the state. The gradient that
   * an unmasked step gives its old (h, c) is scaled down to a norm of at most K times that. A
   * gradient that is within the bound, or not finite, is left as it is. A reset does not lower the
   * bound. */
  double max_gradient_growth;
  int64_t recurrence;
} LnCellProblem;

/* The tensors of all four calls. Each call ignores those that it has no use for.
 *
 * A single step has no S axis, takes `hu` in place of `recurrent_kernel`, and has no dropout, mask,
 * reset, y, saved_*, dy or h_in. Its `dh` leaves out the path through hu. */
typedef struct LnCellTensors {
  size_t size;

  /* Both directions read these. */
  const void* xw;               /* T [B, S, G] */
  const void* hu;               /* T [B, G] */
  const void* recurrent_kernel; /* T [H, G] */
  const void* h;                /* T [B, H], the initial state */
  const void* c;                /* T [B, H] */
  const void* zoneout;          /* T [], or [B, S, H] */
  const void* dropout;          /* T [B, H], already scaled; or NULL */
  const uint8_t* mask;          /* [B, S], 0 at masked steps; or NULL */
  const uint8_t* reset;         /* [B, S], not 0 where the state is first zeroed; or NULL */
  const void* input_gamma;      /* P [G] */
  const void* recurrent_gamma;  /* P [G] */
  const void* bias;             /* P [G] for the LSTM, [2, G] for the GRU */
  const void* state_gamma;      /* P [H], LSTM only */
  const void* state_beta;       /* P [H], LSTM only */

  /* Forward writes these. */
  void* y;     /* T [B, S, H] */
  void* new_h; /* T [B, H], the last state */
  void* new_c; /* T [B, H] */

  /* What forward keeps for backward, or all NULL to keep nothing. Forward writes every element, but
   * only the sizes are fixed. They line up with xw, so that backward can work in place. */
  void* saved_products; /* T, B S G elements */
  void* saved_h;        /* T, B S H elements */
  void* saved_c;        /* T, B S H elements */

  /* Backward reads these. */
  const void* dy;     /* T like y */
  const void* dnew_h; /* T [B, H] */
  const void* dnew_c; /* T [B, H] */

  /* Backward writes these. The first three are zero at masked steps. The recurrent kernel's
   * gradient is left to the caller: it is h_inᵀ dhu, over all B S rows. See ln_matmul_v2. */
  void* dxw;          /* T like xw. In a sequence, may be xw itself */
  void* dhu;          /* T like xw. May be saved_products itself */
  void* h_in;         /* T [B, S, H]: h dropout. May be saved_h itself */
  void* dh;           /* T [B, H] */
  void* dc;           /* T [B, H] */
  void* dinput_gamma; /* P, each like its parameter */
  void* drecurrent_gamma;
  void* dbias;
  void* dstate_gamma;
  void* dstate_beta;
} LnCellTensors;

LN_API size_t ln_step_forward_v2_workspace(const LnCellProblem* problem);
LN_API size_t ln_step_backward_v2_workspace(const LnCellProblem* problem);
LN_API size_t ln_sequence_forward_v2_workspace(const LnCellProblem* problem);
LN_API size_t ln_sequence_backward_v2_workspace(const LnCellProblem* problem);

LN_API int ln_step_forward_v2(const LnCellProblem* problem, const LnCellTensors* tensors,
                              const LnRuntime* runtime);
LN_API int ln_step_backward_v2(const LnCellProblem* problem, const LnCellTensors* tensors,
                               const LnRuntime* runtime);
LN_API int ln_sequence_forward_v2(const LnCellProblem* problem, const LnCellTensors* tensors,
                                  const LnRuntime* runtime);
LN_API int ln_sequence_backward_v2(const LnCellProblem* problem, const LnCellTensors* tensors,
                                   const LnRuntime* runtime);

/* Does what the sequence calls on this problem must not: on a GPU it creates the cuBLAS handle, and
 * for LN_RECURRENCE_AUTO runs the trial of the two loops. The first call for a card and a class of
 * problem may allocate and synchronise, and later ones only look up the result. It needs no
 * workspace, and does nothing on a CPU or while the stream is being captured. */
LN_API int ln_sequence_prepare(const LnCellProblem* problem, const LnRuntime* runtime);

/* Which loop each trial so far chose, and why, a line each. Valid until the calling thread's next
 * call into the library. Touches no device. */
LN_API const char* ln_recurrence_report(void);

/* The loop that the calling thread's last sequence call ran on a GPU: "resident", "stepwise", or
 * "stepwise (<why>)" if the resident one was chosen but could not run. Empty before the first, and
 * in the CPU library. Valid until the thread's next sequence call. */
LN_API const char* ln_last_recurrence(void);

/* Values of a matmul's `form`. R is `rows`, K is `a_columns` and N is `c_columns`. */
enum {
  LN_A_B = 0,  /* c [R, N] = a [R, K] b [K, N], such as xw */
  LN_A_BT = 1, /* c [R, N] = a [R, K] bᵀ, with b [N, K], such as the gradient of x */
  LN_AT_B = 2  /* c [K, N] = aᵀ b, with a [R, K] and b [R, N], such as a kernel's gradient */
};

/* The products around a sequence, whose B S steps are the rows. A masked row reaches no result,
 * even if it holds NaN, and on a CPU takes no arithmetic. Its row of c, if it has one, is zero.
 *
 * On a GPU this is cuBLAS without TF32, and never LnRuntime.product. */
typedef struct LnMatmulProblem {
  size_t size;
  int32_t dtype; /* LN_FLOAT32 or LN_FLOAT64 */
  int32_t form;
  int64_t masked; /* whether there is a mask */
  int64_t rows, a_columns, c_columns;
} LnMatmulProblem;

typedef struct LnMatmulTensors {
  size_t size;
  const void* a;
  const void* b;
  const uint8_t* mask; /* [R], 0 at masked rows */
  void* c;
} LnMatmulTensors;

LN_API size_t ln_matmul_v2_workspace(const LnMatmulProblem* problem);
LN_API int ln_matmul_v2(const LnMatmulProblem* problem, const LnMatmulTensors* tensors,
                        const LnRuntime* runtime);

/* Like ln_sequence_prepare, with no trial. */
LN_API int ln_matmul_prepare(const LnMatmulProblem* problem, const LnRuntime* runtime);

#include "cells/ln_cells_0_1.h"

#ifdef __cplusplus
}
#endif

#endif /* LN_CELLS_H_ */
