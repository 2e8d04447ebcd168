# libln_layers_jax: the kernels as XLA custom calls. XLA's interface for those is in C, and accepts
# handlers that were built on older headers. So one file serves every jaxlib from that one on.
set(LN_XLA_INCLUDE "" CACHE PATH "jaxlib's include folder. Without it, JAX's adapter is left out")
if(LN_XLA_INCLUDE)
  ln_add_library(ln_layers_jax ops/xla/norm_handlers.cc cells/xla/cell_handlers.cc)
  target_include_directories(ln_layers_jax SYSTEM PRIVATE ${LN_XLA_INCLUDE})
  # It only unpacks arguments, and more optimisation would double its build time.
  target_compile_options(ln_layers_jax PRIVATE -O1 -Wno-missing-field-initializers -Wno-sign-compare)
endif()
