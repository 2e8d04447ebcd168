"""Results recorded from TensorFlow Addons and Haste. They are not shipped, so may be absent."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.layers import RNN

import ln_layers
from tests.support import docs
from tests.support.tf_helpers import ROOT, assert_all_close, both_cells, both_paths

RECORDED = ROOT.parent / "shared" / "reference"
pytestmark = pytest.mark.skipif(not RECORDED.is_dir(), reason=f"{RECORDED} is absent")
cell_and_layer = pytest.mark.parametrize("fused", [False, True], ids=["cell", "layer"])


def make_lstm(fused, weights, go_backwards):
    units = weights[1].shape[0]
    common = {"return_sequences": True, "return_state": True, "go_backwards": go_backwards}
    if fused:
        layer = ln_layers.LayerNormLSTM(units, input_offset=False, **common)
    else:
        layer = RNN(ln_layers.LayerNormLSTMCell(units, input_offset=False), **common)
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


@both_paths
@cell_and_layer
@both_cells
@pytest.mark.parametrize(("name", "zoneout"), [("plain", 0.0), ("zoneout", 0.25)])
def test_haste_by_the_documented_recipe(kind, name, zoneout, fused, path):
    file = np.load(RECORDED / f"haste_{kind}_{name}.npz")
    from_haste = docs.run("docs/migrating.md", "Haste")[f"from_haste_{kind}"]
    common = {"dtype": "float64", "return_sequences": True, "return_state": True}
    layer = from_haste(file, zoneout=zoneout, **common)
    if not fused:
        layer = RNN(layer.cell, **common)
    keys = [key for key in ("x", "h0", "c0") if key in file]
    x, *initial = inputs = [tf.constant(file[key]) for key in keys]
    with path(), tf.GradientTape() as tape:
        tape.watch(inputs)
        y, *states = layer(x, initial_state=initial)
    actual = [y, *tape.gradient(y, inputs + layer.weights, tf.constant(file["dy"]))]
    # The recipe only moves numbers, so it maps gradients as it does weights.
    gradients = {key[1:]: file[key] for key in file if key.startswith("d")}
    dweights = from_haste(gradients, dtype="float64").get_weights()
    expected = [file["y"], *(gradients[key] for key in keys), *dweights]
    if kind == "lstm":
        assert_all_close(states[1], file["c"], 1e-11)
        for values in (actual, expected):
            del values[-5], values[-3]  # The two betas that Haste lacks.
    assert_all_close(actual, expected, 1e-11)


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
