"""Gets ready for Keras and TensorFlow once the program has them, in whichever order it imports.

Importing ln_layers imports neither, so that a PyTorch program needs neither. But a saved model
names our classes or ops.
"""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt

from ln_layers import _backends, _private
from ln_layers._hooks import exporters

_FRAMEWORKS = "keras", "tensorflow"
# TensorBoard imports both of those, so in such a program the ops wait for their first use.
_SIGNS_OF_PYTORCH = "ln_layers.torch", "torch.utils.tensorboard"


def install() -> None:
    for name in _FRAMEWORKS:
        wrapt.register_post_import_hook(_prepare, name)
    wrapt.register_post_import_hook(exporters.prepare_litert, "tensorflow")
    wrapt.register_post_import_hook(exporters.prepare_tf2onnx, "tf2onnx.convert")
    _import_after("tensorflow", "ln_layers._migrations.saved_models")
    _import_after("ln_layers._backends.torch", "ln_layers._hooks.torch_programs")


def _import_after(first: str, then: str) -> None:
    wrapt.register_post_import_hook(lambda _: importlib.import_module(then), first)


def _is_importing(name: str) -> bool:
    return bool(getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False))


def _prepare(imported: ModuleType) -> None:
    # Each may import the other, and then the outer one's hook follows.
    if any(_is_importing(name) for name in _FRAMEWORKS if name != imported.__name__):
        return
    if sys.modules.get("keras") or importlib.util.find_spec("keras"):
        importlib.import_module("ln_layers._keras")
        on_tensorflow = importlib.import_module("keras").backend.backend() == "tensorflow"
        if on_tensorflow and not any(map(sys.modules.get, _SIGNS_OF_PYTORCH)):
            _backends.named("tensorflow")
            return
    # An import is no sign of use: Keras imports TensorFlow on every backend, if it is there.
    if sys.modules.get("tensorflow"):
        _wait_for_a_saved_model()


@functools.cache
def _wait_for_a_saved_model() -> None:
    def with_our_ops(parse: Callable, _: Any, args: tuple, kwargs: dict) -> Any:
        _backends.named("tensorflow")
        return parse(*args, **kwargs)

    # Every way of loading calls this, even through a name that was imported before ours.
    if parse := _private.optional("parse_saved_model", None):
        wrapt.wrap_function_wrapper(parse.__module__, parse.__name__, with_our_ops)
