"""The default guard and carry, and masks of floats, on each backend and on both kinds of op."""

import keras
import numpy as np
import pytest

import ln_layers
from tests.backends.support import (
    BACKEND,
    LAYERS,
    array,
    both_cells,
    both_paths,
    differentiate,
    framework,
    normal,
    randomized,
    reference_sequence,
    tensor,
    vjp,
)
from tests.support.compare import assert_close

SHAPE = 2, 4, 3


def made(kind="lstm", **options):
    layer = LAYERS[kind](5, return_sequences=True, dtype="float64", **options)
    return randomized(layer, SHAPE)


@both_cells
@both_paths
def test_the_default_guard_bounds_an_exploding_gradient(kind, path):
    options = {"norm_gamma_initializer": "ones", "norm_beta_initializer": "zeros"}
    layer = LAYERS[kind](8, return_state=True, input_offset=False, dtype="float64", **options)
    x = tensor(np.pad(array(normal(0, SHAPE)), [(0, 0), (12, 0), (0, 0)]))
    layer.build(x.shape)
    states = [tensor(np.zeros((2, 8)))] * len(layer.state_size)
    dy, *dstates = upstream = [normal(i, (2, 8)) for i in range(1 + len(states))]
    (_, (dx, *_), _), times_limited = reference_sequence(layer, x, states, dy, dstates)
    with path():
        found = differentiate(layer, layer, [x], upstream)[1][0]
    assert times_limited
    assert_close(found, dx, 1e-7)


def test_second_derivatives_on_standard_ops_are_plain_with_the_default_guard():
    x, dy = normal(0, SHAPE), normal(2, (*SHAPE[:2], 5))

    def penalised(layer):
        def gradient(x):
            if BACKEND == "torch":
                return framework.autograd.grad(layer(x), x, dy, create_graph=True)[0]
            return vjp(lambda x: [layer(x)], [x], [dy])[1][0]

        with ln_layers.standard_ops():
            return array(vjp(lambda x: [gradient(x)], [x], [normal(1, SHAPE)])[1][0])

    assert_close(penalised(made()), penalised(made(max_gradient_growth=None)), 1e-10)


@both_paths
@pytest.mark.parametrize("carry", [False, True])
def test_the_last_weight_decides_the_carry(carry, path):
    default, stated = made(), made(normalize_carry=carry)
    default.set_weights([*stated.get_weights(), np.float64(carry)])
    x, dy = normal(0, SHAPE), [normal(1, (2, 4, 5))]
    for wrap in (lambda c: c), lambda c: keras.layers.RNN(c.cell, True, dtype="float64"):
        with path():
            found, expected = (differentiate(c, wrap(c), [x], dy) for c in (default, stated))
        assert_close(found[0][0], expected[0][0], 1e-12)
        assert_close(found[1][0], expected[1][0], 1e-12)


@pytest.mark.parametrize("options", [{}, {"use_bias": False}, {"norm_placement": "gates"}], ids=str)
def test_the_units_start_with_a_spread_of_time_constants(options):
    (cell := ln_layers.LayerNormLSTMCell(64, **options)).build((None, 16))
    i, f, _, _ = np.split(sum(array(term.value) for term in cell._bias_terms()), 4)
    assert np.abs(f + 1 + 6 * np.cos(np.linspace(0, np.pi, 64))).max() < 0.3
    assert np.abs(i + f).max() < 0.4


@pytest.mark.parametrize(
    ("options", "forget", "others"),
    [
        ({"bias_initializer": "zeros"}, 1, 0),
        ({"bias_initializer": keras.initializers.Constant(2), "unit_forget_bias": False}, 2, 2),
        ({"unit_forget_bias": False}, 0, 0),
        ({"normalize_carry": True}, 1, 0),
        ({"cell_clip": 2}, 1, 0),
    ],
)
def test_given_initial_values_win(options, forget, others):
    (cell := ln_layers.LayerNormLSTMCell(4, **options)).build((None, 8))
    assert list(array(cell.bias.value)) == list(np.repeat([others, forget, others, others], 4))


@pytest.mark.parametrize("wrap", [lambda c: c, lambda c: keras.layers.RNN(c.cell, True)])
def test_a_mask_of_floats_is_read_right_or_refused(wrap):
    layer, x, live = wrap(made("gru")), normal(0, SHAPE), np.arange(4) < [[4], [2]]
    assert_close(array(layer(x, mask=tensor(live))), array(layer(x, mask=live)), 0)
    for additive in np.where(live, 0, -np.inf), np.where(live, 0, -1e4), np.zeros(live.shape):
        with pytest.raises(ValueError, match="mask == 0"):
            layer(x, mask=tensor(additive))
