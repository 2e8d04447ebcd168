"""Files of programs that use default arguments, and so rebuild their layers with today's defaults.

    python -m tests.conformance.defaults FOLDER

That wrote fixtures/VERSION-defaults, which must never be rewritten. Each model has trained for two
steps, so the files hold an optimizer's state, and the results of one more step are recorded too.
"""

import pickle
import sys
from pathlib import Path

import keras
import numpy as np
import sonnet as snt
import tensorflow as tf

import ln_layers
from tests.conformance.table import SHAPE

# NumPy's, since test_replicas.py needs TensorFlow to have run no op when it is imported.
X = np.random.default_rng(1).normal(size=SHAPE).astype("float32")
Y = np.random.default_rng(2).normal(size=(SHAPE[0], 2)).astype("float32")


@keras.saving.register_keras_serializable("tests")
class Block(keras.Layer):
    """Creates its own layers, so a file holds no config of theirs."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.lstm = ln_layers.LayerNormLSTM(3, return_sequences=True)
        self.gru = keras.layers.RNN(ln_layers.LayerNormGRUCell(3), return_sequences=True)

    def build(self, shape):
        self.lstm.build(shape)
        self.gru.build((*shape[:2], 3))

    def call(self, x):
        return self.gru(self.lstm(x))


class Subclassed(keras.Model):
    """Has no weights until it is called, so a checkpoint's values wait for them."""

    def __init__(self):
        super().__init__()
        self.block, self.last = Block(), ln_layers.LayerNormGRU(2)

    def call(self, x):
        return self.last(self.block(x))


def keras_model():
    layers, inputs = keras.layers, keras.Input(SHAPE[1:])
    x = layers.Bidirectional(ln_layers.LayerNormGRU(2, return_sequences=True))(
        layers.Masking()(inputs)
    )
    x = layers.RNN(ln_layers.LayerNormLSTMCell(3), return_sequences=True, go_backwards=True)(x)
    x = Block()(ln_layers.LayerNormGRU(4, return_sequences=True)(x))
    model = keras.Model(inputs, layers.Dense(2)(ln_layers.LayerNormLSTM(3)(x)))
    model.compile(keras.optimizers.Adam(0.05), "mse", run_eagerly=True)
    return model


class SonnetModel(snt.Module):
    def __init__(self):
        super().__init__()
        modules = ln_layers.sonnet
        self.cores = [modules.LayerNormLSTM(3), modules.LayerNormGRU(3)]
        self.unrolled = [modules.UnrolledLayerNormLSTM(3), modules.UnrolledLayerNormGRU(2)]

    def __call__(self, x):
        x = tf.transpose(x, [1, 0, 2])
        for core in self.cores:
            x, _ = snt.static_unroll(core, x, core.initial_state(SHAPE[0]))
        for module in self.unrolled:
            x, _ = module(x, module.initial_state(SHAPE[0]))
        return x[-1]


def sonnet_step(model, optimizer):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(X) - Y) ** 2)
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)


def write(folder):
    folder.mkdir(parents=True)
    keras.utils.set_random_seed(0)
    model, subclassed, results = keras_model(), Subclassed(), {}
    sonnet, optimizer = SonnetModel(), snt.optimizers.Adam(0.05)
    for _ in range(2):
        model.train_on_batch(X, Y)
        sonnet_step(sonnet, optimizer)
    results.update(keras=model(X), subclassed=subclassed(X), sonnet=sonnet(X))
    results.update(layer=subclassed.block.lstm(X))
    model.save(folder / "model.keras")
    model.save_weights(folder / "model.weights.h5")
    tf.train.Checkpoint(model=model, optimizer=model.optimizer).write(folder / "keras")
    tf.train.Checkpoint(model=subclassed).write(folder / "subclassed")
    tf.train.Checkpoint(model=sonnet, optimizer=optimizer).write(folder / "sonnet")
    pickled = {"keras": model, "layer": subclassed.block.lstm, "sonnet": sonnet}
    for name, value in pickled.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))
    model.train_on_batch(X, Y)
    sonnet_step(sonnet, optimizer)
    np.savez(folder / "results.npz", **results, keras_next=model(X), sonnet_next=sonnet(X))


if __name__ == "__main__":
    from tests.conformance import defaults  # Pickles must name this module, not `__main__`.

    defaults.write(Path(sys.argv[1]))
