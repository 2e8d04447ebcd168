"""Makes our ops known to TensorFlow before it loads a SavedModel, whatever Keras' backend is."""

import importlib.util
import sys
from collections.abc import Callable
from typing import Any

import keras

from ln_layers import _backends, _private


def prepare() -> None:
    if keras.backend.backend() == "tensorflow":
        _backends.named("tensorflow")
    elif sys.modules.get("tensorflow") or importlib.util.find_spec("tensorflow"):
        import wrapt  # It comes with TensorFlow.

        # An import is no sign of use: Keras imports TensorFlow on every backend, if it is there.
        wrapt.register_post_import_hook(_wait_for_a_load, "tensorflow")


def _wait_for_a_load(_: Any) -> None:
    import wrapt

    def with_our_ops(parse: Callable, _: Any, args: tuple, kwargs: dict) -> Any:
        _backends.named("tensorflow")
        return parse(*args, **kwargs)

    # Every way of loading calls this, even through a name that was imported before ours.
    if parse := _private.optional("parse_saved_model", None):
        wrapt.wrap_function_wrapper(parse.__module__, parse.__name__, with_our_ops)
