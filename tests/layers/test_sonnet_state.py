"""In 16 bits, Sonnet's c stays in float32 within and between calls."""

import pytest
import sonnet as snt
import tensorflow as tf

import ln_layers.sonnet
from tests.support.compare import assert_close


@pytest.mark.parametrize("dtype", [tf.bfloat16, tf.float16], ids=lambda dtype: dtype.name)
@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.sampled(2)
def test_slow_units_do_not_stall(dtype, rows):
    tf.random.set_seed(0)
    x = tf.tile(tf.cast(tf.random.normal([1, rows, 16]), dtype), [500, 1, 1])
    exact = ln_layers.sonnet.UnrolledLayerNormLSTM(64, dtype=tf.float64)
    expected = exact(tf.cast(x, tf.float64), exact.initial_state(rows))[1]
    core = ln_layers.sonnet.LayerNormLSTM(64, dtype=dtype)
    unrolled = ln_layers.sonnet.UnrolledLayerNormLSTM(64, dtype=dtype)
    narrow = snt.LSTMState(*[tf.zeros([rows, 64], dtype)] * 2)
    core(x[0], narrow), unrolled(x[:1], narrow)
    for module in core, unrolled:
        for variable, source in zip(module.variables, exact.variables, strict=True):
            variable.assign(tf.cast(source, variable.dtype))
    stepped = tf.function(lambda: snt.dynamic_unroll(core, x, core.initial_state(rows))[1])()
    for state in stepped, unrolled(x[250:], unrolled(x[:250], narrow)[1])[1]:
        assert (state.hidden.dtype, state.cell.dtype) == (dtype, tf.float32)
        assert_close(state.cell, expected.cell, 0.01)
