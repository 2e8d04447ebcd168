"""Finds the layers inside a Keras layer."""

import inspect
from collections.abc import Iterator
from typing import Any

import keras

_SEARCH_DEPTH = 3


def is_graph(layer: Any) -> bool:
    """Whether it is a plain Sequential or Functional model, with no code of the user's."""
    functional = isinstance(layer, keras.Function) and isinstance(layer, keras.Model)
    return type(layer) is keras.Sequential or (functional and is_from_library(type(layer)))


def children(layer: keras.Layer) -> list[keras.Layer]:
    direct = layer._flatten_layers(include_self=False, recursive=False)
    # A Sequential lists its layers again in a Functional of its own.
    repeat = getattr(layer, "_functional", None)
    return [c for c in direct if c is not repeat and not isinstance(c, keras.layers.InputLayer)]


def layers(model: keras.Layer) -> list[keras.Layer]:
    """Each layer that Keras tracks, once, parents first."""

    def walk(layer: keras.Layer) -> Iterator[keras.Layer]:
        yield layer
        for child in children(layer):
            yield from walk(child)

    return list({id(layer): layer for layer in walk(model)}.values())


def untracked_layers(model: keras.Layer) -> list[keras.Layer]:
    """Those that Keras does not see, because a plain object or a closure holds them."""
    tracked = {id(layer) for layer in model._flatten_layers()}
    found = {
        id(inner): inner
        for layer in layers(model)
        if not is_graph(layer)
        for held in _search(vars(layer), _SEARCH_DEPTH + 1)
        if id(held) not in tracked
        for inner in layers(held)
        if id(inner) not in tracked
    }
    return list(found.values())


def _search(value: Any, depth: int) -> Iterator[keras.Layer]:
    if isinstance(value, keras.Layer):
        yield value
    elif depth:
        for part in _parts(value):
            yield from _search(part, depth - 1)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, list | tuple):
        return list(value)
    if inspect.ismethod(value):
        return [value.__self__]
    if inspect.ismodule(value) or inspect.isclass(value) or is_from_library(value):
        return []
    if inspect.isfunction(value):
        held = inspect.getclosurevars(value)
        return [*held.nonlocals.values(), *held.globals.values()]
    return list(getattr(value, "__dict__", {}).values())


def is_from_library(value: Any) -> bool:
    """Whether Keras, a backend or this package defines the function, class or object."""
    module = str(getattr(value, "__module__", ""))
    return module.partition(".")[0] in ("keras", "tensorflow", "jax", "torch", "ln_layers")
