"""Fused layer norm, and layer-normalised LSTM and GRU, for Keras 3 and Sonnet."""

import importlib
from types import ModuleType

from ln_layers._backends import saved_models as _saved_models
from ln_layers._functions.choice import standard_ops
from ln_layers._functions.norm import layer_norm, rms_norm
from ln_layers._info import info
from ln_layers._keras import wrappers as _wrappers  # noqa: F401 (importing installs them)
from ln_layers._keras.cells import LayerNormGRUCell, LayerNormLSTMCell
from ln_layers._keras.convert import convert
from ln_layers._keras.norms import FusedAddLayerNorm, FusedLayerNorm, FusedRMSNorm
from ln_layers._keras.sequences import LayerNormGRU, LayerNormLSTM
from ln_layers._version import __version__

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
    "info",
    "layer_norm",
    "rms_norm",
    "standard_ops",
]

_saved_models.prepare()


def __getattr__(name: str) -> ModuleType:
    """Imports `ln_layers.sonnet`, and so Sonnet, at first use."""
    if name == "sonnet":
        return importlib.import_module("ln_layers.sonnet")
    raise AttributeError(f"module 'ln_layers' has no attribute {name!r}")
