/* Version 0.1 of the norm interface, which ln_ops.h includes. These layouts and symbols never
 * change. Each field means what the field of that name means in ln_ops.h. */
#ifndef LN_OPS_0_1_H_
#define LN_OPS_0_1_H_

typedef struct LnContext {
  void (*run_tasks)(void* pool, int32_t count, void (*task)(void* argument, int32_t i),
                    void* argument);
  void* pool;
  int32_t threads;
  void* stream;
  void* workspace;
  size_t workspace_bytes;
  int (*product)(void* product_state, const LnProduct* product);
  void* product_state;
} LnContext;

typedef struct LnNorm {
  int32_t dtype;
  int32_t rms;
  int64_t outer, width, inner;
  double epsilon;
} LnNorm;

typedef struct LnNormForward {
  const void* x;
  const void* residual;
  const void* gamma;
  const void* beta;
  void* y;
  void* sum;
  void* stats;
} LnNormForward;

typedef struct LnNormBackward {
  const void* dy;
  const void* x;
  const void* gamma;
  const void* stats;
  void* dx;
  void* dgamma;
  void* dbeta;
} LnNormBackward;

LN_API size_t ln_norm_forward_workspace(const LnNorm* problem);
LN_API size_t ln_norm_backward_workspace(const LnNorm* problem);

LN_API int ln_norm_forward(const LnNorm* problem, const LnNormForward* tensors,
                           const LnContext* context);
LN_API int ln_norm_backward(const LnNorm* problem, const LnNormBackward* tensors,
                            const LnContext* context);

#endif /* LN_OPS_0_1_H_ */
