"""Writes and checks TensorFlow's files of models that compute in 16 bits.

    python -m tests.conformance.sixteen_bits FOLDER

That wrote fixtures/VERSION-16-bit, which must never be rewritten. Its SavedModel holds each of our
ops and their gradients, and its models take, return and keep states.
"""

import functools
import pickle
import sys
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import sonnet as snt
import tensorflow as tf

import ln_layers
from tests.conformance.stored import inputs
from tests.conformance.table import SHAPE
from tests.support.tf_helpers import randomize

SPEECH = {"norm_placement": "gates", "projection_units": 3, "cell_clip": 1.5}


def keras_model(seed):
    x = keras.Input(SHAPE[1:], batch_size=SHAPE[0])
    half, brain = {"dtype": "mixed_float16"}, {"dtype": "mixed_bfloat16"}
    encoded, *state = ln_layers.LayerNormLSTM(4, return_state=True, **brain)(x)
    outputs = [
        ln_layers.FusedLayerNorm(**half)(x),
        ln_layers.FusedRMSNorm(**brain)(x),
        encoded,
        *state,
        keras.layers.RNN(ln_layers.LayerNormLSTMCell(4, **brain), **brain)(x, initial_state=state),
        ln_layers.LayerNormLSTM(4, dtype="float16", **SPEECH)(x),
        ln_layers.LayerNormGRU(4, go_backwards=True, **half)(x),
    ]
    return randomize(keras.Model(x, outputs), seed)


def stateful_model(seed):
    layers = [
        ln_layers.LayerNormLSTM(4, return_sequences=True, stateful=True, dtype="mixed_float16"),
        ln_layers.LayerNormLSTM(4, stateful=True, dtype="float16"),
    ]
    return randomize(keras.Sequential([keras.Input(SHAPE[1:], SHAPE[0]), *layers]), seed)


class SonnetModel(snt.Module):
    def __init__(self, seed):
        super().__init__()
        self.unrolled = ln_layers.sonnet.UnrolledLayerNormLSTM(4, dtype=tf.bfloat16)
        self.cores = [
            ln_layers.sonnet.LayerNormLSTM(4, dtype=tf.float16),
            ln_layers.sonnet.LayerNormGRU(4, dtype=tf.float16),
        ]
        self(inputs())
        randomize(self, seed)

    def __call__(self, x):
        results = self.unrolled(tf.cast(x, tf.bfloat16), self.unrolled.initial_state(SHAPE[1]))
        row = tf.cast(x[0, :2, None], tf.float16)  # A single row has an op of its own.
        stepped = [snt.static_unroll(core, row, core.initial_state(1)) for core in self.cores]
        return tf.nest.flatten([results, stepped])


MODELS = {"keras": keras_model, "sonnet": SonnetModel}


def results(model, x):
    """The outputs and a gradient. The fixtures record these, so the loss must never change."""
    with tf.GradientTape() as tape:
        tape.watch(x)
        outputs = [tf.cast(y, tf.float32) for y in model(x)]
        loss = tf.add_n([tf.reduce_sum(tf.sin(y)) for y in outputs])
    return [*outputs, tape.gradient(loss, x)]


def results_as_for_a_gpu(model, x):
    """There a graph holds the input's product, and then the op `LnLayersSequence`."""
    from ln_layers._backends import tensorflow as xp
    from ln_layers._standard.sequence import with_input_product

    def layer(whole, *rest):
        return xp.native.sequence(with_input_product(xp, whole), *rest)

    with mock.patch.object(xp.native, "layer", layer):
        return results(model, x)


def write_saved_model(path, models):
    root = tf.Module()
    root.kept = [[v.value for v in models["keras"].variables], models["sonnet"].variables]

    def traced(function, **options):
        return tf.function(lambda x: function(x), [tf.TensorSpec(SHAPE)], **options)

    for name, model in models.items():
        setattr(root, name, traced(model))
        setattr(root, f"{name}_results", traced(functools.partial(results, model)))
    root.compiled_results = traced(lambda x: results(models["sonnet"], x), jit_compile=True)
    root.gpu_results = traced(functools.partial(results_as_for_a_gpu, models["sonnet"]))
    tf.saved_model.save(root, path)


def write(folder):
    folder.mkdir(parents=True)
    models = {name: make(0) for name, make in MODELS.items()}
    for name, model in models.items():
        np.savez(folder / f"{name}.npz", *results(model, inputs()))
        tf.train.Checkpoint(model=model).write(folder / name)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
    models["keras"].save(folder / "model.keras")
    models["keras"].save_weights(folder / "model.weights.h5")
    write_saved_model(folder / "saved_model", models)

    first = (stateful := stateful_model(0))(inputs())
    stateful.save(folder / "stateful.keras")
    tf.train.Checkpoint(model=stateful).write(folder / "stateful")
    np.savez(folder / "stateful.npz", first=first, second=stateful(inputs()))


if __name__ == "__main__":
    from tests.conformance import sixteen_bits  # Pickles must name this module, not `__main__`.

    sixteen_bits.write(Path(sys.argv[1]))
