# libln_layers_tensorflow: the ops, on TensorFlow's C API. The adapter_* files are not built here.
ln_add_library(ln_layers_tensorflow ops/tensorflow/norm_ops.cc cells/tensorflow/cell_ops.cc)
target_compile_options(ln_layers_tensorflow PRIVATE -O2 -Wno-missing-field-initializers)
