"""Results recorded from other libraries. They are not shipped, so may be absent."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.layers import RNN

import ln_layers
from tests.support import docs
from tests.support.tf_helpers import ROOT, assert_all_close, both_paths

RECORDED = ROOT.parent / "shared" / "reference"
pytestmark = pytest.mark.skipif(not RECORDED.is_dir(), reason=f"{RECORDED} is absent")
cell_and_layer = pytest.mark.parametrize("fused", [False, True], ids=["cell", "layer"])
ADDONS = {"input_offset": False, "normalize_carry": True}


def make_lstm(fused, weights, go_backwards):
    units = weights[1].shape[0]
    common = {"return_sequences": True, "return_state": True, "go_backwards": go_backwards}
    if fused:
        layer = ln_layers.LayerNormLSTM(units, **ADDONS, **common)
    else:
        layer = RNN(ln_layers.LayerNormLSTMCell(units, **ADDONS), **common)
    layer.build((None, None, weights[0].shape[0]))
    layer.set_weights(weights)
    return layer


@both_paths
@cell_and_layer
@pytest.mark.parametrize("name", ["plain", "masked", "masked_backwards"])
def test_addons(name, fused, path):
    file = np.load(RECORDED / f"addons_lstm_{name}.npz")
    weights = [f"w{i}" for i in range(9)]
    layer = make_lstm(fused, [file[w] for w in weights], go_backwards="backwards" in name)
    x, *states = inputs = [tf.constant(file[key]) for key in ("x", "h0", "c0")]
    mask = tf.constant(file["mask"]) if "masked" in name else None
    with path(), tf.GradientTape() as tape:
        tape.watch(inputs)
        y, h, c = layer(x, initial_state=states, mask=mask)
        loss = tf.reduce_sum(y * file["dy"]) + tf.reduce_sum(c)
    keys = ["y", "h", "c", *("d" + key for key in ["x", "h0", "c0", *weights])]
    actual = [y, h, c, *tape.gradient(loss, inputs + layer.weights)]
    assert_all_close(actual, [file[key] for key in keys], 1e-4)


SOURCES = {
    "tf1_lstm_basic": {},
    "tf1_lstm_projected": {"cell_clip": 1.2},
    "torchaudio_lstm": {},
    "dreamer_gru_v2": {},
    "dreamer_gru_v3": {},
    **{f"haste_{kind}_plain": {} for kind in ("lstm", "gru")},
    **{f"haste_{kind}_zoneout": {"zoneout": 0.25} for kind in ("lstm", "gru")},
}
NOT_WEIGHTS = {"x", "h0", "c0", "y", "h", "c", "lengths", "zoneout", "epsilon", "cell_clip"}


def imported(name, weights, **options):
    source, dtype = "_".join(name.split("_")[:2]), "float32" if "tf1" in name else "float64"
    options |= {"return_sequences": True, "return_state": True, **SOURCES[name]}
    return ln_layers.from_weights(source, weights, dtype=dtype, **options)


def recorded_weights(file):
    return {key: file[key] for key in file if key not in NOT_WEIGHTS and not key.startswith("d")}


@both_paths
@cell_and_layer
@pytest.mark.parametrize("name", SOURCES)
def test_from_weights(name, fused, path):
    file = np.load(RECORDED / f"{name}.npz")
    weights = recorded_weights(file)
    layer = imported(name, weights, unroll=not fused)
    keys = [key for key in ("x", "h0", "c0") if key in file]
    x, *initial = inputs = [tf.constant(file[key]) for key in keys]
    mask = tf.sequence_mask(file["lengths"], x.shape[1]) if "lengths" in file else None
    with path(), tf.GradientTape() as tape:
        tape.watch(inputs)
        y, *states = layer(x, initial_state=initial, mask=mask)
        loss = tf.reduce_sum(y * file["dy"])
        if name.startswith(("tf1", "torchaudio")):
            loss += tf.reduce_sum(states[1])
    tolerance = 1e-4 if "tf1" in name else 1e-11
    for key, value in zip("yhc", [y, *states], strict=False):
        if key in file:
            assert_all_close(value, file[key], tolerance)
    dinputs, dweights = tape.gradient(loss, [inputs, layer.weights])
    assert_all_close(dinputs, [file["d" + key] for key in keys], tolerance)

    # The translation moves numbers, flips signs and adds constants, so less those constants it
    # maps gradients as it does weights.
    zeros = {key: 0 * value for key, value in weights.items()}
    gradients = {key: file.get("d" + key, zero) for key, zero in zeros.items()}
    mapped, constants = (imported(name, values).get_weights() for values in (gradients, zeros))
    for weight, actual, a, b in zip(layer.weights, dweights, mapped, constants, strict=True):
        if not (name.startswith("haste") and weight.name == "beta" and "state" not in weight.path):
            assert_all_close(actual, a - b, tolerance)


@pytest.mark.parametrize("name", ["basic", "projected"])
def test_tensorflow_1_checkpoints_by_the_documented_lines(name):
    file = np.load(RECORDED / f"tf1_lstm_{name}.npz")
    (index,) = (RECORDED / "tf1_checkpoints").glob(f"**/*{name}*.index")
    prefix = str(index.with_suffix(""))
    weights = docs.run("docs/migrating.md", "TensorFlow 1", checkpoint=prefix)["weights"]
    layers = (imported(f"tf1_lstm_{name}", w) for w in (weights, recorded_weights(file)))
    assert_all_close(*(layer.get_weights() for layer in layers), 0)


@pytest.fixture
def rebuilt(monkeypatch):
    """The documented model's names, and a check that it has become Addons' model."""
    monkeypatch.chdir(RECORDED / "addons_model")
    names, file = docs.run("docs/migrating.md", "TensorFlow Addons"), np.load("deep_io.npz")
    weights = [file[key] for key in sorted(file) if key.startswith("w")]

    def check():
        assert_all_close(names["model"].get_weights(), weights, 0)
        for model in (names["model"], ln_layers.convert(names["model"])):
            assert_all_close(model(file["x"]), file["y"], 1e-5)

    return {**names, "weights": weights, "check": check}


@pytest.mark.parametrize("file", ["deep.h5", "deep_weights.h5", "deep.weights.h5", "deep.keras"])
def test_addons_keras_files(rebuilt, file):
    (code,) = docs.blocks("docs/migrating.md", "From a Keras file")
    (line,) = (line for line in code.splitlines() if f'"{file}"' in line)
    exec(line, rebuilt)
    rebuilt["check"]()


@pytest.mark.parametrize("file", ["deep.h5", "deep_weights.h5", "deep.weights.h5", "deep.keras"])
def test_with_the_default_carry_they_load_right_or_give_the_upgrade_step(rebuilt, file):
    (code,) = docs.blocks("docs/migrating.md", "TensorFlow Addons")
    exec(code.replace(", normalize_carry=True", ""), rebuilt)
    if file.endswith((".weights.h5", ".keras")):
        rebuilt["model"].load_weights(file)
        x, y = map(np.load("deep_io.npz").get, "xy")
        assert_all_close(rebuilt["model"](x), y, 1e-5)
    else:
        with pytest.raises(ValueError, match="normalize_carry=True"):
            rebuilt["model"].load_weights(file)


def test_addons_weight_list(rebuilt):
    rebuilt["model"].set_weights(rebuilt["weights"])
    rebuilt["check"]()


def test_addons_checkpoint(rebuilt):
    model = rebuilt["model"]
    before = model.get_weights()
    tf.train.Checkpoint(model).restore("deep_ckpt/ckpt").expect_partial()
    assert_all_close(model.get_weights(), before, 0)  # The trap that the docs warn of.
    load = docs.run("docs/migrating.md", "From a checkpoint", model=model)["load_keras2_checkpoint"]
    rebuilt["check"]()
    longer = keras.Model(model.input, keras.layers.Dense(1, name="extra")(model.output))
    with pytest.raises(ValueError, match=r"no values for.*extra/kernel"):
        load(longer, "deep_ckpt/ckpt")
