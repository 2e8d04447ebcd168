"""Whole models, each with its loss and a batch. Without `fused`, all their layers are Keras'."""

import importlib
from typing import Any

import keras
import numpy as np

from benchmarks.contenders import data, layers

Task = tuple[keras.Model, Any, tuple[np.ndarray, np.ndarray]]


def _lstm(fused: bool, units: int, **options: bool) -> keras.Layer:
    return layers.layer_class("LayerNormLSTM" if fused else "LSTM")(units, **options)


def classifier(fused: bool, batch: int = 64, steps: int = 200, units: int = 128) -> Task:
    words, rng = 10000, np.random.default_rng(0)
    model = keras.Sequential(
        [
            keras.Input([steps], dtype="int32"),
            keras.layers.Embedding(words, units, mask_zero=True),
            keras.layers.Bidirectional(_lstm(fused, units)),
            keras.layers.Dense(1),
        ]
    )
    texts = rng.integers(1, words, (batch, steps), np.int32) * data.half_mask(batch, steps)
    labels = rng.integers(0, 2, (batch, 1)).astype(np.float32)
    return model, keras.losses.BinaryCrossentropy(from_logits=True), (texts, labels)


def language_model(fused: bool, batch: int = 32, steps: int = 100, units: int = 512) -> Task:
    characters = 96
    model = keras.Sequential(
        [
            keras.Input([steps], dtype="int32"),
            keras.layers.Embedding(characters, units // 4),
            _lstm(fused, units, return_sequences=True),
            _lstm(fused, units, return_sequences=True),
            keras.layers.Dense(characters),
        ]
    )
    text = np.random.default_rng(0).integers(0, characters, (batch, steps + 1), np.int32)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    return model, loss, (text[:, :-1], text[:, 1:])


def transformer(
    fused: bool, normed: bool = True, batch: int = 32, steps: int = 64, units: int = 128
) -> Task:
    """A post-norm encoder of two blocks."""
    stock, shape = keras.layers, (batch, steps, units)
    norm = stock.LayerNormalization if normed else stock.Identity
    x = inputs = keras.Input(shape[1:])
    for _ in range(2):
        x = norm()(x + stock.MultiHeadAttention(4, units // 4)(x, x))
        hidden = stock.Dense(4 * units, activation="relu")(x)
        x = norm()(x + stock.Dense(units)(hidden))
    model = keras.Model(inputs, x)
    if fused:
        model = importlib.import_module("ln_layers").convert(model)
    return model, "mse", (data.normal(0, *shape), data.normal(1, *shape))
