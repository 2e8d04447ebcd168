"""Keras' `quantize`, on each backend.

`python -m tests.backends.test_int8 FOLDER` wrote the fixtures, which must never be rewritten.
"""

import contextlib
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import ln_layers
from tests.backends.support import (
    BACKEND,
    CELLS,
    FORMS,
    LAYERS,
    Wrapper,
    array,
    both_paths,
    framework,
    normal,
    randomized,
    sampled_on,
    vjp,
)
from tests.support import int8
from tests.support.compare import assert_close, random_mask

pytestmark = pytest.mark.filterwarnings("ignore:.*(do not support quantization|`quantize` method)")
FIXTURES = Path(__file__).parents[1] / "conformance/fixtures/0.5-int8"
FEATURES = 65
# Where float32 rounds a factor the other way, a result moves by about a code.
ONE_CODE = 0.02


def slow_on(*backends):
    return pytest.mark.slow if BACKEND in backends else lambda test: test


def inputs(*shape):
    return normal(0, shape, "float32")


def quantized(layer, *shape):
    randomized(layer, shape).quantize("int8")
    return layer


def expected_of(layer, x, states, **flags):
    cell = layer.cell
    weights = {
        role: sum(map(array, keras.tree.flatten(value)))
        for role, value in cell._cell().weights.items()
        if value is not None
    }
    options = {"zero_masked_output": layer.zero_output_for_mask, "reverse": layer.go_backwards}
    return int8.of_roles(cell._spec, weights, array(x), [*map(array, states)], **options, **flags)


@both_paths
@sampled_on("jax", 2)
@pytest.mark.parametrize(
    ("kind", "form", "features"),
    [
        ("lstm", {"go_backwards": True, "zoneout": 0.25, "normalize_carry": True}, FEATURES),
        ("gru", {"zero_output_for_mask": True, "normalize_input": False}, 63),
        *((kind, form, FEATURES) for kind, form in FORMS),
    ],
)
def test_every_form_computes_the_stated_function(kind, form, features, path):
    layer = LAYERS[kind](7, return_sequences=True, return_state=True, **form)
    x, rng = inputs(20, 4, features), np.random.default_rng(0)
    flags = {"mask": random_mask(rng, 20, 4), "reset": rng.random((20, 4)) < 0.3}
    states = [normal(1, (20, width), "float32") for width in layer.cell._spec.state_widths]
    before = randomized(layer, x.shape)(x, initial_state=states, **flags)
    layer.quantize("int8")
    assert layer.cell.kernel.dtype == ("int8" if features >= 64 else "float32")
    assert layer.dtype_policy.name == "int8_from_float32"
    with path():
        found = layer(x, initial_state=states, **flags)
    expected = expected_of(layer, x, states, **flags)
    for i, wanted in enumerate([expected.y, *expected.states]):
        expected.check(array(found[i]), wanted, f"output {i}")
        assert_close(array(found[i]), array(before[i]), 0.1)


def test_the_kernels_run_and_warn_if_they_gave_up_instructions(monkeypatch):
    from ln_layers._native.libraries import libraries

    layer, x = quantized(LAYERS["gru"](4), 2, 3, 5), inputs(2, 3, 5)
    monkeypatch.setattr(libraries.cpu, "ln_int8_problem", lambda: b"avx_vnni is wrong")
    monkeypatch.setattr("ln_layers._standard.int8.decoded", None)
    with pytest.warns(RuntimeWarning, match="int8 products: avx_vnni is wrong"):
        layer(x)


@slow_on("jax")
def test_steps_and_stateful_calls_continue_a_sequence():
    x, options = inputs(2, 4, FEATURES), {"projection_units": 3, "return_sequences": True}
    layer = quantized(LAYERS["lstm"](5, stateful=True, **options), *x.shape)
    whole = array(layer(x))
    layer.reset_state()
    np.testing.assert_array_equal(np.hstack([array(layer(x[:, t : t + 2])) for t in (0, 2)]), whole)
    states = layer.cell.get_initial_state(2)
    for t in range(4):
        y, states = layer.cell(x[:, t], states)
        np.testing.assert_array_equal(array(y), whole[:, t])


@both_paths
def test_a_nan_stays_in_its_row(path):
    layer, x = quantized(LAYERS["lstm"](4), 3, 2, FEATURES), array(inputs(3, 2, FEATURES))
    with path():
        expected = array(layer(x))
        x[1, 0, 7] = expected[1] = np.nan
        np.testing.assert_array_equal(array(layer(x)), expected)


@slow_on("jax", "torch")
def test_wide_raw_features_keep_the_small_ones():
    sizes, layer = np.resize([1, 1000], 80), randomized(LAYERS["lstm"](8), (4, 3, 80))
    layer.cell.kernel.assign(array(layer.cell.kernel) / sizes[:, None])
    before = array(layer(x := array(inputs(4, 3, 80)) * sizes))
    layer.quantize("int8")
    assert_close(array(layer(x)), before, 0.05)


@slow_on("jax", "torch")
def test_sixteen_bit_inputs_are_computed_in_float32():
    options = {"return_state": True, "zoneout": 0.25}
    narrow, wide = (
        quantized(LAYERS["lstm"](4, dtype=dtype, **options), 2, 3, FEATURES)
        for dtype in ("mixed_bfloat16", "float32")
    )
    wide.set_weights(narrow.get_weights())
    y, _, c = narrow(x := normal(0, (2, 3, FEATURES), "bfloat16"))
    assert narrow.dtype_policy.name == "int8_from_mixed_bfloat16"
    assert keras.backend.standardize_dtype(y.dtype) == "bfloat16"
    np.testing.assert_array_equal(array(c), array(wide(x)[2]))


def model_of_every_holder():
    rnn, every = keras.layers.RNN, {"return_sequences": True}
    layers = [
        keras.layers.Bidirectional(LAYERS["lstm"](6, projection_units=3, **every)),
        rnn([CELLS["gru"](5), CELLS["lstm"](4, norm_placement="gates")], **every),
        LAYERS["gru"](4),
    ]
    return keras.Sequential([keras.Input((3, FEATURES)), *layers])


@slow_on("jax")
def test_a_model_is_quantised_saved_and_loaded(tmp_path):
    model, x = randomized(model_of_every_holder(), None), array(inputs(2, 3, FEATURES))
    before = model.predict(x, verbose=0)
    model.save_weights(tmp_path / "float.weights.h5")
    model.quantize("int8")
    assert sum(weight.dtype == "int8" for weight in model.weights) == 9
    assert_close(model.predict(x, verbose=0), before, 0.1)
    model.save(tmp_path / "model.keras")
    model.save_weights(tmp_path / "model.weights.h5")
    rebuilt = model_of_every_holder()
    rebuilt.quantize("int8")
    rebuilt.load_weights(tmp_path / "model.weights.h5")
    with pytest.raises(ValueError, match="could not be loaded"):
        rebuilt.load_weights(tmp_path / "float.weights.h5")
    for copy in keras.saving.load_model(tmp_path / "model.keras"), rebuilt:
        np.testing.assert_equal(copy.get_weights(), model.get_weights())
        np.testing.assert_array_equal(array(copy(x)), array(model(x)))


def test_the_stored_model():
    found = keras.saving.load_model(FIXTURES / "model.keras")(inputs(2, 3, FEATURES))
    assert_close(array(found), np.load(FIXTURES / "model.npy"), ONE_CODE)


@slow_on("jax", "torch")
def test_a_users_cell_and_a_cell_quantised_alone():
    x, layer = inputs(2, 3, FEATURES), randomized(LAYERS["gru"](4), (2, 3, FEATURES))
    layer.cell.quantize("int8")
    copy = type(layer).from_config(layer.get_config())
    copy.build(x.shape)
    copy.set_weights(layer.get_weights())
    np.testing.assert_array_equal(array(keras.layers.RNN(Wrapper(copy.cell))(x)), array(layer(x)))


@slow_on("jax", "torch")
def test_the_stored_weights_shrink():
    layer = LAYERS["lstm"](128)
    layer.build((1, 1, 128))
    before = sum(weight.nbytes for weight in layer.get_weights())
    layer.quantize("int8")
    assert sum(weight.nbytes for weight in layer.get_weights()) < 0.3 * before


@both_paths
def test_a_gradient_is_an_error(path):
    layer, x = quantized(LAYERS["gru"](4), 2, 3, 5), inputs(2, 3, 5)
    with path(), pytest.raises((NotImplementedError, LookupError), match="is for inference"):
        vjp(lambda x: [layer(x)], [x], [inputs(2, 4)])


def test_what_follows_a_frozen_layer_can_be_trained():
    layer, head = quantized(LAYERS["gru"](4), 2, 3, 5), keras.layers.Dense(1)
    stop = keras.layers.Lambda(keras.ops.stop_gradient)
    layer.trainable, model = False, keras.Sequential([keras.Input((3, 5)), layer, stop, head])
    model.compile("sgd", "mse")
    losses = model.fit(np.ones((2, 3, 5)), np.ones((2, 1)), epochs=2, verbose=0).history["loss"]
    assert losses[1] < losses[0]


@slow_on("jax", "torch")
def test_a_refusal_leaves_the_layer_as_it_was():
    layer = LAYERS["lstm"](4, dropconnect=0.5)

    @contextlib.contextmanager
    def refused(error, message):
        before = layer.get_weights(), layer.get_config()
        with pytest.raises(error, match=message):
            yield
        np.testing.assert_equal((layer.get_weights(), layer.get_config()), before)

    with pytest.raises(ValueError, match="float16"):
        quantized(narrow := LAYERS["gru"](4, dtype="mixed_float16"), 2, 3, 5)
    assert narrow.cell.recurrent_kernel.dtype == "float32"
    with refused(ValueError, "built"):
        layer.quantize("int8")
    randomized(layer, (2, 3, FEATURES))
    with refused(NotImplementedError, "got mode='float8'"):
        layer.quantize("float8")
    layer.cell.state_norm.beta.assign([0, 0, np.inf, 0])
    with refused(ValueError, "state_norm/beta must be finite .* got inf"):
        layer.quantize("int8")
    layer.cell.state_norm.beta.assign(np.zeros(4))
    layer.quantize("int8")
    with refused(ValueError, "already quantised"):
        layer.quantize("int8")
    with refused(ValueError, "dropconnect=0.5 in training"):
        layer(inputs(2, 3, FEATURES), training=True)
    with refused(ValueError, "got a quantised LayerNormLSTM"):
        ln_layers.from_weights("ln_layers", layer)


@slow_on("torch")
def test_an_export_holds_standard_ops(tmp_path):
    layer = quantized(LAYERS["lstm"](5, projection_units=3), 2, 3, FEATURES)
    model, x = keras.Sequential([keras.Input((3, FEATURES), 2), layer]), inputs(2, 3, FEATURES)
    y, path = array(model(x)), str(tmp_path / "model.onnx")
    if BACKEND == "jax":
        exported = framework.export.export(framework.jit(model))(x)
        assert "ln_layers_int8" not in exported.mlir_module()
        found = exported.call(x)
    else:
        import onnxruntime

        model.export(
            path, "onnx", verbose=False, input_signature=[keras.InputSpec("float32", x.shape)]
        )
        session = onnxruntime.InferenceSession(path)
        found = session.run(None, {session.get_inputs()[0].name: np.float32(array(x))})[0]
    assert_close(found, y, ONE_CODE)


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(exist_ok=True)
    (stored := randomized(model_of_every_holder(), None)).quantize("int8")
    stored.save(folder / "model.keras")
    np.save(folder / "model.npy", array(stored(inputs(2, 3, FEATURES))))
