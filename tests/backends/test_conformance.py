"""What pairs/ lacks, against float64: training's random masks, extreme values and Keras' loop."""

import contextlib

import keras
import numpy as np
import pytest

import ln_layers
from ln_layers._functions import recurrent
from tests.backends.support import (
    CELLS,
    LAYERS,
    array,
    both_cells,
    both_paths,
    differentiate,
    every_form,
    kernels_used,
    normal,
    randomized,
    reference_sequence,
    sampled_on,
    tensor,
)
from tests.support import reference
from tests.support.compare import STATES, TOLERANCE, assert_close, parameter_dtype, random_mask
from tests.support.stepped import STEPPED

SHAPE = BATCH, STEPS, _ = 5, 4, 7
UNITS = 6
POLICIES = ["float64", "float32", "mixed_float16", "mixed_bfloat16"]


def assert_same(actual, expected, tolerance):
    keras.tree.map_structure(lambda a, b: assert_close(a, b, tolerance), actual, expected)


@both_paths
@pytest.mark.parametrize("rms", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_any_finite_row_is_normalised(dtype, rms, path):
    largest = float(np.finfo(dtype).max)
    sizes = np.array([1, largest**0.66, largest / 4, largest**-0.9])[:, None]
    rows = np.array([[1, -2, 3, 0.5], [1, -2, 3, 0.5], [3.5, -3.75, 3.9, 3], [1, -2, 3, 0.5]])
    layer = (ln_layers.FusedRMSNorm if rms else ln_layers.FusedLayerNorm)(epsilon=0.0, dtype=dtype)
    layer.build(rows.shape)
    dy = normal(0, rows.shape, dtype)
    with path():
        (y,), (dx,), _ = differentiate(layer, layer, [tensor(rows * sizes, dtype)], [dy])
        constant = array(ln_layers.layer_norm(tensor([[largest] * 4], dtype)))
    expected, backward = reference.norm(rows, epsilon=0, rms=rms)
    assert_close(y, expected, TOLERANCE[dtype])
    for row in (0, 1, 3):  # The largest row's gradient is subnormal.
        assert_close(dx[row] * sizes[row], backward(array(dy))[0][row], 5 * TOLERANCE[dtype])
    assert not constant.any()


def check_sequence(layer, monkeypatch, path, training=False, gain=1, **flags):
    """Returns how often the guard acted."""
    dtype, widths = layer.compute_dtype, randomized(layer, SHAPE).state_size
    for weight in layer.weights:
        if weight.path.endswith(("recurrent_norm/gamma", "sum_norm/gamma", "gates_norm/gamma")):
            weight.assign(gain * weight.value)
    x = normal(0, SHAPE)
    states = [normal(1 + i, (BATCH, width), dtype) for i, width in enumerate(widths)]
    if "mask" in flags:
        x = np.where(flags["mask"][..., None], array(x), np.nan)
    x = tensor(array(x), dtype)
    shapes = [(BATCH, STEPS, widths[0]) if layer.return_sequences else (BATCH, widths[0])]
    shapes += [(BATCH, width) for width in widths]
    dtypes = dtype, dtype, parameter_dtype(dtype)
    dy, *dstates = (normal(5 + i, shape, dtypes[i]) for i, shape in enumerate(shapes))
    drawn, run = [None], recurrent.sequence

    def recorded(xp, cell, x, states, options, noise, *rest):
        drawn.append(noise)
        return run(xp, cell, x, states, options, noise, *rest)

    monkeypatch.setattr(recurrent, "sequence", recorded)

    def call(x, *states):
        return layer(x, initial_state=list(states), training=training, **flags)

    with path():
        actual = differentiate(layer, call, [x, *states], [dy, *dstates])
    expected, times_limited = reference_sequence(layer, x, states, dy, dstates, drawn[-1], **flags)
    assert_same(actual, expected, 5 * TOLERANCE[dtype])
    return times_limited


def steps_flagged(rng):
    return {"mask": random_mask(rng, BATCH, STEPS), "reset": rng.random((BATCH, STEPS)) < 0.3}


@both_cells
@pytest.mark.parametrize("seed", range(8))
@sampled_on("jax", 5)
def test_random_combinations_of_every_option(kind, seed, monkeypatch):
    rng = np.random.default_rng([seed, STATES[kind]])
    names = ["return_sequences", "zero_output_for_mask", "go_backwards", "use_bias"]
    names += ["normalize_input", "input_offset", *["normalize_carry"] * (kind == "lstm")]
    options = {name: bool(rng.integers(2)) for name in names}
    for name in ("dropout", "recurrent_dropout", "zoneout", "dropconnect"):
        options[name] = 0.25 * rng.integers(2)
    options["max_gradient_growth"] = [None, 1][rng.integers(2)]
    policy = POLICIES[seed // 2] if seed % 2 else "float64"
    # Fixed masks: about one draw in 15 is too ill-conditioned for bfloat16, on standard ops too.
    layer = LAYERS[kind](UNITS, return_state=True, dtype=policy, seed=0, **options)
    flags = {name: value for name, value in steps_flagged(rng).items() if rng.integers(3)}
    path = ln_layers.standard_ops if seed in (0, 4) else contextlib.nullcontext
    check_sequence(layer, monkeypatch, path, training=seed != 2, **flags)


@both_paths
@both_cells
@pytest.mark.parametrize("sequences", [False, True])
@sampled_on("jax", 2)
def test_all_four_options_with_a_gradient_that_grows(kind, sequences, path, monkeypatch):
    options = {"dropconnect": 0.25, "input_offset": True, "max_gradient_growth": 1}
    options |= {"return_sequences": sequences, "go_backwards": sequences, "seed": 1}
    layer = LAYERS[kind](UNITS, return_state=True, dtype="float64", **options)
    flags = steps_flagged(np.random.default_rng(0))
    assert check_sequence(layer, monkeypatch, path, training=True, gain=12, **flags) > 0


@both_paths
@every_form
@sampled_on("jax", 4)
def test_each_form_with_masks_resets_noise_and_the_guard(kind, form, path, monkeypatch):
    options = dict.fromkeys(["dropout", "recurrent_dropout", "zoneout", "dropconnect"], 0.25)
    options |= {"input_offset": True, "max_gradient_growth": 1, "return_sequences": True, "seed": 1}
    layer = LAYERS[kind](UNITS, return_state=True, dtype="float64", **options, **form)
    flags = steps_flagged(np.random.default_rng(0))
    assert check_sequence(layer, monkeypatch, path, training=True, gain=12, **flags) > 0


@every_form
def test_each_form_of_cell(kind, form, monkeypatch):
    cell = STEPPED[kind](UNITS, zoneout=0.25, dtype="float64", **form)
    layer = keras.layers.RNN(cell, return_sequences=True, return_state=True, dtype="float64")
    check_sequence(layer, monkeypatch, contextlib.nullcontext)


@every_form
def test_one_row_has_a_kernel_of_its_own(kind, form):
    cell = randomized(CELLS[kind](UNITS, zoneout=0.25, dtype="float64", **form), (None, 7))
    widths = cell._spec.state_widths
    inputs, upstream = (
        [normal(s + n, (1, n)) for n in ns] for s, ns in [(0, [7, *widths]), (9, widths)]
    )

    def step(x, *states):
        return cell(x, list(states))[1]

    assert kernels_used(step, *inputs) == {"step_forward", "step_backward"}
    with ln_layers.standard_ops():
        expected = differentiate(cell, step, inputs, upstream)
    assert_same(differentiate(cell, step, inputs, upstream), expected, 1e-10)


@both_cells
@pytest.mark.parametrize("use", ["mask", "mask reset"])
def test_an_unrolled_layer(kind, use, monkeypatch):
    options = {"return_sequences": True, "return_state": True, "dtype": "float64"}
    flags = {name: steps_flagged(np.random.default_rng(0))[name] for name in use.split()}
    layer = LAYERS[kind](UNITS, unroll=True, **options)
    check_sequence(layer, monkeypatch, contextlib.nullcontext, **flags)


@both_paths
@pytest.mark.parametrize("scale", [2.0**-70, 2.0**70])
@sampled_on("jax", 1)
def test_the_guard_ignores_the_scale_of_the_loss(scale, path):
    options = {"norm_gamma_initializer": keras.initializers.Constant(3.0), "input_offset": True}
    layer = ln_layers.LayerNormGRU(UNITS, max_gradient_growth=1, **options)
    layer.build(SHAPE)
    x, dy = normal(0, SHAPE, "float32"), normal(1, (BATCH, UNITS), "float32")
    with path():
        plain, scaled = (differentiate(layer, layer, [x], [dy * s])[1][0] for s in (1, scale))
    assert_close(scaled / scale, plain, 1e-5)
