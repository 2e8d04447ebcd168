"""Writes every class in each stored format, and checks a folder of such files.

    python -m tests.conformance.stored write|check FOLDER VERSION

The folders under fixtures/ were written this way, one for each version that changed a format. Never
rewrite one: every later version must open them.
"""

import pickle
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import ln_layers
from tests.conformance.table import FORMS, PLAIN, SHAPE, TABLE, WITH_OPTIONS
from tests.support.tf_helpers import assert_all_close, normal, randomize

# What each version's files hold.
ENTRIES = {
    "0.1": PLAIN,
    "0.2": WITH_OPTIONS,
    "0.3": FORMS,
    "0.4": PLAIN[3:6] + PLAIN[8:9] + PLAIN[11:] + FORMS[:1],
    "0.4-options": PLAIN[:3] + PLAIN[7:8] + WITH_OPTIONS[1:4] + FORMS[1:],
    "all": TABLE,
}
ENTRIES["0.5"] = ENTRIES["0.4"]


def keras_model(seed, version):
    """Every Keras class alone, then nested in Bidirectional and in stacks, behind a mask."""
    layers, inputs = keras.layers, keras.Input(SHAPE[1:])
    outputs = [
        entry.call(entry.build("float32"), inputs) for entry in ENTRIES[version] if entry.is_keras
    ]
    if version not in ("0.1", "all"):
        return randomize(keras.Model(inputs, outputs), seed)
    options = {"zoneout": 0.25, "norm_epsilon": 0.01, "use_bias": False, "normalize_input": False}
    both_ways = layers.Bidirectional(ln_layers.LayerNormGRU(2, return_sequences=True, **options))
    lstm = ln_layers.LayerNormLSTM(2, return_sequences=True, normalize_carry=False, **options)
    cells = [ln_layers.LayerNormLSTMCell(2), ln_layers.LayerNormGRUCell(2)]
    encoded = layers.Masking()(both_ways(layers.Masking()(inputs)))
    nested = layers.Bidirectional(layers.RNN(cells))(lstm(encoded))
    return randomize(keras.Model(inputs, [*outputs, nested]), seed)


class SonnetModel(tf.Module):
    def __init__(self, seed, version):
        self.version = version
        self.modules = [entry.make("float32", seed=seed)[0] for entry in self.entries()]

    def entries(self):
        return [entry for entry in ENTRIES[self.version] if not entry.is_keras]

    def __call__(self, x):
        return [entry.call(m, x) for entry, m in zip(self.entries(), self.modules, strict=True)]


def inputs():
    return normal(1, SHAPE, "float32") * tf.sequence_mask([3, 2, 3, 1], dtype=tf.float32)[..., None]


def results(model):
    """The outputs and a gradient. The fixtures record these, so the loss must never change."""
    x = inputs()
    with tf.GradientTape() as tape:
        tape.watch(x)
        outputs = tf.nest.flatten(model(x))
        loss = tf.add_n([tf.reduce_sum(tf.sin(3 * y)) for y in outputs])
    return [*outputs, tape.gradient(loss, x)]


def checkpoint(model):
    """The cells of a stack are listed too, as the docs of 0.1 and 0.2 asked."""
    layers = model._flatten_layers() if isinstance(model, keras.Model) else []
    stacks = [
        list(layer.cells) for layer in layers if isinstance(layer, keras.layers.StackedRNNCells)
    ]
    return tf.train.Checkpoint(model=model, stacks=stacks)


def write(folder, version):
    folder.mkdir(parents=True, exist_ok=True)
    spec = tf.TensorSpec([None, *SHAPE[1:]])
    models = {"keras": keras_model(0, version), "sonnet": SonnetModel(0, version)}
    models["keras"].save(folder / "model.keras")
    models["keras"].save(folder / "legacy.h5")
    models["keras"].save_weights(folder / "model.weights.h5")
    for name, model in models.items():
        np.savez(folder / f"{name}.npz", *results(model))
        checkpoint(model).write(folder / f"{name}_checkpoint")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
    archive = keras.export.ExportArchive()  # Unlike `export`, it keeps the native ops.
    archive.track_and_add_endpoint("serve", models["keras"], [spec])
    archive.write_out(str(folder / "keras_saved_model"), verbose=False)
    root = tf.Module()
    root.model = models["sonnet"]
    root.serve = tf.function(root.model.__call__, input_signature=[spec])
    tf.saved_model.save(root, folder / "sonnet_saved_model")


def check(folder, version):
    loaded = {"keras": [keras.saving.load_model(folder / "model.keras")], "sonnet": []}
    loaded["keras"].append(rebuilt := keras_model(1, version))
    rebuilt.load_weights(folder / "model.weights.h5")
    if (legacy := folder / "legacy.h5").exists():
        loaded["keras"].append(rebuilt := keras_model(1, version))
        rebuilt.load_weights(legacy)
    for name, make in [("keras", keras_model), ("sonnet", SonnetModel)]:
        status = checkpoint(model := make(1, version)).read(folder / f"{name}_checkpoint")
        status.assert_consumed()
        saved = tf.saved_model.load(folder / f"{name}_saved_model")
        op = b"LnLayersSequence" if version in ("0.1", "0.2", "0.3") else b"LnLayersLayer"
        assert op in (folder / f"{name}_saved_model/saved_model.pb").read_bytes()
        loaded[name] += [model, lambda x, saved=saved: saved.serve(x)]
        if (pickled := folder / f"{name}.pickle").exists():
            loaded[name].append(pickle.loads(pickled.read_bytes()))
        expected = list(np.load(folder / f"{name}.npz").values())
        for model in loaded[name]:
            assert_all_close(results(model), expected, 1e-4)
    return sum(map(len, loaded.values()))


if __name__ == "__main__":
    from tests.conformance import stored  # Pickles must name this module, not `__main__`.

    print(getattr(stored, sys.argv[1])(Path(sys.argv[2]), sys.argv[3]))
