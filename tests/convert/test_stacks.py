"""A converted `RNN([cell, cell])` against Keras' loop."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import ln_layers
from ln_layers import LayerNormGRUCell, LayerNormLSTMCell
from tests.conformance import converted as stored
from tests.convert.support import TOKENS, X, assert_same_outputs, chain, converted, reloaded
from tests.support.compare import assert_close
from tests.support.tf_helpers import ROOT, native_ops


def stack(noise=None, **kwargs):
    cells = [LayerNormLSTMCell(3, **noise or {}), LayerNormGRUCell(4, **noise or {})]
    return layers.RNN(cells, **kwargs)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"return_sequences": True},
        {"return_sequences": True, "go_backwards": True},
        {"return_sequences": True, "zero_output_for_mask": True},
    ],
    ids=lambda options: "+".join(options),
)
def test_outputs_and_nested_states_under_a_mask(options):
    rnn = stack(return_state=True, **options)
    model = chain(layers.Embedding(10, 6, mask_zero=True), rnn, x=TOKENS)
    copy = converted(model, TOKENS)
    keras.tree.assert_same_structure(copy(TOKENS), model(TOKENS))

    state = [[X[:, 0, :3], X[:, 1, :3]], [X[:, 2, :4]]]
    old, new = (r(X, initial_state=state, mask=TOKENS > 0) for r in (rnn, copy.layers[-1]))
    for expected, actual in zip(*map(keras.tree.flatten, (old, new)), strict=True):
        assert_close(actual, expected, 2e-5)


def test_one_sequence_op_for_each_cell():
    cells = [LayerNormGRUCell(3), LayerNormLSTMCell(5), LayerNormLSTMCell(4)]
    copy = converted(chain(layers.RNN(cells)))
    assert native_ops(copy, tf.constant(X)) == {"LnLayersMatmul": 3, "LnLayersSequence": 3}
    with pytest.raises(ValueError, match="initial_state must hold 3 cells' states, got 1"):
        copy.layers[1](X, initial_state=[X[:, 0, :3]])


def test_a_stack_of_one():
    converted(chain(layers.RNN([LayerNormLSTMCell(5)], return_state=True)))


def test_stateful():
    model = keras.Sequential([keras.Input(batch_shape=X.shape), stack(stateful=True)])
    copy = converted(model)
    assert_same_outputs(model, copy, -X)


def test_each_call_draws_the_dropout_masks_that_the_loop_draws():
    model = chain(stack({"dropout": 0.3, "recurrent_dropout": 0.3, "dropconnect": 0.3, "seed": 1}))
    copy = ln_layers.convert(model)
    first, second = (copy(X, training=True) for _ in range(2))
    assert not np.allclose(first, second)
    for actual in (first, second):
        assert_close(actual, model(X, training=True), 2e-5)


def test_files_move_between_the_loop_and_the_sequence_ops(tmp_path):
    def stock():
        rnn = stack(return_sequences=True)
        return chain(layers.Bidirectional(rnn), stack(), layers.Dense(2))

    model, file = stock(), tmp_path / "model.weights.h5"
    copy = converted(model)
    assert type(reloaded(copy, tmp_path).layers[2]) is type(copy.layers[2])
    for source, target in ((copy, stock()), (model, ln_layers.convert(stock()))):
        source.save_weights(file)
        target.load_weights(file)
        assert_same_outputs(source, target, X)


def test_the_stored_stacks_open():
    assert stored.check(ROOT / "tests/conformance/fixtures/0.2-converted", "0.2") == 1
