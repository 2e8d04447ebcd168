"""Makes our ops known to TensorFlow before it loads a SavedModel, whatever Keras' backend is."""

import functools
import importlib.util
import operator
import sys
from collections.abc import Callable
from typing import Any

import keras

from ln_layers import _backends

_LOADERS = {
    "saved_model": ("load",),
    "compat.v2.saved_model": ("load",),
    "compat.v1.saved_model": ("load", "load_v2"),
    "compat.v1.saved_model.loader": ("load",),
}


def prepare() -> None:
    if keras.backend.backend() == "tensorflow" or sys.modules.get("tensorflow"):
        _backends.named("tensorflow")
    elif importlib.util.find_spec("tensorflow"):
        import wrapt  # It comes with TensorFlow.

        # Not at the import itself: Keras imports TensorFlow whenever it saves a model.
        wrapt.register_post_import_hook(_wrap_loaders, "tensorflow")


def _wrap_loaders(tf: Any) -> None:
    def with_our_ops(load: Callable) -> Callable:
        @functools.wraps(load)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            _backends.named("tensorflow")
            return load(*args, **kwargs)

        return wrapped

    for path, names in _LOADERS.items():
        module = operator.attrgetter(path)(tf)
        for name in names:
            setattr(module, name, with_our_ops(getattr(module, name)))
