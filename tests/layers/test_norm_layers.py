"""The Keras norm layers against the stock layers that they replace."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.layers import LayerNormalization, RMSNormalization

from ln_layers import FusedAddLayerNorm, FusedLayerNorm, FusedRMSNorm
from tests.support import reference
from tests.support.tf_helpers import (
    assert_all_close,
    both_paths,
    native_ops,
    normal,
    outputs_and_gradients,
    randomize,
    variables,
)

SHAPE = (2, 3, 4, 5)
EVERYTHING = {
    "epsilon": 0.1,
    "beta_initializer": "ones",
    "gamma_initializer": "zeros",
    "beta_regularizer": "l1",
    "gamma_regularizer": "l2",
    "beta_constraint": "non_neg",
    "gamma_constraint": "max_norm",
}


def results(layer, inputs, function=None):
    return outputs_and_gradients(function or layer, inputs, variables(layer))


@pytest.mark.filterwarnings("ignore:You passed `rms_scaling=True`")
@pytest.mark.parametrize(
    ("ours", "stock", "options"),
    [
        *[
            (FusedLayerNorm, LayerNormalization, options)
            for options in [
                *[{}, {"axis": 1}, {"axis": [1, 2, 3]}, {"axis": (3, 1)}, {"center": False}],
                *[{"scale": False}, {"rms_scaling": True}, EVERYTHING, {"dtype": "float64"}],
            ]
        ],
        (FusedRMSNorm, RMSNormalization, {}),
        (FusedRMSNorm, RMSNormalization, {"axis": [-2, -1], "epsilon": 0.1}),
    ],
)
def test_same_as_the_stock_layer(ours, stock, options):
    ours, stock = ours(name="norm", **options), stock(name="norm", **options)
    assert ours.get_config() == stock.get_config()
    x = normal(0, SHAPE, ours.compute_dtype)
    assert_all_close(ours(x), stock(x), 1e-5)
    assert [(w.path, w.shape) for w in ours.weights] == [(w.path, w.shape) for w in stock.weights]
    assert_all_close(results(randomize(ours), [x]), results(randomize(stock), [x]), 1e-5)
    assert_all_close(ours.losses, stock.losses, 1e-6)
    assert bool(native_ops(ours, x)) != ("rms_scaling" in options)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("kind", [FusedLayerNorm, FusedRMSNorm])
def test_mixed_precision_keeps_float32_parameters(kind, dtype):
    layer = kind(dtype=f"mixed_{dtype}", epsilon=1e-3)
    x = 300 * normal(0, (4, 64), dtype)  # Its squares overflow float16.
    layer.build(x.shape)
    randomize(layer)
    with tf.GradientTape() as tape:
        y = layer(x)
    exact, backward = reference.norm(x, *layer.get_weights(), rms=kind is FusedRMSNorm)
    assert y.dtype == dtype
    assert layer(tf.cast(x, tf.float32)).dtype == dtype
    assert np.mean(y.numpy() == tf.cast(exact, dtype).numpy()) > 0.99
    assert_all_close(tape.gradient(y, layer.weights[0]), backward(np.ones(x.shape))[1], 1e-5)


@pytest.mark.parametrize("kind", [FusedLayerNorm, FusedRMSNorm])
def test_masks_pass_through(kind):
    tokens = tf.constant([[1, 2, 0]])
    y = kind()(keras.layers.Embedding(3, 4, mask_zero=True)(tokens))
    np.testing.assert_array_equal(y._keras_mask, [[True, True, False]])


@both_paths
@pytest.mark.parametrize("return_sum", [False, True])
@pytest.mark.parametrize("axis", [-1, 1, (1, 3)])
def test_add_norm_is_add_then_norm(axis, return_sum, path):
    ours = FusedAddLayerNorm(axis, return_sum=return_sum, dtype="float64")
    stock = LayerNormalization(axis, dtype="float64")
    ours.build([SHAPE, SHAPE])
    stock.build(SHAPE)
    inputs = [normal(0, SHAPE), normal(1, SHAPE)]
    expected = results(
        randomize(stock), inputs, lambda a, b: (stock(a + b), a + b) if return_sum else stock(a + b)
    )
    randomize(ours)
    with path():
        for run in (results, tf.function(results)):
            assert_all_close(run(ours, inputs, lambda a, b: ours([a, b])), expected, 1e-9)
        assert_all_close(tf.function(ours)(inputs), expected[: 1 + return_sum], 1e-9)


def test_add_norm_merges_masks_as_add_does():
    embed = keras.layers.Embedding(3, 4, mask_zero=True)
    pair = [embed(tf.constant(tokens)) for tokens in ([[1, 0, 0]], [[0, 2, 0]])]
    for output in FusedAddLayerNorm(return_sum=True)(pair):
        np.testing.assert_array_equal(output._keras_mask, keras.layers.Add()(pair)._keras_mask)


@both_paths
@pytest.mark.parametrize("kind", [FusedLayerNorm, FusedRMSNorm, FusedAddLayerNorm])
def test_ragged_input_keeps_its_row_splits(kind, path):
    layer, values = kind(), normal(0, (5, 4), "float32")

    def call(x):
        return layer([x, x] if kind is FusedAddLayerNorm else x)

    def ragged_call(values):
        y = call(tf.RaggedTensor.from_row_splits(values, [0, 2, 2, 5]))
        np.testing.assert_array_equal(y.row_splits, [0, 2, 2, 5])
        return y.values

    def dense_call(values):
        return call(values[None])[0]

    with path():
        ragged_call(values)
        randomize(layer)
        expected = results(layer, [values], dense_call)
        assert_all_close(results(layer, [values], ragged_call), expected, 1e-6)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: FusedLayerNorm(epsilon=-1), ValueError, "epsilon must be .* got -1"),
        (lambda: FusedRMSNorm(epsilon=-1), ValueError, "epsilon must be .* got -1"),
        (lambda: FusedLayerNorm(axis=2)(tf.ones([2, 3])), ValueError, "axis 2 is out of range"),
        (lambda: FusedRMSNorm(axis=2)(tf.ones([2, 3])), ValueError, "axis 2 is out of range"),
        (lambda: FusedLayerNorm()(tf.ones([2, 3], tf.complex64)), TypeError, "got complex64"),
        (lambda: FusedRMSNorm()(tf.ones([2, 3], tf.complex64)), TypeError, "got complex64"),
        (lambda: FusedAddLayerNorm()(tf.ones([2, 3])), ValueError, r"the pair \[x, residual\]"),
        (lambda: FusedAddLayerNorm()([tf.ones([2, 3]), tf.ones([1, 3])]), ValueError, "one shape"),
        (lambda: FusedLayerNorm(0)(tf.ragged.constant([[1.0], []])), ValueError, "ragged axes"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make()
