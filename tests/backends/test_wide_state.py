"""In 16 bits the state stays in float32, so slow units do not stall."""

import keras
import numpy as np
import pytest

import ln_layers
from tests.backends.support import (
    BACKEND,
    CELLS,
    LAYERS,
    Wrapper,
    array,
    both_cells,
    both_paths,
    differentiate,
    framework,
    reference_sequence,
    tensor,
)

BATCH, FEATURES = 2, 16
NO_QR = {"recurrent_initializer": "glorot_uniform"}  # A stock cell's fails in 16 bits.
both_widths = pytest.mark.parametrize("dtype", ["bfloat16", "float16"])


def error(actual, expected):
    actual, expected = (np.concatenate([np.ravel(v) for v in side]) for side in (actual, expected))
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def slow_input(steps, dtype, speed=0.01):
    level, phase = np.random.default_rng(0).normal(size=(2, BATCH, 1, FEATURES))
    return tensor(level + np.sin(3 * phase + speed * np.arange(steps)[:, None]), dtype)


def dtypes(values):
    return [keras.backend.standardize_dtype(value.dtype) for value in keras.tree.flatten(values)]


def errors(kind, dtype, path, speed, steps=1000, units=128):
    """Those of the last output and of the weights' gradient, with the default initial weights."""
    keras.utils.set_random_seed(0)
    layer = LAYERS[kind](units, return_state=True, dtype=f"mixed_{dtype}")
    x = slow_input(steps, dtype, speed)
    layer.build(x.shape)
    dy = tensor(np.random.default_rng(1).normal(size=(BATCH, units)), dtype)
    zeros = layer.get_initial_state(BATCH)
    expected = reference_sequence(layer, x, zeros, dy, zeros)[0]

    def call(x):
        return layer(x)[0]

    graph = framework.function(call, autograph=False) if BACKEND == "tensorflow" else call
    with path():
        (y,), _, gradients = differentiate(layer, graph, [x], [dy])
    wanted = [expected[2][key] for key in gradients]
    return error([y], expected[0][:1]), error(gradients.values(), wanted)


@both_cells
@both_widths
@both_paths
@pytest.mark.parametrize("speed", [0, 0.01], ids=["constant", "sine"])
@pytest.mark.sampled(1)
def test_a_thousand_steps(kind, dtype, path, speed):
    output, gradient = errors(kind, dtype, path, speed)
    assert output < 0.01
    assert gradient < 0.02


def by_cell(cell, x, policy):
    states = [tensor(np.zeros((BATCH, 8)), cell.compute_dtype)] * 2  # A 16-bit c is accepted.
    for t in range(x.shape[1]):
        _, states = cell(x[:, t], states)
    return states


def passed_back(layer, x):
    states = None
    for part in keras.ops.split(x, 4, 1):
        _, *states = layer(part, initial_state=states)
    return keras.tree.flatten(states)


def stateful(layer, x):
    for part in keras.ops.split(x, 4, 1):
        _, *states = layer(part)
    for variable, state in zip(layer.states, states, strict=True):
        np.testing.assert_array_equal(array(variable.value), array(state))
    return states


def own(cell, policy, **options):
    layer = ln_layers.LayerNormLSTM(8, return_state=True, dtype=policy, **options)
    layer.build((BATCH, None, FEATURES))
    layer.cell.set_weights(cell.get_weights())
    return layer


def stock(cell, policy, **options):
    return keras.layers.RNN(cell, return_state=True, dtype=policy, **options)


def in_a_model(cell, x, policy):
    given = [keras.Input((None, FEATURES)), keras.Input((8,)), keras.Input((8,))]
    model = keras.Model(given, own(cell, policy)(given[0], initial_state=given[1:])[1:])
    assert dtypes(model.outputs) == [cell.compute_dtype, "float32"]
    states = [keras.ops.zeros((BATCH, 8))] * 2
    for part in keras.ops.split(x, 4, 1):
        states = model([part, *states])
    return states


WAYS = {
    "cell": by_cell,
    "passed back": lambda cell, x, policy: passed_back(own(cell, policy), x),
    "unrolled": lambda cell, x, policy: passed_back(own(cell, policy, unroll=True), x),
    "stateful": lambda cell, x, policy: stateful(own(cell, policy, stateful=True), x),
    "model": in_a_model,
    "RNN": lambda cell, x, policy: passed_back(stock(cell, policy), x),
    "stateful RNN": lambda cell, x, policy: stateful(stock(cell, policy, stateful=True), x),
    "user's cell": lambda cell, x, policy: passed_back(
        stock(Wrapper(cell, dtype=policy), policy), x
    ),
    "stack": lambda cell, x, policy: passed_back(
        stock(
            keras.layers.StackedRNNCells(
                [cell, keras.layers.LSTMCell(3, dtype=policy, **NO_QR)], dtype=policy
            ),
            policy,
        ),
        x,
    )[:2],
    "Bidirectional": lambda cell, x, policy: passed_back(
        keras.layers.Bidirectional(own(cell, policy), dtype=policy), x
    )[:2],
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("policy", ["mixed_bfloat16", "float16"])
@both_paths
@pytest.mark.sampled(4 if BACKEND == "jax" else len(WAYS))
def test_c_is_never_rounded(way, policy, path):
    """With no gains the gates are constants, so c has a closed form, to float32's precision."""
    cell = CELLS["lstm"](8, norm_gamma_initializer="zeros", dtype=policy)
    cell.build((BATCH, FEATURES))
    with path():
        h, c = WAYS[way](cell, slow_input(8, "float32"), policy)
    assert dtypes([h, c]) == [cell.compute_dtype, "float32"]
    terms = cell.bias, cell.kernel_norm.beta, cell.recurrent_norm.beta
    i, f, g, _ = np.split(sum(array(term.value) for term in terms), 4)
    i, f = 1 / (1 + np.exp(-i)), 1 / (1 + np.exp(-f))
    expected = i * np.tanh(g) * sum(f**t for t in range(8))
    assert error([array(c)], [np.tile(expected, (BATCH, 1))]) < 1e-5


def test_a_users_cell_gets_its_integers_unrounded():
    class OddOrEven(Wrapper):
        def call(self, x, states, training=False):
            return self.inner(x % 2, states)

    cell = CELLS["lstm"](8, dtype="mixed_bfloat16")
    layer = stock(OddOrEven(cell, dtype="mixed_bfloat16"), "mixed_bfloat16")
    large, small = (array(layer(np.full((BATCH, 2, 1), n, "int32"))[0]) for n in (1001, 1))
    np.testing.assert_array_equal(large, small)


def test_an_unrolled_gru_keeps_h_wide():
    x = slow_input(12, "bfloat16")
    plain, unrolled = (LAYERS["gru"](8, unroll=u, dtype="mixed_bfloat16") for u in (False, True))
    expected = plain(x)
    unrolled.build(x.shape)
    unrolled.set_weights(plain.get_weights())
    np.testing.assert_array_equal(array(unrolled(x)), array(expected))


@pytest.mark.skipif(BACKEND != "tensorflow", reason="only TensorFlow's files hold the states")
def test_a_stateful_layer_with_16_bit_variables_is_stored(tmp_path):
    x, tf = slow_input(3, "float32"), framework
    model = tf.Module()
    model.layer = layer = ln_layers.LayerNormLSTM(8, stateful=True, dtype="float16")
    layer(x)
    model.run = tf.function(layer, input_signature=[tf.TensorSpec(x.shape)], autograph=False)
    path = tf.train.Checkpoint(model).write(tmp_path / "checkpoint")
    tf.saved_model.save(model, tmp_path / "saved")
    expected = array(layer(x))
    tf.train.Checkpoint(model).read(path).assert_consumed()
    assert error([array(layer(x))], [expected]) < 2e-3
    saved = tf.saved_model.load(tmp_path / "saved")
    np.testing.assert_array_equal(array(saved.run(x)), expected)
