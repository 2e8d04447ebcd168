"""Builds a module around another library's weights, or another front end's."""

from typing import Any

import torch

from ln_layers._weights import sources
from ln_layers.torch._layers import LayerNormGRU, LayerNormLSTM
from ln_layers.torch._weights import NAMES


def from_weights(source: str, weights: Any, **arguments: Any) -> LayerNormLSTM | LayerNormGRU:
    """As `ln_layers.from_weights`, but it gives a module of one layer, and needs no Keras.

    >>> shapes = {"linear.weight": (12, 4 + 5), "layer_norm.weight": 12, "layer_norm.bias": 12}
    >>> gru = from_weights("dreamer_gru", {name: torch.ones(s) for name, s in shapes.items()})
    >>> tuple(gru(torch.ones(7, 2, 5))[0].shape)
    (7, 2, 4)

    Args:
        source: As there.
        weights: As there.
        **arguments: For the module, such as `batch_first` and `dtype`.
    """
    found = sources.translate(source, weights)
    shape = {"input_size": len(found.weights["kernel"]), "num_layers": 1, "bidirectional": False}
    given = {"proj_size": arguments.pop("proj_size") or None} if "proj_size" in arguments else {}
    options = found._replace(settled=found.settled | shape).arguments(arguments | given, NAMES)
    module = {"lstm": LayerNormLSTM, "gru": LayerNormGRU}[found.family](**options)
    (layer,) = module.layers
    for role, value in layer._tensors().items():
        # The weights that the source lacks are offsets and biases, for which zero changes nothing.
        array = found.weights.get(role)
        layer._assign(role, 0 * value if array is None else torch.tensor(array.copy()))
    return module
