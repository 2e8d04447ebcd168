"""Builds a layer around another library's weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ln_layers._functions import sources
from ln_layers._keras.sequences import LayerNormGRU, LayerNormLSTM
from ln_layers._tables import KINDS


def from_weights(
    source: str, weights: Mapping[str, Any], **layer_arguments: Any
) -> LayerNormLSTM | LayerNormGRU:
    """A built `LayerNormLSTM` or `LayerNormGRU` that computes what another library's cell did.

    >>> shapes = {"linear.weight": (12, 4 + 5), "layer_norm.weight": 12, "layer_norm.bias": 12}
    >>> layer = from_weights("dreamer_gru", {name: np.ones(s) for name, s in shapes.items()})
    >>> tuple(layer(np.ones([2, 7, 5])).shape)
    (2, 4)

    Args:
        source: "tf1_lstm", "torchaudio_lstm", "dreamer_gru", "haste_lstm" or "haste_gru".
        weights: One cell's arrays under the source's own names, with or without their scope.
        **layer_arguments: For the layer. The sizes and the form come from the weights, and
            `norm_epsilon` defaults to the source's.
    """
    found = sources.translate(source, weights)
    features, gates = found.weights["kernel"].shape
    settled = {"units": gates // KINDS[found.family].gates, "norm_placement": "products"}
    settled["normalize_input"] = True
    if found.family == "lstm":
        settled |= {"projection_units": None, "normalize_carry": True}
    settled |= found.settled
    for name, value in settled.items():
        if layer_arguments.get(name, value) != value:
            raise ValueError(
                f"{name}={layer_arguments[name]!r} contradicts these {source} weights, which need "
                f"{value!r}"
            )
    options = {"input_offset": False, **found.defaults, **layer_arguments, **settled}
    # A Keras LSTM with no bias still has its norms' betas, which hold that role.
    needed = {"input_offset": "input_offset"} | (
        {"use_bias": "bias"} if found.family == "gru" else {}
    )
    for name, role in needed.items():
        if role in found.weights and not options.get(name, True):
            raise ValueError(f"{name}={options[name]!r} would drop one of these {source} weights")
    if source == "tf1_lstm":  # As `dynamic_rnn` does. A last output alone stays the last live one.
        options.setdefault("zero_output_for_mask", bool(options.get("return_sequences")))

    layer = {"lstm": LayerNormLSTM, "gru": LayerNormGRU}[found.family](**options)
    # A stateful layer's batch size is fixed when it is built, so it waits for its first call.
    (layer.cell if layer.stateful else layer).build((None,) * (2 - layer.stateful) + (features,))
    # The weights that the source lacks are offsets and biases, for which zero changes nothing.
    for weight in layer.cell.weights:
        weight.assign(np.zeros(weight.shape, weight.dtype))
    for role, value in found.weights.items():
        weight = layer.cell._bias_terms()[0] if role == "bias" else layer.cell._variable(role)
        weight.assign(value.astype(weight.dtype))
    return layer
