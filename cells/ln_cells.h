/* C interface to the layer-normalised LSTM and GRU kernels. The conventions of ops/ln_ops.h hold.
 *
 * B is the batch size, S the number of steps, H the number of units and Y the width of h. G is 4H
 * for the LSTM (gates i, f, g, q) and 3H for the GRU (z, r, n). An axis s is S with
 * return_sequences, and absent without. Below, xw includes the input_offset.
 *
 *   LN_LSTM   i, f, g, q = LN(xw) input_gamma + LN(hu) recurrent_gamma + bias
 *             raw  = σ(f) c + σ(i) tanh(g)
 *             norm = LN(raw) state_gamma + state_beta, clipped to ±cell_clip
 *             h'   = σ(q) tanh(norm);   c' = norm if normalize_carry, else raw
 *
 *   LN_GRU    a  = LN(xw) input_gamma + bias[0];   u = LN(hu) recurrent_gamma + bias[1]
 *             z  = σ(a_z + u_z);   r = σ(a_r + u_r)
 *             h' = z h + (1 - z) tanh(a_n + r u_n)
 *
 *   LN_LSTM_SUM     as LN_LSTM, with i, f, g, q = LN(xw + hu) gate_gamma + bias
 *   LN_LSTM_GATES   the same, with a norm for each gate
 *   LN_GRU_SUM      z, r, n = LN(xw + hu) gate_gamma + bias
 *                   h' = σ(z) h + (1 - σ(z)) tanh(σ(r) n)
 *
 * With a projection, h' is then multiplied by projection_kernel. With zoneout weight k,
 * the new h is k h + (1 - k) h'.
 */
#ifndef LN_CELLS_H_
#define LN_CELLS_H_

#include "ops/ln_ops.h"

#ifdef __cplusplus
extern "C" {
#endif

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
 * Within a sequence or a layer the states stay in P, and only the products' factors and results are
 * rounded to T. `wide_state` keeps c in P between calls too.
 *
 * A masked step keeps the state. Its output is zero with zero_masked_output, and otherwise the
 * row's previous output, which is zero before the row's first unmasked step. What xw and reset hold
 * at a masked step reaches no result, even if it is NaN.
 *
 * At an unmasked step with `reset`, the row starts from a zero state, and no gradient goes further
 * back.
 *
 * With `reverse`, y is in the order of computation, as in Keras: y[:, 0] comes from xw[:, S - 1].
 * Every other tensor lines up with xw.
 *
 * With max_gradient_growth K, backward keeps for each row the largest norm that has come in so far:
 * that of dnew_states, or of one step's dy where that step's output is the state. The gradient that
 * an unmasked step gives its old states is scaled down to a norm of at most K times that. A
 * gradient that is within the bound, or not finite, is left as it is. A reset does not lower the
 * bound.
 *
 * Forward writes every element of the saved tensors that it is given, and backward needs them all.
 * What backward writes for each step is zero at the masked ones. Some gradients are left to the
 * caller, as sums over all B S rows (see ln_matmul_v2): the recurrent kernel's is h_inᵀ dhu, the
 * projection's is projection_inᵀ dprojected, and the input_offset's is the sum of dxw. A single
 * step has no S axis, and its gradient of h leaves out the path through hu.
 */
#include "cells/ln_cell_structs.h"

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

/* The whole layer: a sequence whose xw is x kernel, with the gradients of x and of every weight. F
 * is the number of features, and what x holds at a masked step reaches no result.
 *
 * `saved` has room for a record of W numbers for each row and step, and is written only for the
 * unmasked ones. Without `compact`, each row's records are in its own part, so a caller may split
 * the batch differently for the two calls. With it they are packed together, and the rest of the
 * memory is never touched. L is S, but never comes before B.
 *
 * A CPU keeps all the products inside the time loop. A GPU makes them around it, and its records
 * are not a CPU's. So it saves nothing, and backward first runs forward again, unless `compact` has
 * the value below. ln_sequence_prepare serves these too. */
enum { LN_COMPACT_ON_ONE_DEVICE = 2 }; /* the caller runs both calls on the same device */
LN_API size_t ln_layer_forward_v2_workspace(const LnCellProblem* problem);
LN_API size_t ln_layer_backward_v2_workspace(const LnCellProblem* problem);
LN_API int ln_layer_forward_v2(const LnCellProblem* problem, const LnCellTensors* tensors,
                               const LnRuntime* runtime);
LN_API int ln_layer_backward_v2(const LnCellProblem* problem, const LnCellTensors* tensors,
                                const LnRuntime* runtime);

/* A layer's forward pass with 8-bit matrices, in float32 and on a CPU. It takes either `kernel`, or
 * `feature_scales`, `kernel_codes` and `kernel_scales`.
 *
 * Element (k, j) of a matrix is codes[j / 16][k / 4][j % 16][k % 4] scales[j]. The axes N and M are
 * G and Y over 16, and f, y and h are F, Y and H over 4, all rounded up. X is 16. Codes past the
 * matrix's edge reach no result. Every processor reads this layout in place.
 *
 * Each row a of a left factor gets the scale s = max(|a[k]|, |a[2k] + a[2k + 1]|, 1e-30) / 127, and
 * the codes round(a / s), with ties to even. Bounding the pairs keeps x86's 16-bit sums from
 * saturating. The product is (the exact sum of the codes' products) scales[j] s, with the same bits
 * on every processor. A row that is not finite gives a row of NaN. The depth is at most 65,536. */
LN_API size_t ln_int8_forward_v2_workspace(const LnCellProblem* problem);
LN_API int ln_int8_forward_v2(const LnCellProblem* problem, const LnCellTensors* tensors,
                              const LnRuntime* runtime);

/* As the two below, for 8 bits: "avx512_vnni", "avx512bw", "avx_vnni", "avx2", "asimddp" or "none".
 * In the CPU library only. */
LN_API const char* ln_int8_instructions(void);
LN_API const char* ln_int8_problem(void);

/* What a CPU's bfloat16 products run on, by its name in /proc/cpuinfo: "amx_bf16", "avx512_bf16" or
 * "none". */
LN_API const char* ln_bfloat16_instructions(void);

/* They are checked at first use, and the next best replace those that fail. This says which failed,
 * or is empty. In the CPU library only. */
LN_API const char* ln_bfloat16_problem(void);

/* Does what the sequence calls on this problem must not: on a GPU it creates the cuBLAS handle, and
 * for LN_RECURRENCE_AUTO runs the trial of the two loops. The first call for a card and a class of
 * problem may synchronise, and later ones only look up the result. It does nothing on a CPU or
 * while the stream is being captured. There is one handle for each device, so a caller must use one
 * CUDA context for each, as the frameworks do.
 *
 * The trial's memory is the runtime's workspace, since cudaMalloc and cudaFree can deadlock a
 * process that drives several cards. The first function gives its size for the current card, which
 * is 0 once the choice is made. A caller that cannot spare that much passes none, and gets the
 * stepwise loop. */
LN_API size_t ln_sequence_prepare_workspace(const LnCellProblem* problem);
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
 * On a GPU this is cuBLAS without TF32. */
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

#ifdef __cplusplus
}
#endif

#endif /* LN_CELLS_H_ */
