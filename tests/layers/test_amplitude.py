"""On few features, the default initial values keep the size of the input."""

import keras
import numpy as np
import pytest
import sonnet as snt

import ln_layers
from ln_layers._spec import MATRICES, CellSpec, initial
from tests.support.tf_helpers import LAYERS, both_cells


def growth(run, features):
    """How much further a level of 2 moves the last output than one of 1. A linear layer gives 2."""
    levels = np.array([1, -1, 2, -2], "float32")[:, None, None]
    h = np.asarray(run(levels * np.ones((24, features), "float32")), "float32")
    return np.linalg.norm(h[2] - h[3]) / np.linalg.norm(h[0] - h[1])


def keras_layer(kind, units, **options):
    return LAYERS[kind](units, **options)


def sonnet_module(kind, units, **options):
    module = getattr(ln_layers.sonnet, f"UnrolledLayerNorm{kind.upper()}")(units, **options)
    return lambda x: module(x.swapaxes(0, 1), module.initial_state(len(x)))[0][-1]


@both_cells
@pytest.mark.parametrize("make", [keras_layer, sonnet_module])
@pytest.mark.parametrize(("features", "units"), [(1, 8), (5, 64), (15, 64)])
def test_twice_the_input_moves_the_output_twice_as_far(kind, make, features, units):
    keras.utils.set_random_seed(0)
    assert 1.8 < growth(make(kind, units), features) < 2.2


@pytest.mark.parametrize("options", [{"projection_units": 8}, {"dtype": "mixed_bfloat16"}], ids=str)
def test_so_it_does_with_a_projection_and_in_16_bits(options):
    keras.utils.set_random_seed(0)
    assert 1.8 < growth(keras_layer("lstm", 32, **options), 3) < 2.2


@both_cells
def test_the_narrowest_layer_on_the_most_features_keeps_most_of_it(kind):
    keras.utils.set_random_seed(0)
    assert growth(keras_layer(kind, 16), 15) > 1.5


def test_the_norms_alone_would_erase_it():
    keras.utils.set_random_seed(0)
    assert growth(keras_layer("lstm", 64, norm_gamma_initializer="ones"), 5) < 1.3


@pytest.mark.parametrize(
    ("features", "units", "options"),
    [
        (16, 64, {}),
        (8, 8, {}),
        (1, 7, {}),
        (8, 64, {"projection_units": 8}),
        (1, 64, {"norm_placement": "sum"}),
        (1, 64, {"norm_placement": "gates"}),
        (1, 64, {"normalize_carry": True}),
        (1, 64, {"normalize_input": False}),
        (1, 64, {"input_offset": False}),
        (1, 64, {"use_bias": False}),
    ],
    ids=str,
)
def test_many_features_a_stack_and_the_other_forms_have_the_plain_values(features, units, options):
    spec = CellSpec.of("lstm", {"units": units, **options})
    for role in spec.shapes(features):
        if role in MATRICES:
            assert initial.matrix_scale(spec, role, features) == 1
        else:
            plain = initial.of(spec, role, features, custom=True)
            np.testing.assert_equal(initial.of(spec, role, features), plain)


@pytest.mark.parametrize(
    "options",
    [
        {"bias_initializer": "zeros"},
        {"unit_forget_bias": False},
        {"norm_gamma_initializer": "ones"},
        {"norm_beta_initializer": "zeros"},
        {"activation": "relu"},
    ],
    ids=str,
)
def test_one_choice_of_the_users_turns_the_whole_rule_off(options):
    (cell := ln_layers.LayerNormLSTMCell(32, **options)).build((None, 2))
    assert np.abs(cell.kernel).max() > 0.9 * (6 / 130) ** 0.5
    assert (cell.kernel_norm.gamma.numpy() == 1).all()
    assert (cell.state_norm.gamma.numpy() == 1).all()
    assert cell.bias.numpy()[64:96].max() < 1  # No candidate is ballast.


@both_cells
def test_a_given_kernel_is_not_scaled(kind):
    (layer := LAYERS[kind](32, kernel_initializer="ones")).build((None, None, 2))
    core = getattr(ln_layers.sonnet, f"LayerNorm{kind.upper()}")(
        32, w_i_init=snt.initializers.Ones()
    )
    core(np.ones((1, 2), "float32"), core.initial_state(1))
    assert (layer.cell.kernel.numpy() == 1).all()
    assert (core.w_i.numpy() == 1).all()
