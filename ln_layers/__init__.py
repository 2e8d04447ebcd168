"""Fused layer norm, and layer-normalised LSTM and GRU, for Keras 3, Sonnet and PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

from ln_layers import _hooks
from ln_layers._functions.norm import layer_norm, rms_norm
from ln_layers._info import info
from ln_layers._native.choice import standard_ops
from ln_layers._version import __version__

if TYPE_CHECKING:
    from ln_layers._keras import (
        FusedAddLayerNorm,
        FusedLayerNorm,
        FusedRMSNorm,
        LayerNormGRU,
        LayerNormGRUCell,
        LayerNormLSTM,
        LayerNormLSTMCell,
        convert,
        from_weights,
    )

__all__ = [
    "FusedAddLayerNorm",
    "FusedLayerNorm",
    "FusedRMSNorm",
    "LayerNormGRU",
    "LayerNormGRUCell",
    "LayerNormLSTM",
    "LayerNormLSTMCell",
    "__version__",
    "convert",
    "from_weights",
    "info",
    "layer_norm",
    "rms_norm",
    "standard_ops",
]


def __getattr__(name: str) -> Any:
    """Imports what needs a framework at its first use."""
    if name in ("sonnet", "torch"):
        return importlib.import_module(f"ln_layers.{name}")
    if name in __all__:
        return getattr(importlib.import_module("ln_layers._keras"), name)
    raise AttributeError(f"module 'ln_layers' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


_hooks.install()
