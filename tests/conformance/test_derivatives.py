"""Each way of differentiating gives on the native ops what it gives on standard ops."""

import contextlib
import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

import ln_layers
from tests.conformance.table import RARER, SHAPE, TABLE, each
from tests.support.tf_helpers import (
    LAYERS,
    assert_all_close,
    both_cells,
    normal,
    outputs_and_gradients,
    random_loss,
    randomize,
    variables,
)


def penalty(call, x, weights):
    """The gradient of a function of every first gradient."""

    def first_gradients(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = random_loss(tf.nest.map_structure(tf.sin, call(x)))
        return [g * g for g in tape.gradient(loss, [x, *weights])]

    return outputs_and_gradients(first_gradients, [x], weights)


def jacobians(call, x, weights, vectorize=True):
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = call(x)[:, -1, :2]
    options = {"experimental_use_pfor": vectorize}
    return [tape.jacobian(y, weights[0], **options), tape.batch_jacobian(y, x, **options)]


def forward_mode(call, x, weights):
    primals = [x, *weights]
    tangents = [normal(i, primal.shape) for i, primal in enumerate(primals)]
    with tf.autodiff.ForwardAccumulator(primals, tangents) as accumulator:
        y = call(x)
    return accumulator.jvp(y)


def mapped(function, x, vectorize):
    if vectorize:
        return tf.vectorized_map(function, x[:, None])
    return tf.nest.map_structure(lambda *rows: tf.stack(rows), *map(function, x[:, None]))


def per_example_outputs(call, x, weights, vectorize=True):
    return mapped(call, x, vectorize)


def per_example_gradients(call, x, weights, vectorize=True):
    return mapped(lambda row: outputs_and_gradients(call, [row], weights), x, vectorize)


def recomputed(call, x, weights):
    return outputs_and_gradients(tf.recompute_grad(call), [x], weights)


VECTORIZED = (jacobians, per_example_outputs, per_example_gradients)


def compare(method, call, weights, graph, steps=SHAPE[1]):
    x = normal(1, SHAPE)[:, :steps]
    with ln_layers.standard_ops():
        expected = method(call, x, weights, *[False] * (method in VECTORIZED))
    assert all(np.any(value) for value in tf.nest.flatten(expected))

    def run():
        return method(call, x, weights)

    assert_all_close((tf.function(run, autograph=False) if graph else run)(), expected, 1e-9)


@each(TABLE, slow=RARER)
@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
@pytest.mark.parametrize("method", [penalty, forward_mode, recomputed])
@pytest.mark.sampled(12)
def test_derivatives(entry, method, graph):
    if method is forward_mode and graph and not entry.is_norm:
        pytest.skip("TensorFlow has no forward mode through a traced loop")
    module, call = entry.make()
    if not entry.is_guarded or method is recomputed:
        return compare(method, call, variables(module), graph)
    for path in (contextlib.nullcontext, ln_layers.standard_ops):
        run = functools.partial(method, call, normal(1, SHAPE), variables(module))
        with path(), pytest.raises((NotImplementedError, LookupError), match="max_gradient_growth"):
            (tf.function(run, autograph=False) if graph else run)()


@each(TABLE, slow=RARER)
@pytest.mark.parametrize("graph", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_jacobians(entry, graph):
    module, call = entry.make()
    compare(jacobians, call, variables(module), graph, steps=2)


@each(TABLE, slow=RARER)
def test_vectorized_map(entry):
    module, call = entry.make()
    # TensorFlow cannot vectorise the gradient of the loop around a cell, stock or ours.
    method = per_example_outputs if entry.is_stepped else per_example_gradients
    compare(method, call, variables(module), graph=False)


@both_cells
@pytest.mark.parametrize("return_sequences", [False, True])
def test_second_order_with_every_sequence_option(kind, return_sequences):
    options = {"go_backwards": True, "recurrent_dropout": 0.3, "dropout": 0.3, "zoneout": 0.3}
    layer = LAYERS[kind](
        4, return_sequences=return_sequences, return_state=True, seed=1, dtype="float64", **options
    )
    layer.build(SHAPE)
    mask = tf.constant([[1, 1, 1], [1, 0, 1], [0, 0, 0], [1, 1, 0]]) > 0

    def call(x):
        layer.cell.seed_generator.state.assign([1, 0])
        state = [x[:, 0, :4]] * len(layer.state_size)
        return layer(x, initial_state=state, mask=mask, training=True)

    compare(penalty, call, variables(randomize(layer)), graph=False)


@pytest.mark.parametrize("options", [{"axis": 1}, {"axis": (0, 2)}, {"scale": False}], ids=str)
def test_second_order_through_a_traced_norm(options):
    layer = ln_layers.FusedLayerNorm(dtype="float64", **options)
    stock = keras.layers.LayerNormalization(dtype="float64", **options)
    for norm in (layer, stock):
        norm.build(SHAPE)
    x = normal(1, SHAPE)
    expected = penalty(randomize(stock), x, variables(stock))
    assert_all_close(penalty(tf.function(randomize(layer)), x, variables(layer)), expected, 1e-9)
