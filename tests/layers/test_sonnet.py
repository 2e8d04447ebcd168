import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

import ln_layers
from tests.support import reference
from tests.support.tf_helpers import (
    assert_all_close,
    both_cells,
    native_ops,
    normal,
    outputs_and_gradients,
    randomize,
    variables,
)

ours = ln_layers.sonnet
CORES = {"lstm": ours.LayerNormLSTM, "gru": ours.LayerNormGRU}
UNROLLED = {"lstm": ours.UnrolledLayerNormLSTM, "gru": ours.UnrolledLayerNormGRU}


def results(module, function, *inputs):
    function(*inputs)
    return outputs_and_gradients(function, inputs, variables(randomize(module)))


@pytest.mark.parametrize("create", [True, False])
@pytest.mark.parametrize("data_format", ["channels_last", "NCHW"])
@pytest.mark.parametrize("axis", [-1, 1, slice(1, None), slice(1, -1), [1, 3]], ids=str)
def test_layer_norm_is_sonnets(axis, data_format, create):
    x = normal(0, (2, 3, 4, 5))
    mine, stock = (
        kind(axis, create, True, data_format=data_format)
        for kind in (ours.LayerNorm, snt.LayerNorm)
    )
    assert_all_close(results(mine, mine, x), results(stock, stock, x), 1e-9)
    assert [(v.name, v.shape) for v in mine.variables] == [
        (v.name, v.shape) for v in stock.variables
    ]
    assert native_ops(mine, x) == {"LnLayersNorm": 1}


@pytest.mark.parametrize("shape", [(), (4,), (1, 4), (2, 1, 4), (3, 1)], ids=str)
def test_scale_and_offset_at_call_time(shape):
    inputs = [normal(0, (2, 3, 4)), normal(1, shape), normal(2, shape)]
    mine, stock = (
        outputs_and_gradients(kind(-1, False, False), inputs)
        for kind in (ours.LayerNorm, snt.LayerNorm)
    )
    assert_all_close(mine, stock, 1e-9)


@both_cells
@pytest.mark.parametrize("lengths", [[4, 0, 2], 2], ids=["a length of zero", "one for all"])
@pytest.mark.sampled(2)
def test_every_unroll_takes_odd_lengths(kind, lengths):
    core, unrolled = (kinds[kind](5, dtype=tf.float64) for kinds in (CORES, UNROLLED))
    template = core.initial_state(3)
    x, *states = inputs = [normal(0, (4, 3, 2)), *(normal(i, (3, 5)) for i in (1, 2))][
        : 1 + len(tf.nest.flatten(template))
    ]

    def run(module, unroll, lengths=lengths):
        def call(x, *states):
            return unroll(x, tf.nest.pack_sequence_as(template, states), tf.constant(lengths))

        return results(module, tf.function(call), *inputs)

    actual = run(unrolled, unrolled)
    each = np.broadcast_to(np.int32(lengths), 3)
    for unroll in (snt.dynamic_unroll, snt.static_unroll):
        assert_all_close(run(core, lambda *a, f=unroll: f(core, *a), each), actual, 1e-11)

    params = {"input_gamma": core.scale_i, "recurrent_gamma": core.scale_h, "bias": core.b}
    if kind == "lstm":
        params |= {"state_gamma": core.scale_c, "state_beta": core.offset_c}
    mask = np.arange(4) < each[:, None]
    y, last, _ = reference.sequence(
        kind, np.swapaxes(x @ core.w_i + core.x_offset, 0, 1), core.w_h, states, params, mask
    )
    assert_all_close(actual[: len(inputs)], [np.swapaxes(y, 0, 1), last], 1e-11)
    assert native_ops(unrolled, x, template) == {"LnLayersLayer": 1}
    assert native_ops(core, x[0], template) == {"LnLayersLayer": 1}


def test_deep_rnn():
    lstm, gru = ours.LayerNormLSTM(4), ours.LayerNormGRU(3)
    deep, x = snt.DeepRNN([lstm, tf.nn.relu, gru]), normal(0, (5, 2, 3), "float32")
    y, state = snt.dynamic_unroll(deep, x, deep.initial_state(2))
    below = tf.nn.relu(snt.static_unroll(lstm, x, lstm.initial_state(2))[0])
    assert_all_close(y, snt.static_unroll(gru, below, gru.initial_state(2))[0], 0)
    assert isinstance(state[0], snt.LSTMState)
    assert lstm.w_i.name == "layer_norm_lstm/w_i:0"


@both_cells
def test_zoneout(kind):
    module, x = UNROLLED[kind](10, zoneout=0.3), normal(0, (10, 20, 3), "float32")
    state = module.initial_state(20)
    assert 0.24 < np.mean(np.diff(module(x, state, is_training=True)[0], axis=0) == 0) < 0.36
    assert np.mean(np.diff(module(x, state, is_training=False)[0], axis=0) == 0) < 0.01
    with pytest.raises(ValueError, match="is_training must be given"):
        module(x, state)


def test_bad_arguments():
    x, gru = tf.ones([4, 2, 3]), ours.UnrolledLayerNormGRU(5)
    with pytest.raises(ValueError, match="hidden_size must be a positive int, got 0"):
        ours.LayerNormLSTM(0)
    with pytest.raises(TypeError, match="inputs must be float32, got float64"):
        gru(tf.cast(x, tf.float64), gru.initial_state(2))
    with pytest.raises(ValueError, match=r"sequence_length must have shape \(2,\), got \(3,\)"):
        gru(x, gru.initial_state(2), [1, 2, 3])
    with pytest.raises(ValueError, match="create_scale=True"):
        ours.LayerNorm(-1, True, True)(x, scale=tf.ones(3))
