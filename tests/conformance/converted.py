"""Writes and checks a model that holds each class which a version's `convert` first made.

    python -m tests.conformance.converted write|check FOLDER VERSION

As with `stored`, never rewrite a folder under fixtures/.
"""

import json
import sys
import zipfile
from pathlib import Path

import keras
import numpy as np

import ln_layers
from tests.conformance.stored import results
from tests.conformance.table import SHAPE
from tests.support.tf_helpers import assert_all_close, randomize

HIDDEN_0_1 = {
    "ConvertedLayerNormLSTM": keras.layers.RNN,
    "ConvertedLayerNormGRU": keras.layers.RNN,
    "ListedFusedLayerNorm": ln_layers.FusedLayerNorm,
    "ListedFusedRMSNorm": ln_layers.FusedRMSNorm,
    "ListedLayerNormLSTM": keras.layers.RNN,
    "ListedLayerNormGRU": keras.layers.RNN,
}
HIDDEN = {"0.1": HIDDEN_0_1, "0.2": {"ConvertedStackedRNN": keras.layers.RNN}}


@keras.saving.register_keras_serializable("tests")
class Chain(keras.Layer):
    """Keeps its layers in a list, and stores them in its config."""

    def __init__(self, layers, **kwargs):
        super().__init__(**kwargs)
        self.chain = list(layers)

    def call(self, x):
        for layer in self.chain:
            x = layer(x)
        return x

    def get_config(self):
        layers = [keras.saving.serialize_keras_object(layer) for layer in self.chain]
        return {**super().get_config(), "layers": layers}

    @classmethod
    def from_config(cls, config):
        layers = map(keras.saving.deserialize_keras_object, config.pop("layers"))
        return cls(layers, **config)


def model_0_1(seed):
    layers, inputs = keras.layers, keras.Input(SHAPE[1:])
    cells = ln_layers.LayerNormLSTMCell, ln_layers.LayerNormGRUCell
    state = layers.Dense(2)(inputs[:, 0])
    given_state = [
        layers.RNN(cells[0](2))(inputs, initial_state=[state, state]),
        layers.RNN(cells[1](2))(inputs, initial_state=state),
    ]
    rnns = [layers.RNN(cell(3), return_sequences=True) for cell in cells]
    listed = Chain([layers.LayerNormalization(), layers.RMSNormalization(), *rnns])(inputs)
    return ln_layers.convert(randomize(keras.Model(inputs, [*given_state, listed]), seed))


def model_0_2(seed):
    def stack(**kwargs):
        cells = [ln_layers.LayerNormLSTMCell(3), ln_layers.LayerNormGRUCell(2)]
        return keras.layers.RNN(cells, **kwargs)

    inputs = keras.Input(SHAPE[1:])
    outputs = [stack(go_backwards=True)(inputs), Chain([stack(return_sequences=True)])(inputs)]
    return ln_layers.convert(randomize(keras.Model(inputs, outputs), seed))


MODELS = {"0.1": model_0_1, "0.2": model_0_2}


def write(folder, version):
    folder.mkdir(parents=True, exist_ok=True)
    made = MODELS[version](0)
    made.save(folder / "model.keras")
    made.save_weights(folder / "model.weights.h5")
    np.savez(folder / "results.npz", *results(made))


def check(folder, version="0.1"):
    config = json.dumps(json.loads(zipfile.ZipFile(folder / "model.keras").read("config.json")))
    loaded, rebuilt = keras.saving.load_model(folder / "model.keras"), MODELS[version](1)
    rebuilt.load_weights(folder / "model.weights.h5")
    classes = {keras.saving.get_registered_name(type(c)): c for c in loaded._flatten_layers()}
    for name, public in HIDDEN[version].items():
        assert f'"ln_layers>{name}"' in config, name
        assert isinstance(classes[f"ln_layers>{name}"], public), name
    expected = list(np.load(folder / "results.npz").values())
    for opened in (loaded, rebuilt):
        assert_all_close(results(opened), expected, 1e-4)
    return len(HIDDEN[version])


if __name__ == "__main__":
    print({"write": write, "check": check}[sys.argv[1]](Path(sys.argv[2]), sys.argv[3]))
