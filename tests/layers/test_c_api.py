"""What the ops do for themselves, since TensorFlow's C API does not: shapes, memory and threads."""

import concurrent.futures

import numpy as np
import pytest
import tensorflow as tf

import ln_layers
from ln_layers._backends.tensorflow import native
from tests.support import reference
from tests.support.compare import assert_close
from tests.support.tf_helpers import assert_all_close, normal, randomize, variables


def our_ops(graph):
    return [op for op in graph.get_operations() if op.type.startswith("LnLayers")]


def traced_gradients(layer, spec, with_x):
    """The function gives the gradients, and every output of our ops."""

    def gradients(x):
        with tf.GradientTape() as tape:
            tape.watch([x] * with_x)
            y = layer([x, x] if isinstance(layer, ln_layers.FusedAddLayerNorm) else x)
        found = tape.gradient(y, [*variables(layer), *[x] * with_x], tf.sin(y))
        return found, [output for op in our_ops(x.graph) for output in op.outputs]

    return tf.function(gradients, autograph=False).get_concrete_function(spec)


LAYERS = {
    "norm": lambda: ln_layers.FusedLayerNorm(axis=1),
    "add": ln_layers.FusedAddLayerNorm,
    "lstm": lambda: ln_layers.LayerNormLSTM(6, projection_units=4, return_sequences=True),
    "gru": lambda: ln_layers.LayerNormGRU(6),
}


@pytest.mark.parametrize(
    ("name", "way"), [*((name, "layer") for name in LAYERS), ("lstm", "sequence")]
)
def test_static_shapes_are_those_that_the_kernels_give(name, way, monkeypatch):
    monkeypatch.setitem(native.LOOP, "cpu", way)
    layer, x = LAYERS[name](), normal(0, (7, 3, 5), "float32")
    layer([x, x] if name == "add" else x)
    function = traced_gradients(layer, tf.TensorSpec([None, 3, 5]), with_x=name != "gru")
    assert len(our_ops(function.graph)) == 2
    for output, result in zip(function.structured_outputs[1], function(x)[1], strict=True):
        # Only the batch, the statistics' rows and the opaque buffers' lengths are open.
        allowed = [[None if size == 7 else size for size in result.shape], [2, None, None]]
        allowed += [[None]] * (output.dtype == tf.uint8 or way == "sequence")
        assert output.shape.is_compatible_with(result.shape)
        assert output.shape.as_list() in allowed


def test_a_gradient_that_the_tape_does_not_want_is_not_computed():
    layer, x = ln_layers.LayerNormLSTM(4, dtype="float64"), normal(0, (2, 3, 5))
    layer.build(x.shape)
    randomize(layer)
    without, with_x = (traced_gradients(layer, x, with_x) for with_x in (False, True))
    assert [b"dx" in our_ops(f.graph)[-1].get_attr("unread") for f in (without, with_x)] == [
        True,
        False,
    ]
    with ln_layers.standard_ops(), tf.GradientTape() as tape:
        y = layer(x)
    assert_all_close(without(x)[0], tape.gradient(y, variables(layer), tf.sin(y)), 1e-10)


def test_large_outputs_share_no_memory_with_what_is_still_in_use():
    x = normal(0, (4096, 512), "float32")
    expected = reference.norm(x.numpy()[::64])[0]

    @tf.function(autograph=False)
    def kept_and_dropped(x):
        kept = 2 * x
        return kept, ln_layers.layer_norm(kept, epsilon=4e-3), ln_layers.layer_norm(-x)

    for _ in range(3):
        results = [ln_layers.layer_norm(x), ln_layers.layer_norm(-x), *kept_and_dropped(x)]
        wanted = expected, -expected, 2 * x[::64], expected, -expected
        for result, value in zip(results, wanted, strict=True):
            assert_close(result[::64], np.asarray(value), 2e-5)


def test_concurrent_calls_of_one_kernel_with_different_shapes():
    inputs = [normal(rows, (rows, 256), "float32") for rows in (3, 500, 700, 900)]
    expected = [ln_layers.layer_norm(x).numpy() for x in inputs]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(ln_layers.layer_norm, inputs * 25))
    for result, wanted in zip(results, expected * 25, strict=True):
        np.testing.assert_array_equal(result, wanted)
