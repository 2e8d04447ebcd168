"""Helpers for the tests that use TensorFlow."""

import collections
import contextlib
import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import ln_layers
from tests.support.compare import assert_close

ROOT = Path(__file__).parents[2]
CELLS = {"lstm": ln_layers.LayerNormLSTMCell, "gru": ln_layers.LayerNormGRUCell}
LAYERS = {"lstm": ln_layers.LayerNormLSTM, "gru": ln_layers.LayerNormGRU}

both_cells = pytest.mark.parametrize("kind", list(CELLS))
both_paths = pytest.mark.parametrize(
    "path", [contextlib.nullcontext, ln_layers.standard_ops], ids=["native", "standard"]
)


def normal(seed, shape, dtype="float64"):
    return tf.cast(np.random.default_rng(seed).normal(size=shape), dtype)


def variables(module):
    """The tf.Variables of a Keras layer or a Sonnet module."""
    if isinstance(module, keras.Layer):
        return [weight._value for weight in module.trainable_weights]
    return list(module.trainable_variables)


def randomize(module, seed=0):
    """Moves every weight off its initial value, where a wrong gradient can look right."""
    rng = np.random.default_rng(seed)
    for variable in variables(module):
        centre = 0.7 if "gamma" in variable.name or "scale" in variable.name else 0
        variable.assign(tf.cast(rng.normal(centre, 0.3, variable.shape), variable.dtype))
    return module


def random_loss(outputs):
    """A sum whose gradient with respect to each output is random, and the same on every call."""
    terms = (tf.cast(y, tf.float64) for y in tf.nest.flatten(outputs))
    return tf.add_n([tf.reduce_sum(y * _weights_like(y, i)) for i, y in enumerate(terms)])


def _weights_like(y, seed):
    # In integers, since a graph may reorder float sums, which moves the sine of a large angle.
    index = tf.range(tf.size(y, tf.int64))
    angle = (index * index * 12989 + index * 78233 + seed + 1) % 10007
    return tf.reshape(tf.sin(tf.cast(angle, tf.float64)), tf.shape(y))


def outputs_and_gradients(function, inputs, weights=()):
    """The outputs, then the gradients of random_loss for the inputs and the weights."""
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        outputs = function(*inputs)
        loss = random_loss(outputs)
    return [*tf.nest.flatten(outputs), *tape.gradient(loss, [*inputs, *weights])]


def assert_all_close(actual, expected, tolerance, scale=0.0):
    pairs = zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True)
    for index, (a, b) in enumerate(pairs):
        assert a is not None, f"result {index} is None"
        assert_close(a, b, tolerance, f"result {index}", scale)


def op_counts(function, *arguments):
    """How often each op type stands in the traced function, loop bodies included."""
    graph = tf.function(function).get_concrete_function(*arguments).graph.as_graph_def()
    nodes = [*graph.node, *(node for f in graph.library.function for node in f.node_def)]
    return collections.Counter(node.op for node in nodes)


def native_ops(function, *arguments):
    return {op: n for op, n in op_counts(function, *arguments).items() if op.startswith("LnLayers")}


def reference_params(cell):
    """A Keras cell's weights as tests.support.reference takes them."""
    params = {"recurrent_gamma": cell.recurrent_norm.gamma.numpy()}
    if cell.normalize_input:
        params["input_gamma"] = cell.kernel_norm.gamma.numpy()
    if isinstance(cell, ln_layers.LayerNormGRUCell):
        bias = cell.bias.numpy() if cell.use_bias else np.zeros((2, 3 * cell.units))
        return {**params, "bias": bias}
    offsets = [cell.bias, cell.recurrent_norm.beta, getattr(cell.kernel_norm, "beta", None)]
    return {
        **params,
        "bias": sum(offset.numpy() for offset in offsets if offset is not None),
        "state_gamma": cell.state_norm.gamma.numpy(),
        "state_beta": cell.state_norm.beta.numpy(),
    }


def offset_of(cell):
    return cell.kernel_offset.offset.numpy() if cell.normalize_input else 0


def run_python(*arguments, **environment):
    """Runs Python from the repository's root, and returns what it printed."""
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
