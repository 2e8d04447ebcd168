"""Trains a small byte-level language model in settings that are hard for a recurrent layer.

It shares nothing with the translator, so that a change of recipe there leaves its figures valid.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import ln_layers

UNITS = 64
BYTES = 256
DEV_WINDOWS = 64
PADDED_EVERY = 20
# The experiment is about the initial values, so the offset and the guard are off.
PLAIN = {"input_offset": False, "max_gradient_growth": None}
ADDONS = {
    **PLAIN,
    "norm_gamma_initializer": "ones",
    "norm_beta_initializer": "zeros",
    "bias_initializer": "zeros",
}
CELLS = {
    "LSTM": (keras.layers.LSTM, ln_layers.LayerNormLSTM),
    "GRU": (keras.layers.GRU, ln_layers.LayerNormGRU),
}
# The options of our layer, or None for Keras' own.
CONTENDERS: dict[str, dict[str, Any] | None] = {
    "Keras": None,
    "Addons' values": ADDONS,
    "defaults": PLAIN,
    "defaults + guard": {**PLAIN, "max_gradient_growth": 100},
}


@dataclass(frozen=True)
class Setting:
    depth: int = 1
    batch: int = 8
    length: int = 50
    padding: int = 0  # Unmasked zero steps ahead of one batch in PADDED_EVERY.
    clipped: bool = True
    rate: float = 0.01

    def optimizer(self) -> keras.optimizers.Optimizer:
        if self.clipped:
            return keras.optimizers.Adam(self.rate, global_clipnorm=1.0)
        # Adam bounds its own step, which would hide the lack of clipping.
        return keras.optimizers.SGD(self.rate, momentum=0.9)


# Fixed before any run. Tuning them on the outcome would make the comparison worthless.
SETTINGS = {
    "easy": Setting(),
    "deep": Setting(depth=6),
    "long": Setting(batch=2, length=500),
    "unclipped": Setting(clipped=False, rate=1.0),
    "padded": Setting(padding=1000),
}


def diverged(dev_loss: float) -> bool:
    """Whether a run ended in NaN, or worse than a uniform guess, where it started."""
    return not dev_loss <= math.log(BYTES)


class LanguageModel(keras.Model):
    def __init__(self, cell: str, contender: str, depth: int) -> None:
        super().__init__()
        options, (stock, ours) = CONTENDERS[contender], CELLS[cell]
        layer = stock if options is None else ours
        self.embed = keras.layers.Embedding(BYTES, UNITS)
        self.stack = [layer(UNITS, return_sequences=True, **options or {}) for _ in range(depth)]
        self.score = keras.layers.Dense(BYTES)
        for part in self.layers:
            part.build((None, None, UNITS))
        self.built = True

    def call(self, windows: tf.Tensor, padding: Any = 0) -> tf.Tensor:
        """The mean cross-entropy of each byte after a window's first."""
        x = tf.pad(self.embed(windows[:, :-1]), [[0, 0], [padding, 0], [0, 0]])
        for layer in self.stack:
            x = layer(x)
        logits = self.score(x[:, padding:])
        return tf.reduce_mean(
            tf.nn.sparse_softmax_cross_entropy_with_logits(windows[:, 1:], logits)
        )


def _windows(text: np.ndarray, starts: np.ndarray, length: int) -> np.ndarray:
    return text.take(starts[:, None] + np.arange(length + 1), mode="wrap").astype(np.int32)


def runs(
    setting: Setting,
    cell: str,
    contender: str,
    train: np.ndarray,
    dev: np.ndarray,
    seeds: Sequence[int],
    steps: int,
) -> Iterator[dict[str, Any]]:
    """A run for each seed, which fixes its weights and its batches. They share one traced step."""
    model, optimizer = LanguageModel(cell, contender, setting.depth), setting.optimizer()
    optimizer.build(model.trainable_weights)
    unused_optimizer = [variable.numpy() for variable in optimizer.variables]
    signature = [tf.TensorSpec([None, setting.length + 1], tf.int32), tf.TensorSpec([], tf.int32)]

    @tf.function(input_signature=signature)
    def step(windows: tf.Tensor, padding: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.GradientTape() as tape:
            loss = model(windows, padding)
        gradients = [tf.convert_to_tensor(g) for g in tape.gradient(loss, model.trainable_weights)]
        optimizer.apply(gradients)
        return loss, tf.linalg.global_norm([tf.cast(g, tf.float64) for g in gradients])

    evaluate = tf.function(model, input_signature=signature)
    dev_windows = _windows(dev, np.arange(DEV_WINDOWS) * len(dev) // DEV_WINDOWS, setting.length)
    for seed in seeds:
        keras.utils.set_random_seed(seed)
        model.set_weights(LanguageModel(cell, contender, setting.depth).get_weights())
        optimizer.set_weights(unused_optimizer)
        starts = np.random.default_rng(seed).integers(len(train), size=(steps, setting.batch))
        losses, norms = [], []
        for n, batch in enumerate(starts, 1):
            padding = 0 if n % PADDED_EVERY else setting.padding
            loss, norm = step(_windows(train, batch, setting.length), padding)
            losses.append(float(loss))
            norms.append(float(norm))
            if not math.isfinite(losses[-1]):
                break
        dev_loss = float(evaluate(dev_windows, 0))
        yield {
            "seed": seed,
            "dev_loss": dev_loss,
            "diverged": diverged(dev_loss),
            "losses": losses,
            "gradient_norms": norms,
        }
