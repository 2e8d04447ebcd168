"""The Keras cells, alone and inside Keras' wrappers."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.layers import RNN

from tests.support.compare import STATES
from tests.support.tf_helpers import (
    CELLS,
    assert_all_close,
    both_cells,
    native_ops,
    normal,
    op_counts,
    outputs_and_gradients,
    random_loss,
    randomize,
    variables,
)


def built(kind, units=5, features=3, dtype="float64", **options):
    cell = CELLS[kind](units, dtype=dtype, **options)
    cell.build((None, features))
    return randomize(cell)


def random_states(kind, dtype="float64"):
    return [normal(5 + i, (4, 5), dtype) for i in range(STATES[kind])]


@pytest.mark.parametrize(
    ("kind", "options"), [("lstm", {}), ("lstm", {"normalize_carry": True}), ("gru", {})]
)
def test_finite_differences_for_every_input_and_weight(kind, options):
    cell = built(kind, zoneout=0.2, **options)
    x, *states = inputs = [tf.Variable(t) for t in (normal(0, (4, 3)), *random_states(kind))]

    def loss():
        return random_loss(cell(x + 0, cell(x + 0, [s + 0 for s in states])[1]))

    with tf.GradientTape() as tape:
        value = loss()
    sources = [*inputs, *variables(cell)]
    for variable, gradient in zip(sources, tape.gradient(value, sources), strict=True):
        step = 1e-6 * normal(9, variable.shape)
        variable.assign_add(step)
        above = loss()
        variable.assign_sub(2 * step)
        below = loss()
        variable.assign_add(step)
        np.testing.assert_allclose(tf.reduce_sum(gradient * step), (above - below) / 2, rtol=1e-6)


@both_cells
@pytest.mark.parametrize(("rows", "op"), [(4, "LnLayersLayer"), (1, "LnLayersCellStep")])
def test_a_step_is_one_native_op_each_way(kind, rows, op):
    cell, inputs = built(kind), [t[:rows] for t in (normal(0, (4, 3)), *random_states(kind))]

    def step(x, *states):
        return cell(x, list(states))[1]

    both = native_ops(lambda: outputs_and_gradients(step, inputs, variables(cell)))
    assert both == {op: 1, f"{op}Grad": 1}
    arithmetic = set(op_counts(step, *inputs)) - {
        "Placeholder",
        "ReadVariableOp",
        "Identity",
        "NoOp",
    }
    assert arithmetic <= {"AddN", op, *(["MatMul"] if rows == 1 else ["Const", "StridedSlice"])}


@both_cells
def test_other_activations_use_the_fused_norm(kind):
    plain = built(kind)
    other = built(
        kind,
        activation=lambda x: 2 * tf.sigmoid(2 * x) - 1,
        recurrent_activation=lambda x: 1 / (1 + tf.exp(-x)),
    )
    x, states = normal(0, (4, 3)), random_states(kind)
    actual, expected = (
        outputs_and_gradients(lambda x, c=c: c(x, states), [x], variables(c))
        for c in (other, plain)
    )
    assert_all_close(actual, expected, 1e-11)
    assert set(native_ops(other, x, states)) == {"LnLayersNorm"}
    assert not np.allclose(built(kind, activation="relu")(x, states)[0], expected[0])


@both_cells
def test_dropout_is_one_mask_for_each_sequence(kind):
    cell = built(kind, features=20, dropout=0.5, recurrent_dropout=0.5, seed=1)
    layer, x = RNN(cell, dtype="float64"), normal(0, (4, 6, 20))

    def dropped():
        return outputs_and_gradients(lambda x: layer(x, training=True), [x])[1].numpy() == 0

    first, second = dropped(), dropped()
    assert (first == first[:, :1]).all()
    assert 0.2 < first.mean() < 0.8
    assert (first != second).any()
    assert_all_close(layer(x), RNN(built(kind, features=20), dtype="float64")(x), 0)


def test_stacks_and_bidirectional_train():
    keras.utils.set_random_seed(0)
    noise = {"dropout": 0.1, "recurrent_dropout": 0.1, "zoneout": 0.1}
    model = keras.Sequential(
        [
            keras.Input((None, 3)),
            keras.layers.Bidirectional(RNN(CELLS["gru"](8, **noise), return_sequences=True)),
            RNN([CELLS["lstm"](8, implementation=1, **noise), CELLS["gru"](6, **noise)]),
            keras.layers.Dense(1),
        ]
    )
    x = normal(0, (64, 4, 3), "float32")
    model.compile(keras.optimizers.Adam(0.02), "mse")
    losses = model.fit(x, x[:, -1, :1], epochs=15, verbose=0).history["loss"]
    assert losses[-1] < 0.5 * losses[0]


def test_weight_order():
    def names(kind, **options):
        return [w.path.split("/", 1)[1] for w in built(kind, **options).weights]

    own = ["kernel", "recurrent_kernel", "bias"]
    norms = [f"{n}_norm/{w}" for n in ("kernel", "recurrent", "state") for w in ("gamma", "beta")]
    assert names("lstm") == [*own, *norms, "kernel_offset/offset", "state_carry/normalized"]
    assert names("lstm", normalize_input=False) == [*own, *norms[2:], "state_carry/normalized"]
    assert names("gru", input_offset=False) == [*own, "kernel_norm/gamma", "recurrent_norm/gamma"]


@both_cells
def test_explicit_initialisers_are_obeyed(kind):
    constant = keras.initializers.Constant
    norms = {"norm_gamma_initializer": constant(3), "norm_beta_initializer": constant(4)}
    cell = CELLS[kind](2, bias_initializer="zeros", **norms)
    cell.build((None, 3))
    for weight in cell.trainable_weights[2:]:
        bias = [0, 0, 1, 1, 0, 0, 0, 0] if kind == "lstm" else 4
        assert (weight.numpy() == {"gamma": 3, "beta": 4, "bias": bias}[weight.name]).all()
    cell = CELLS[kind](2, bias_initializer="ones")
    cell.build((None, 3))
    assert (cell.bias.numpy() == 1).all()


@both_cells
def test_regularisers_and_freezing(kind):
    cell = built(
        kind, kernel_regularizer="l2", bias_regularizer="l1", recurrent_constraint="non_neg"
    )
    assert len(cell.losses) == 2
    assert cell.recurrent_kernel.constraint is not None
    assert not any(w.trainable for w in built(kind, trainable=False).weights)


@both_cells
@pytest.mark.parametrize(
    "options", [{"dropout": 1.5}, {"recurrent_dropout": -0.1}, {"zoneout": 2}, {"norm_epsilon": -1}]
)
def test_bad_options(kind, options):
    ((name, value),) = options.items()
    with pytest.raises(ValueError, match=f"{name} must be .* got {value}"):
        CELLS[kind](4, **options)


def test_the_gru_needs_reset_after():
    with pytest.raises(ValueError, match="reset_after must be True"):
        CELLS["gru"](4, reset_after=False)
