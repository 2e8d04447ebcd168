"""Finds the layers inside a Keras layer, and how each is held."""

import collections
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import keras

_SEARCH_DEPTH = 4
_BOOKKEEPING = "_layers", "_modules", "_self_"  # Attributes that list every sublayer again.


class Place(NamedTuple):
    parent: keras.Layer | None = None
    in_custom: bool = False  # Under a layer that creates or calls it with code of its own.
    listed: bool = False  # Saved as part of a list, rather than under an attribute's name.


Places = dict[keras.Layer, list[Place]]


def is_from_library(value: Any) -> bool:
    """Whether Keras, a backend or this package defines the function, class or object."""
    module = str(getattr(value, "__module__", ""))
    return module.partition(".")[0] in ("keras", "tensorflow", "jax", "torch", "ln_layers")


def is_graph(layer: Any) -> bool:
    """Whether it is a plain Sequential or Functional model, with no code of the user's."""
    functional = isinstance(layer, keras.Function) and isinstance(layer, keras.Model)
    return type(layer) is keras.Sequential or (functional and is_from_library(type(layer)))


def children(layer: keras.Layer) -> list[keras.Layer]:
    return layer._flatten_layers(include_self=False, recursive=False)


def _reachable(layer: keras.Layer, skip: Callable[[Any], bool] = lambda _: False) -> list:
    """Depth first. A layer may refer back to one that holds it."""
    found, pending = {}, [layer]
    while pending:
        if id(inner := pending.pop()) not in found:
            found[id(inner)] = inner
            pending += [child for child in children(inner)[::-1] if not skip(child)]
    return list(found.values())


def parts(layer: keras.Layer) -> list[keras.Layer]:
    """As `layers`, without following a reference back to a model that holds `layer`."""

    def holds_it(other: keras.Layer) -> bool:
        return isinstance(other, keras.Model) and any(c is layer for c in _reachable(other))

    return _reachable(layer, holds_it)


def layers(model: keras.Layer, untracked: bool = False) -> list[keras.Layer]:
    """Each layer once, parents first. The untracked are those in plain objects or closures."""
    found = _reachable(model)
    if untracked:
        held = [h for c in found if not is_graph(c) for h in _search(vars(c), _SEARCH_DEPTH)]
        found += [inner for layer in held for inner in layers(layer)]
    return [c for c in dict.fromkeys(found) if not isinstance(c, keras.layers.InputLayer)]


def places(model: keras.Model) -> Places:
    found, pending = collections.defaultdict(list), [(model, Place())]
    for layer, place in pending:
        found[layer].append(place)
        if found[layer].count(place) > 1:  # A cycle would otherwise go on for ever.
            continue
        wrapper = type(layer) in (keras.layers.TimeDistributed, keras.layers.Bidirectional)
        in_custom = place.in_custom or not (wrapper or is_graph(layer))
        own = [value for name, value in vars(layer).items() if not name.startswith(_BOOKKEEPING)]
        listed = _search([v for v in own if isinstance(v, list | tuple | dict)], _SEARCH_DEPTH + 1)
        for child in children(layer):
            in_list = isinstance(layer, keras.Model) or child in listed
            pending.append((child, Place(layer, in_custom, in_list)))
    return found


def _search(value: Any, depth: int) -> list[keras.Layer]:
    if isinstance(value, keras.Layer):
        return [value]
    return [layer for part in _parts(value) for layer in _search(part, depth - 1)] if depth else []


def _parts(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | dict):
        return list(value.values() if isinstance(value, dict) else value)
    if inspect.ismethod(value):
        return [value.__self__]
    if inspect.ismodule(value) or inspect.isclass(value) or is_from_library(value):
        return []
    if inspect.isfunction(value):
        held = inspect.getclosurevars(value)
        return [*held.nonlocals.values(), *held.globals.values()]
    return list(getattr(value, "__dict__", {}).values())
