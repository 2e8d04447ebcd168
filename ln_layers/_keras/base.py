"""What every Keras class here shares."""

from typing import Any, TypeVar

import keras

from ln_layers import _backends, _private
from ln_layers._native import choice

Class = TypeVar("Class", bound=type)


def public(cls: Class) -> Class:
    """Registers a class for loading, under its public path: saved files store both."""
    cls.__module__ = "ln_layers"
    keras.saving.register_keras_serializable(package="ln_layers")(cls)
    return cls


def as_float(layer: keras.Layer, x: Any) -> Any:
    """Keras' own layers take integers and booleans too."""
    dtype = keras.backend.standardize_dtype(x.dtype)
    return keras.ops.cast(x, layer.compute_dtype) if "int" in dtype or dtype == "bool" else x


def attached_mask(x: Any, given: Any) -> Any:
    """Keras fills in a call's `mask` only when the call has one tensor argument."""
    if any(part is not None for part in keras.tree.flatten(given)):
        return given
    return _private.require("get_keras_mask")(x)


class NativeLayer:
    """A mixin, placed before the Keras base class."""

    _part: str  # the kernel that it runs
    compute_dtype: str

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        _backends.of_keras()  # It raises for a backend that we lack.
        super().__init__(*args, **kwargs)

    @property
    def supports_jit(self) -> bool:
        xp = _backends.of_keras()
        return self._allows_jit and choice.supports_jit(xp, self._part, self.compute_dtype)

    @supports_jit.setter
    def supports_jit(self, value: bool) -> None:
        self._allows_jit = value
