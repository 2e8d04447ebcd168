"""Copies a Keras model, with the fused layers in place of the stock ones.

The model is cloned as it is, and then the layers of the clone change class. The fused layers
subclass the stock ones and hold the same state, so this reaches a layer wherever it is kept.
"""

import collections
import dataclasses
import warnings
from collections.abc import Iterator
from typing import Any

import keras

from ln_layers import _backends
from ln_layers._keras import cloning, structure
from ln_layers._keras.cells import LayerNormGRUCell, LayerNormLSTMCell
from ln_layers._keras.norms import FusedAddLayerNorm, FusedLayerNorm, FusedRMSNorm
from ln_layers._keras.sequences import LayerNormGRU, LayerNormLSTM

_NORMS: dict[type, type] = {
    keras.layers.LayerNormalization: FusedLayerNorm,
    keras.layers.RMSNormalization: FusedRMSNorm,
}
_SEQUENCES: dict[type, type] = {LayerNormLSTMCell: LayerNormLSTM, LayerNormGRUCell: LayerNormGRU}


def convert(model: keras.Model) -> keras.Model:
    """A copy of `model` that uses the fused norms and the sequence layers. It is not compiled.

    Every `LayerNormalization` and `RMSNormalization` is fused, and every `RNN` of one of our cells
    becomes `LayerNormLSTM` or `LayerNormGRU`, at any depth. Outputs, weights, names, sharing,
    trainability and dtype policies are kept. A warning names any norm that was left as it is.

    A custom layer that creates stock norms creates them again when it is loaded from a file, with
    the saved weights. Convert the loaded model to fuse them.

    >>> model = keras.Sequential([keras.Input([8]), keras.layers.LayerNormalization()])
    >>> type(convert(model).layers[0]).__name__
    'FusedLayerNorm'
    """
    if not isinstance(model, keras.Model):
        raise TypeError(f"model must be a keras.Model, got {model!r}")
    _backends.of_keras()  # It raises for a backend that we lack.
    copy = cloning.clone(model)
    # A block that takes a layer from a global holds the same one in both models.
    originals = {id(layer) for layer in structure.layers(model)}
    places = collections.defaultdict(list)
    for layer, place in _places(copy, _Place()):
        places[id(layer)].append(place)
    for layer in structure.layers(copy):
        if id(layer) not in originals and (fused := _fused_class(layer, places)):
            _become(layer, fused)
    _warn_of_stock_norms(copy)
    return copy


@dataclasses.dataclass(frozen=True)
class _Place:
    """How a layer is held."""

    parent: int = 0  # Its id.
    in_custom: bool = False  # Under a layer that creates or calls it with code of its own.
    listed: bool = False  # Saved as part of a list, rather than under an attribute's name.
    given_state: bool = False


def _places(layer: keras.Layer, place: _Place) -> Iterator[tuple[keras.Layer, _Place]]:
    yield layer, place
    wrapper = type(layer) in (keras.layers.TimeDistributed, keras.layers.Bidirectional)
    in_custom = place.in_custom or not (wrapper or structure.is_graph(layer))
    listed = {
        id(item)
        for name, value in vars(layer).items()
        if not name.startswith(("_layers", "_self_")) and isinstance(value, list | tuple | dict)
        for item in _items(value)
    }
    for child in structure.children(layer):
        calls = [node.arguments for node in child._inbound_nodes]
        given = any(len(c.args) > 1 or c.kwargs.get("initial_state") is not None for c in calls)
        in_list = isinstance(layer, keras.Model) or id(child) in listed
        given_state = given or (wrapper and place.given_state)
        yield from _places(child, _Place(id(layer), in_custom, in_list, given_state))


def _items(container: Any) -> Iterator[Any]:
    for item in container.values() if isinstance(container, dict) else container:
        yield from _items(item) if isinstance(item, list | tuple | dict) else [item]


class _LikeRNN:
    """For a sequence layer that must match the `RNN` that it replaces where the two differ.

    `RNN` stores its cell, so that it can be shared. It ignores the input's mask when it is given a
    state, and does not reverse the mask with `go_backwards`.
    """

    call = keras.layers.RNN.call
    compute_mask = keras.layers.RNN.compute_mask
    supports_masking: bool

    def get_config(self) -> dict[str, Any]:
        return {**keras.layers.RNN.get_config(self), "supports_masking": self.supports_masking}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> keras.Layer:
        config = dict(config)
        supports_masking = config.pop("supports_masking")
        layer = keras.layers.RNN.from_config(config)
        layer.supports_masking = supports_masking
        _become(layer, cls)
        return layer


def _subclass(prefix: str, name: str, *bases: type) -> type:
    made = type(name, bases, {"__module__": "ln_layers"})
    keras.saving.register_keras_serializable("ln_layers", prefix + bases[-1].__name__)(made)
    return made


_LIKE_RNN = {c: _subclass("Converted", c.__name__, _LikeRNN, c) for c in _SEQUENCES.values()}
# Saved weights of layers in a list are keyed by class name. A custom block rebuilds its own stock
# layers on loading, so the fused ones in its lists must save under the stock names.
_LISTED: dict[type, type] = {
    **{fused: _subclass("Listed", stock.__name__, fused) for stock, fused in _NORMS.items()},
    **{fused: _subclass("Listed", "RNN", _LikeRNN, fused) for fused in _SEQUENCES.values()},
}


def _fused_class(layer: keras.Layer, places: dict[int, list[_Place]]) -> type | None:
    is_rnn = type(layer) is keras.layers.RNN
    fused: Any = _SEQUENCES.get(type(layer.cell)) if is_rnn else _NORMS.get(type(layer))
    if fused is None:
        return None
    if any(place.in_custom and place.listed for place in places[id(layer)]):
        return _LISTED[fused]
    differs = is_rnn and (
        any(place.in_custom or place.given_state for place in places[id(layer)])
        or any(place.parent != id(layer) for place in places[id(layer.cell)])
        or (layer.cell.dtype_policy, layer.cell.trainable) != (layer.dtype_policy, layer.trainable)
        or (layer.go_backwards and layer.return_sequences and layer.supports_masking)
    )
    return _LIKE_RNN[fused] if differs else fused


def _become(layer: keras.Layer, fused: type) -> None:
    layer.__class__ = fused
    layer.supports_jit = vars(layer).pop("supports_jit")  # Now a property.
    if isinstance(layer, FusedRMSNorm) and layer.built:
        layer.scale._autocast = False


def _warn_of_stock_norms(model: keras.Model) -> None:
    ours = FusedLayerNorm, FusedRMSNorm, FusedAddLayerNorm
    left = []
    for layer in structure.layers(model) + structure.untracked_layers(model):
        if issubclass(type(layer), tuple(_NORMS)):
            if not isinstance(layer, ours):
                left.append(f"{layer.name} ({type(layer).__name__})")
        elif not (layer.built or structure.is_from_library(type(layer).build)):
            left.append(f"any that {layer.name} creates when it is built")
    if left:
        warnings.warn(
            f"convert left these norms unfused: {', '.join(left)}. It reaches only stock norms, "
            "not subclasses, that Keras tracks in a built model.",
            stacklevel=3,
        )
