"""What a user does in a new process. Each imports ln_layers itself, since that is under test."""

import os
import sys

import numpy as np

from tests.support import reference
from tests.support.compare import assert_close

X = np.random.default_rng(0).normal(size=(4, 3, 5)).astype("float32")


def native_op_types(graph):
    definition = graph.as_graph_def()
    nodes = [*definition.node, *(n for f in definition.library.function for n in f.node_def)]
    return {node.op for node in nodes if node.op.startswith("LnLayers")}


def use(platform=None):
    """Checks a norm and an RNN. Returns `info()`, the package's path and whether our ops ran."""
    import tensorflow as tf

    real, sys.platform = sys.platform, platform or sys.platform
    import ln_layers

    sys.platform = real
    assert_close(ln_layers.FusedLayerNorm()(X), reference.norm(X)[0], 2e-5)
    gru = ln_layers.LayerNormGRU(2, return_sequences=True)
    y = gru(X)
    kernel, recurrent_kernel, bias, input_gamma, recurrent_gamma, offset = gru.get_weights()
    params = {"bias": bias, "input_gamma": input_gamma, "recurrent_gamma": recurrent_gamma}
    xw = X @ kernel + offset
    expected = reference.sequence("gru", xw, recurrent_kernel, [np.zeros((4, 2))], params)
    assert_close(y, expected[0], 2e-5)
    graph = tf.function(ln_layers.layer_norm, autograph=False).get_concrete_function(X).graph
    return {**ln_layers.info(), "file": ln_layers.__file__, "ran": bool(native_op_types(graph))}


def _traced_then_compiled():
    import tensorflow as tf

    import ln_layers

    inner = tf.function(ln_layers.layer_norm, autograph=False).get_concrete_function(X)
    assert native_op_types(inner.graph)
    inner(tf.constant(X))  # Running a graph closes XLA's own registry.
    return tf.function(lambda x: inner(x), jit_compile=True, autograph=False)(X)


def compile_a_traced_function():
    """Only the kernel itself can ask for the adapter here. Returns `info()`."""
    import ln_layers

    assert_close(_traced_then_compiled(), reference.norm(X)[0], 2e-5)
    return ln_layers.info()


def use_xla_on(platform):
    import tensorflow as tf

    import ln_layers

    sys.platform = platform
    ln_layers._backends.tensorflow.adapters.xla.describe.cache_clear()
    y = tf.function(ln_layers.layer_norm, jit_compile=True, autograph=False)(X)
    assert_close(y, reference.norm(X)[0], 2e-5)
    _traced_then_compiled()


def count_threads(setting):
    """Returns how many threads a large norm starts, in this process and in a fork of it."""
    import tensorflow as tf

    import ln_layers

    tf.config.threading.set_intra_op_parallelism_threads(setting)  # After our import.
    x = np.random.default_rng(0).normal(size=(2048, 512)).astype("float32")
    expected, tensor = reference.norm(x)[0], tf.constant(x)
    ln_layers.layer_norm(tensor[:1])  # TensorFlow starts its own.

    def started():
        before = set(os.listdir("/proc/self/task"))
        for _ in range(20):
            y = ln_layers.layer_norm(tensor)
        assert_close(y, expected, 2e-5)
        return len(set(os.listdir("/proc/self/task")) - before)

    in_parent = started()
    if not (child := os.fork()):
        try:
            os._exit(started())
        finally:
            os._exit(99)
    return in_parent, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def import_only():
    """Returns the modules imported, and how many devices could still be configured."""
    import tensorflow as tf

    import ln_layers  # noqa: F401

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.threading.set_intra_op_parallelism_threads(1)  # Both raise once devices exist.
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    return set(sys.modules), len(tf.config.list_logical_devices("CPU"))


def fit_with_xla(compile_first=False):
    """Returns `info()`, the losses, and whether Keras kept XLA on."""
    import keras
    import tensorflow as tf

    if compile_first:
        tf.function(lambda x: x + 1, jit_compile=True, autograph=False)(X)
    import ln_layers

    keras.utils.set_random_seed(0)
    stack = [ln_layers.FusedLayerNorm(), ln_layers.LayerNormGRU(1, normalize_input=False)]
    model = keras.Sequential([keras.Input(X.shape[1:]), *stack])
    model.compile(keras.optimizers.SGD(0.05), "mse", jit_compile=True)
    losses = model.fit(X, X[:, -1, :1], epochs=4, verbose=0).history["loss"]

    expected = reference.norm(X)[0]
    assert_close(tf.function(ln_layers.layer_norm, jit_compile=True)(X), expected, 2e-5)
    with ln_layers.standard_ops():
        inner = tf.function(ln_layers.layer_norm)
        inner(X)
        assert_close(tf.function(lambda x: inner(x), jit_compile=True)(X), expected, 2e-5)
    return ln_layers.info(), losses, model.jit_compile
