"""Trains a small, deep seq2seq model with nothing to steady it: no warm-up, clipping or skips.

It shares no network or recipe with the translator, so that a change there leaves its figures valid.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import ln_layers

from .grid import BATCH, SUBWORDS, UNITS
from .vocabulary import PAD, START

# Keras' own layers warn that they drop a mask. Each encoder layer is given its own.
warnings.filterwarnings("ignore", "Layer .* was passed an input with a mask", UserWarning)

CELLS = {
    "LSTM": (keras.layers.LSTM, ln_layers.LayerNormLSTM),
    "GRU": (keras.layers.GRU, ln_layers.LayerNormGRU),
}
# Addons' initial values, with nothing of ours to make up for them.
ADDONS = {
    "norm_gamma_initializer": "ones",
    "norm_beta_initializer": "zeros",
    "bias_initializer": "zeros",
    "input_offset": False,
    "max_gradient_growth": None,
}


class DeepSeq2Seq(keras.Layer):
    """Each decoder layer starts from its encoder layer's last state, and the top one attends."""

    def __init__(self, cell: str, contender: str, depth: int, subwords: int) -> None:
        super().__init__()
        recurrent = CELLS[cell][contender.startswith("ln-layers")]
        normalised = contender.endswith("norm between")
        between = keras.layers.LayerNormalization if normalised else keras.layers.Identity
        options = {"return_sequences": True, "return_state": True}
        self.embed = keras.layers.Embedding(subwords, UNITS)
        self.stack = [recurrent(UNITS, **options) for _ in range(2 * depth)]
        self.norms = [between() for _ in self.stack]
        self.score = keras.layers.Dense(subwords)
        for part in (self.embed, *self.stack, *self.norms):
            part.build((None, None, UNITS))
        self.score.build((None, None, 2 * UNITS))
        self.built = True

    def call(self, pairs: tf.Tensor) -> tf.Tensor:
        """The mean cross-entropy of the targets. `pairs` is [batch, 2, time]."""
        source, target = pairs[:, 0], pairs[:, 1]
        memory = self.embed(source)
        x = self.embed(tf.pad(target[:, :-1], [[0, 0], [1, 0]], constant_values=START))
        for n in range(0, len(self.stack), 2):
            memory, *state = self.stack[n](memory, mask=source != PAD)
            x = self.stack[n + 1](x, initial_state=state)[0]
            memory, x = self.norms[n](tf.identity(memory)), self.norms[n + 1](x)
        scores = tf.matmul(x, memory, transpose_b=True) * UNITS**-0.5
        context = tf.nn.softmax(tf.where(source[:, None] != PAD, scores, -1e9)) @ memory
        logits = self.score(tf.concat([x, context], 2))
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(target, logits)
        real = tf.cast(target != PAD, tf.float32)
        return tf.reduce_sum(losses * real) / tf.reduce_sum(real)


class Runs:
    """Runs of one network, which share one compiled training loop."""

    def __init__(self, *network: Any, train: np.ndarray, dev: np.ndarray) -> None:
        self._network: tuple = *network, max(SUBWORDS, int(train.max()) + 1, int(dev.max()) + 1)
        self._model, self._train, self._dev = DeepSeq2Seq(*self._network), train, dev
        self._optimizer = keras.optimizers.Adam()
        self._optimizer.build(self._model.trainable_weights)
        self._unused = [variable.numpy() for variable in self._optimizer.variables]
        self._step = tf.function(self._update, jit_compile=True, autograph=False)
        self._loss = tf.function(self._model, autograph=False)

    def _update(self, pairs: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            loss = self._model(pairs)
        gradients = tape.gradient(loss, self._model.trainable_weights)
        self._optimizer.apply([tf.convert_to_tensor(gradient) for gradient in gradients])

    def dev_loss(self, rate: float, seed: int, steps: int) -> float:
        """The seed fixes the weights and the batches."""
        keras.utils.set_random_seed(seed)
        self._model.set_weights(DeepSeq2Seq(*self._network).get_weights())
        self._optimizer.set_weights(self._unused)
        self._optimizer.learning_rate = rate
        rng = np.random.default_rng(seed)
        for _ in range(steps):
            self._step(self._train[rng.integers(len(self._train), size=BATCH)])
        return float(self._loss(self._dev))


def gradient_norms_after_padding(cell: str, options: dict, paddings: Sequence[int]) -> list[float]:
    """At initialisation, of mean(h²) after some unmasked all-zero steps and ten random ones."""
    keras.utils.set_random_seed(0)
    if options and cell == "LSTM":
        options = options | {"normalize_carry": True}
    layer, inputs, norms = CELLS[cell][1](64, **options), tf.random.normal([8, 10, 64]), []
    for padding in paddings:
        with tf.GradientTape() as tape:
            h = layer(tf.pad(inputs, [[0, 0], [padding, 0], [0, 0]]), training=True)
            loss = tf.reduce_mean(h**2)
        # In float64, so that only the gradient itself can overflow.
        gradients = [tf.cast(g, tf.float64) for g in tape.gradient(loss, layer.trainable_weights)]
        norms.append(float(tf.linalg.global_norm(gradients)))
    return norms
