// The optional instructions that both this processor and its system allow.
#ifndef LN_OPS_CPU_FEATURES_H_
#define LN_OPS_CPU_FEATURES_H_

namespace ln {

struct Features {
  bool avx2;    // with FMA and F16C
  bool avx512;  // F, BW, DQ and VL
  bool avx_vnni, avx512_vnni, avx512_bf16;
  bool neon_dot;
};

Features DetectFeatures();

// Whether AMX's bfloat16 products may run. Asking changes the whole process, so ask only at need.
bool EnableAmx();

}  // namespace ln

#endif  // LN_OPS_CPU_FEATURES_H_
