/* Version 0.1 of the cell interface, which ln_cells.h includes. These layouts and symbols never
 * change. Each field means what its namesake means in ln_cells.h; `last_h` is `new_h` there, and
 * `dlast_h` is `dnew_h`. On a GPU these calls run the stepwise loop, without TF32. */
#ifndef LN_CELLS_0_1_H_
#define LN_CELLS_0_1_H_

typedef struct LnCell {
  int32_t kind;
  int32_t dtype;
  int32_t normalize_input;
  int32_t normalize_carry;
  int32_t zoneout;
  int64_t batch;
  int64_t units;
  double epsilon;
} LnCell;

typedef struct LnCellParams {
  void* input_gamma;
  void* recurrent_gamma;
  void* bias;
  void* state_gamma;
  void* state_beta;
} LnCellParams;

typedef struct LnStepInputs {
  const void* xw;
  const void* hu;
  const void* h;
  const void* c;
  const void* zoneout;
  LnCellParams params;
} LnStepInputs;

typedef struct LnStepForward {
  LnStepInputs in;
  void* new_h;
  void* new_c;
} LnStepForward;

typedef struct LnStepBackward {
  LnStepInputs in;
  const void* dnew_h;
  const void* dnew_c;
  void* dxw;
  void* dhu;
  void* dh;
  void* dc;
  LnCellParams dparams;
} LnStepBackward;

LN_API size_t ln_step_forward_workspace(const LnCell* problem);
LN_API size_t ln_step_backward_workspace(const LnCell* problem);

LN_API int ln_step_forward(const LnCell* problem, const LnStepForward* tensors,
                           const LnContext* context);
LN_API int ln_step_backward(const LnCell* problem, const LnStepBackward* tensors,
                            const LnContext* context);

typedef struct LnSequence {
  LnCell cell;
  int64_t steps;
  int32_t time_major;
  int32_t reverse;
  int32_t zero_masked_output;
  int32_t return_sequences;
} LnSequence;

typedef struct LnSequenceInputs {
  const void* xw;
  const void* recurrent_kernel;
  const void* h;
  const void* c;
  const uint8_t* mask;
  const void* dropout;
  const void* zoneout;
  LnCellParams params;
} LnSequenceInputs;

typedef struct LnSequenceSaved {
  void* products;
  void* h;
  void* c;
} LnSequenceSaved;

typedef struct LnSequenceForward {
  LnSequenceInputs in;
  void* y;
  void* last_h;
  void* last_c;
  LnSequenceSaved saved;
} LnSequenceForward;

typedef struct LnSequenceBackward {
  LnSequenceInputs in;
  LnSequenceSaved saved;
  const void* dy;
  const void* dlast_h;
  const void* dlast_c;
  void* dxw;
  void* dhu;
  void* h_in;
  void* dh;
  void* dc;
  LnCellParams dparams;
} LnSequenceBackward;

LN_API size_t ln_sequence_forward_workspace(const LnSequence* problem);
LN_API size_t ln_sequence_backward_workspace(const LnSequence* problem);

LN_API int ln_sequence_forward(const LnSequence* problem, const LnSequenceForward* tensors,
                               const LnContext* context);
LN_API int ln_sequence_backward(const LnSequence* problem, const LnSequenceBackward* tensors,
                                const LnContext* context);

#endif /* LN_CELLS_0_1_H_ */
