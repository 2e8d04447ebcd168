"""What every Keras class here shares."""

from typing import Any, TypeVar

import keras

from ln_layers import _backends
from ln_layers._functions import choice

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


class NativeLayer:
    """A mixin, placed before the Keras base class."""

    _part: str  # the kernel that it runs
    compute_dtype: str
    supports_masking: bool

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


class MaskPassingLayer(NativeLayer):
    """Passes masks on. `convert` turns that off to match a stock layer, which must be saved."""

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()  # type: ignore[misc]
        return config if self.supports_masking else {**config, "supports_masking": False}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        config = dict(config)
        supports_masking = config.pop("supports_masking", True)
        layer = cls(**config)
        layer.supports_masking = supports_masking
        return layer
