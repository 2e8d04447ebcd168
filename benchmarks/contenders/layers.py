"""Keras layers by name, with the benchmark's weights, on any backend."""

import importlib
from typing import Any

import keras

from benchmarks.contenders import data, keras_cells


def layer_class(name: str) -> Any:
    stock = getattr(keras.layers, name, None) or getattr(keras_cells, name, None)
    return stock or getattr(importlib.import_module("ln_layers"), name)


def norm(layer: str, shape: tuple, axis: int = -1, dtype: str = "float32") -> keras.Layer:
    policy = dtype if dtype == "float32" else f"mixed_{dtype}"
    made = layer_class(layer)(axis=axis, epsilon=data.EPSILON, dtype=policy)
    made.build([shape, shape] if layer == "FusedAddLayerNorm" else shape)
    made.set_weights(data.norm_weights(shape[axis]))
    return made


def rnn(layer: str, cell: str, shape: tuple, normed: bool, **options: Any) -> keras.Layer:
    """`layer` is a class name, with {} for LSTM or GRU. A cell is wrapped in `RNN`."""
    kind, units = layer_class(layer.format(cell.upper())), shape[-1]
    if layer.endswith("Cell"):
        made = keras.layers.RNN(kind(units), return_sequences=True, **options)
    else:
        made = kind(units, return_sequences=True, **options)
    made.build(shape)
    made.cell.set_weights(data.rnn_weights(cell, units, normed))
    return made
