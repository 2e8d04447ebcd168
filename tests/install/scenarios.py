"""What a user does in a new process. Each imports ln_layers itself, since that is under test."""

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


def import_only():
    """Returns the modules imported, and how many devices could still be configured."""
    import tensorflow as tf

    import ln_layers  # noqa: F401

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.threading.set_intra_op_parallelism_threads(1)  # Both raise once devices exist.
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    return set(sys.modules), len(tf.config.list_logical_devices("CPU"))


def fit_with_xla(compile_first):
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
