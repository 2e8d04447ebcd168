"""Builds a layer around another library's weights."""

from typing import Any

import numpy as np

from ln_layers._keras.sequences import LayerNormGRU, LayerNormLSTM
from ln_layers._weights import sources


def from_weights(source: str, weights: Any, **layer_arguments: Any) -> LayerNormLSTM | LayerNormGRU:
    """A built `LayerNormLSTM` or `LayerNormGRU` that computes what another library's cell did.

    >>> shapes = {"linear.weight": (12, 4 + 5), "layer_norm.weight": 12, "layer_norm.bias": 12}
    >>> layer = from_weights("dreamer_gru", {name: np.ones(s) for name, s in shapes.items()})
    >>> tuple(layer(np.ones([2, 7, 5])).shape)
    (2, 4)

    Args:
        source: "addons_lstm", "tf1_lstm", "torchaudio_lstm", "dreamer_gru", "haste_lstm",
            "haste_gru", or "ln_layers" for a layer, cell or module of any of our front ends.
        weights: One cell's arrays or tensors under the source's own names, with or without their
            scope. For "ln_layers", the object itself.
        **layer_arguments: For the layer. The sizes and the form come from the weights, and
            `norm_epsilon` defaults to the source's.
    """
    found = sources.translate(source, weights)
    features = len(found.weights["kernel"])
    options = found.arguments(layer_arguments, {}, betas=found.family == "lstm")
    if source == "tf1_lstm":  # As `dynamic_rnn` does. A last output alone stays the last live one.
        options.setdefault("zero_output_for_mask", bool(options.get("return_sequences")))

    layer = {"lstm": LayerNormLSTM, "gru": LayerNormGRU}[found.family](**options)
    # A stateful layer's batch size is fixed when it is built, so it waits for its first call.
    (layer.cell if layer.stateful else layer).build((None,) * (2 - layer.stateful) + (features,))
    # Zero changes nothing in the weights that the source lacks: offsets, biases and `carry`.
    for weight in layer.cell.weights:
        weight.assign(np.zeros(weight.shape, weight.dtype))
    for role, value in found.weights.items():
        weight = layer.cell._bias_terms()[0] if role == "bias" else layer.cell._variable(role)
        weight.assign(value.astype(weight.dtype))
    return layer
