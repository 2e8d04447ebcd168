"""The default initial values keep gradients bounded, and a single feature can be learnt."""

import functools

import keras
import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

import ln_layers
from tests.support.tf_helpers import LAYERS, both_cells, normal, variables

VARIANTS = [("lstm", {}), ("lstm", {"normalize_carry": True}), ("gru", {})]


def gradient_norm(module, x):
    with tf.GradientTape() as tape:
        if isinstance(module, keras.Layer):
            h = module(x)
        else:
            h = module(tf.transpose(x, [1, 0, 2]), module.initial_state(len(x)))[0][-1]
        loss = tf.reduce_mean(h**2)
    return float(tf.linalg.global_norm(tape.gradient(loss, variables(module))))


def after_zeros(steps, x):
    return tf.pad(x, [[0, 0], [steps, 0], [0, 0]])


@pytest.mark.parametrize("framework", ["keras", "sonnet"])
@pytest.mark.parametrize("units", [16, 128])
@pytest.mark.parametrize(("kind", "options"), VARIANTS, ids=str)
def test_gradients_stay_bounded(kind, options, units, framework):
    sonnet = getattr(ln_layers.sonnet, f"UnrolledLayerNorm{kind.upper()}")
    for seed in range(3):
        keras.utils.set_random_seed(seed)
        module = (LAYERS[kind] if framework == "keras" else sonnet)(units, **options)
        x = normal(seed, (8, 1000, 16), "float32")
        short = gradient_norm(module, x[:, :10])
        ratios = [gradient_norm(module, long) / short for long in (after_zeros(1000, x[:, :10]), x)]
        print(*(f"{ratio:.2f}" for ratio in ratios))
        assert all(0.1 < ratio < 10 for ratio in ratios)


@both_cells
def test_the_default_guard_keeps_an_exploding_gradient_finite(kind):
    usual = {"norm_gamma_initializer": "ones", "norm_beta_initializer": "zeros"}
    usual["input_offset"] = False
    x = after_zeros(1000, normal(0, (8, 10, 16), "float32"))
    assert not gradient_norm(LAYERS[kind](16, max_gradient_growth=None, **usual), x) < 1e12
    assert gradient_norm(LAYERS[kind](16, **usual), x) < 1e12
    zeros, ones = snt.initializers.Zeros(), snt.initializers.Ones()
    unrolled = getattr(ln_layers.sonnet, f"UnrolledLayerNorm{kind.upper()}")
    assert gradient_norm(unrolled(16, b_init=zeros, scale_init=ones, input_offset=False), x) < 1e12


@both_cells
def test_the_size_of_many_features_is_learnt(kind):
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    level = rng.uniform(1, 5, (1024, 1))
    x = level[:, None] * rng.uniform(0.5, 1.5, 24) * rng.normal(1, 0.1, (1024, 8, 24))
    model = keras.Sequential([keras.Input((8, 24)), LAYERS[kind](32), keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(3e-3), "mse", steps_per_execution=16)
    losses = model.fit(x, level - 3, batch_size=64, epochs=25, verbose=0).history["loss"]
    assert losses[-1] < 0.1 * level.var()  # With no offset, it stays at the variance.


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ln_layers.LayerNormLSTM(1), "units=1"),
        (lambda: ln_layers.LayerNormLSTMCell(2), "units=2"),
        (lambda: ln_layers.sonnet.UnrolledLayerNormLSTM(2), "hidden_size=2"),
        (lambda: ln_layers.LayerNormGRU(4, norm_epsilon=0), "norm_epsilon=0"),
        (lambda: ln_layers.LayerNormLSTMCell(4, norm_epsilon=1e-60), "norm_epsilon=1e-60"),
        (lambda: ln_layers.sonnet.LayerNormGRU(4, eps=0.0), "eps=0"),
        (lambda: ln_layers.FusedLayerNorm().build((4, 1)), "axis=-1 spans one value"),
    ],
)
def test_settings_that_cannot_work_get_a_warning(make, message):
    with pytest.warns(UserWarning, match=message):
        make()


@functools.cache
def forecast_error(make, **options):
    """The test error on a positive AR(1) series, over the error that cannot be avoided."""
    keras.utils.set_random_seed(0)
    noise = np.random.default_rng(0).normal(0, 0.2, (3072, 11, 1))
    series = noise / np.sqrt(1 - 0.9**2)
    for t in range(1, 11):
        series[:, t] = 0.9 * series[:, t - 1] + noise[:, t]
    series += 3
    assert series.min() > 0
    x, y = series[:, :-1], series[:, -1]
    model = keras.Sequential([keras.Input((10, 1)), make(16, **options), keras.layers.Dense(1)])
    rate = keras.optimizers.schedules.CosineDecay(0.02, 20 * 32)
    model.compile(keras.optimizers.Adam(rate), "mse", steps_per_execution=16)
    model.fit(x[:2048], y[:2048], batch_size=64, epochs=20, verbose=0)
    return float(np.mean((model(x[2048:]) - y[2048:]) ** 2) / np.mean(noise[2048:, -1] ** 2))


@both_cells
@pytest.mark.parametrize("options", [{}, {"normalize_input": False}], ids=str)
@pytest.mark.sampled(2)
def test_one_feature_is_forecast_as_well_as_by_a_plain_lstm(kind, options):
    plain = forecast_error(keras.layers.LSTM)
    ours = forecast_error(LAYERS[kind], **options)
    print(f"{ours:.3f} against {plain:.3f}")
    assert ours < 1.05 * plain < 1.3
