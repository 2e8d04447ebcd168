"""Keras layers by name, with the benchmark's weights, on any backend."""

import importlib
from typing import Any

import keras

from benchmarks.contenders import data, keras_cells


def layer_class(name: str) -> Any:
    stock = getattr(keras.layers, name, None) or getattr(keras_cells, name, None)
    return stock or getattr(importlib.import_module("ln_layers"), name)


def rnn(layer: str, cell: str, shape: tuple, **options: Any) -> keras.Layer:
    """`layer` is a class name, with {} for LSTM or GRU. A cell is wrapped in `RNN`."""
    kind, (*lead, units) = layer_class(layer.format(cell.upper())), shape
    features = options.pop("features", None) or units
    if layer.endswith("Cell"):
        made = keras.layers.RNN(kind(units, **options), return_sequences=True)
    else:
        made = kind(units, return_sequences=True, **options)
    made.build((*lead, features))
    weights = [weight for weight in made.cell.weights if weight.shape]  # The scalar is a switch.
    gammas = [weight for weight in weights if weight.name == "gamma"]
    two_norms = len(gammas) > 1 and "norm_placement" not in options
    for weight in weights:
        value = data.rnn_weight(weight.name, weight.shape, two_norms and weight is gammas[1])
        # With one norm, nothing else keeps these weights' recurrence from being chaotic.
        weight.assign(
            value / 4
            if weight.name == "recurrent_kernel" and "norm_placement" in options
            else value
        )
    return made
