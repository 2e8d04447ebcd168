/* Written by scripts/write_tables.py from ln_layers/_spec/tables.py. */
// clang-format off
/* Values of a problem's `kind`, each with its states, and then its params. */
enum {
  LN_LSTM, /* h [B, Y], c [B, H]; input_gamma [G], recurrent_gamma [G], bias [G], state_gamma [H], state_beta [H] */
  LN_GRU, /* h [B, Y]; input_gamma [G], recurrent_gamma [G], bias [2, G] */
  LN_LSTM_SUM, /* h [B, Y], c [B, H]; gate_gamma [G], bias [G], state_gamma [H], state_beta [H] */
  LN_LSTM_GATES, /* h [B, Y], c [B, H]; gate_gamma [G], bias [G], state_gamma [H], state_beta [H] */
  LN_GRU_SUM, /* h [B, Y]; gate_gamma [G], bias [G] */
};

typedef struct LnCellProblem {
  size_t size;
  int32_t kind;
  int32_t dtype;
  int32_t normalize_input; /* if 0, input_gamma is ignored, and xw has no norm */
  int32_t normalize_carry; /* whether an LSTM's new c is normalised */
  int32_t zoneout; /* an LN_ZONEOUT_* value */
  int32_t allow_tf32; /* whether a GPU may round a float32 product's factors to TF32 */
  int64_t batch;
  int64_t units; /* at least 1 */
  double epsilon;
  double cell_clip; /* 0, or the bound on an LSTM's normalised c */
  int64_t steps; /* a single step ignores the fields from here to `compact` */
  int64_t projection; /* 0, or Y, for an LSTM whose h is projected */
  int32_t time_major; /* if set, every [B, S, ...] is [S, B, ...] */
  int32_t reverse; /* whether to go from the last step to the first */
  int32_t zero_masked_output;
  int32_t return_sequences; /* if 0, y is the last output, or zero when S is 0 */
  double max_gradient_growth; /* 0, or the guard's K, at least 1 */
  int64_t recurrence; /* an LN_RECURRENCE_* value */
  int64_t features; /* only a layer reads this field and the one below */
  int64_t compact; /* whether `saved` may mix the rows */
  int64_t wide_state; /* whether an LSTM's c, its gradient and its saved copy are P, not T */
} LnCellProblem;

/* What each call reads and writes. Those with ? may be NULL.
 *   step_forward: states params zoneout xw hu input_offset? carry? -> new_states
 *   step_backward: states params zoneout xw hu dnew_states input_offset? carry? -> dstates dparams dxw dhu
 *   sequence_forward: states params zoneout xw recurrent_kernel dropout? mask? reset? input_offset? projection_kernel carry? -> y new_states saved_products? saved_states?
 *   sequence_backward: states params zoneout xw recurrent_kernel dropout? mask? dy dnew_states saved_products saved_states reset? input_offset? projection_kernel carry? -> dstates dparams dxw dhu h_in projection_in dprojected
 *   layer_forward: states params zoneout x kernel recurrent_kernel dropout? mask? reset? input_offset? projection_kernel carry? -> y new_states saved?
 *   layer_backward: states params zoneout x kernel recurrent_kernel dropout? mask? reset? input_offset? projection_kernel carry? dy dnew_states saved -> dstates dparams dx? dkernel? drecurrent_kernel? dprojection_kernel dinput_offset?
 *   int8_forward: states params zoneout x kernel? feature_scales? kernel_codes? kernel_scales? recurrent_codes recurrent_scales projection_codes projection_scales dropout? mask? reset? input_offset? carry? -> y new_states
 * The type C is P with wide_state, and otherwise T.
 */
typedef struct LnCellTensors {
  size_t size;
  const void* states[2]; /* T, C; the initial ones */
  const void* params[5]; /* P */
  const void* xw; /* T [B, S, G] */
  const void* input_offset; /* P [G]; added to xw */
  const void* hu; /* T [B, G] */
  const void* recurrent_kernel; /* T [Y, G] */
  const void* projection_kernel; /* T [H, Y]; only with a projection */
  const void* zoneout; /* T [B, S, Y]; or a scalar, as the problem says */
  const void* dropout; /* T [B, Y]; already scaled */
  const uint8_t* mask; /* [B, S]; 0 at masked steps */
  const uint8_t* reset; /* [B, S]; not 0 where the state is first zeroed */
  void* y; /* T [B, s, Y] */
  void* new_states[2]; /* T, C */
  void* saved_products; /* T [B, S, G]; opaque */
  void* saved_states[2]; /* T, C; opaque, for every step */
  const void* dy; /* T [B, s, Y] */
  const void* dnew_states[2]; /* T, C */
  void* dstates[2]; /* T, C */
  void* dparams[5]; /* P */
  void* dxw; /* T [B, S, G]; may be xw itself */
  void* dhu; /* T [B, S, G]; may be saved_products itself */
  void* h_in; /* T [B, S, Y]; h dropout; may be saved_states[0] itself */
  void* projection_in; /* T [B, S, H]; what was projected */
  void* dprojected; /* T [B, S, Y]; the gradient of what that gave */
  const void* carry; /* P scalar; replaces normalize_carry, which it turns on if above 0.5 */
  const void* x; /* T [B, S, F] */
  const void* kernel; /* T [F, G] */
  void* saved; /* T [B, L, W]; opaque */
  void* dx; /* T [B, S, F] */
  void* dkernel; /* T [F, G] */
  void* drecurrent_kernel; /* T [Y, G] */
  void* dprojection_kernel; /* T [H, Y] */
  void* dinput_offset; /* P [G] */
  const void* feature_scales; /* P [F]; x is multiplied by these before kernel_codes */
  const int8_t* kernel_codes; /* [N, f, X, 4]; with its scales, in place of kernel */
  const void* kernel_scales; /* P [G] */
  const int8_t* recurrent_codes; /* [N, y, X, 4] */
  const void* recurrent_scales; /* P [G] */
  const int8_t* projection_codes; /* [M, h, X, 4]; only with a projection */
  const void* projection_scales; /* P [Y] */
} LnCellTensors;
