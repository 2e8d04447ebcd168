"""Derivatives that tests/backends/pairs lacks: traced, in training, and those that are refused."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

import ln_layers
from ln_layers._backends.tensorflow import native
from tests.conformance.table import PLAIN, SHAPE, TABLE, each
from tests.support.tf_helpers import (
    LAYERS,
    assert_all_close,
    both_cells,
    both_paths,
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


def forward_mode(call, x, weights):
    primals = [x, *weights]
    tangents = [normal(i, primal.shape) for i, primal in enumerate(primals)]
    with tf.autodiff.ForwardAccumulator(primals, tangents) as accumulator:
        y = call(x)
    return accumulator.jvp(y)


def recomputed(call, x, weights):
    return outputs_and_gradients(tf.recompute_grad(call), [x], weights)


def compare(method, call, weights, graph):
    run = functools.partial(method, call, normal(1, SHAPE), weights)
    with ln_layers.standard_ops():
        expected = run()
    assert all(np.any(value) for value in tf.nest.flatten(expected))
    assert_all_close((tf.function(run, autograph=False) if graph else run)(), expected, 1e-9)


@each(PLAIN)
@pytest.mark.parametrize("method", [penalty, forward_mode, recomputed])
@pytest.mark.sampled(3)
def test_derivatives_in_a_graph(entry, method):
    if method is forward_mode and not entry.is_norm:
        pytest.skip("TensorFlow has no forward mode through a traced loop")
    module, call = entry.make()
    compare(method, call, variables(module), graph=True)


@each([entry for entry in TABLE if entry.is_guarded])
@both_paths
@pytest.mark.parametrize(
    ("method", "graph"), [(penalty, True), (penalty, False), (forward_mode, False)]
)
@pytest.mark.sampled(3)
def test_a_stated_guard_has_no_other_derivative(entry, method, graph, path):
    module, call = entry.make()
    run = functools.partial(method, call, normal(1, SHAPE), variables(module))
    with path(), pytest.raises((NotImplementedError, LookupError), match="max_gradient_growth"):
        (tf.function(run, autograph=False) if graph else run)()


@both_cells
@pytest.mark.parametrize("return_sequences", [False, True])
@pytest.mark.parametrize("part", ["layer", "sequence"])
def test_second_order_with_every_sequence_option(kind, return_sequences, part, monkeypatch):
    monkeypatch.setitem(native.LOOP, "cpu", part)
    options = {"go_backwards": True, "recurrent_dropout": 0.3, "dropout": 0.3, "zoneout": 0.3}
    if kind == "lstm":
        options |= {"projection_units": 3 if return_sequences else None, "input_offset": True}
    layer = LAYERS[kind](
        4, return_sequences=return_sequences, return_state=True, seed=1, dtype="float64", **options
    )
    layer.build(SHAPE)
    mask = tf.constant([[1, 1, 1], [1, 0, 1], [0, 0, 0], [1, 1, 0]]) > 0

    def call(x):
        layer.cell.seed_generator.state.assign([1, 0])
        state = [x[:, 0, :width] for width in layer.cell._spec.state_widths]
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
