"""One package for each framework. The rest of the library takes one as its argument `xp`.

A backend's `__init__` holds the stock ops that `_standard` and `_functions` use. Its `native` has:

    norm, step, sequence    the kernels, with their gradients
    matmul                  a sequence's x W over its unmasked steps, with its gradients
    problem()               loads what they need, and says why they cannot run, or None
    device(x)               where work on `x` will run, as a `checks.Device`
    without_tf32()          a context for exact float32 products
    evaluate(...)           outputs and gradients on a device, for the first-use check
    can_run, can_compile    `choice`'s two questions, with what is particular to the framework
    details()               its part of `info()`
"""

import sys
from typing import Any, TypeAlias

import keras

Backend: TypeAlias = Any


def named(name: str) -> Backend:
    # Import statements, because torch.compile can trace those.
    if name == "tensorflow":
        from ln_layers._backends import tensorflow

        return tensorflow
    if name == "jax":
        from ln_layers._backends import jax

        return jax
    if name == "torch":
        from ln_layers._backends import torch

        return torch
    raise RuntimeError(
        f"ln-layers runs on tensorflow, jax and torch, but Keras' backend is {name!r}. "
        "Set KERAS_BACKEND before importing Keras."
    )


_KERAS = keras.backend.backend()
_TENSOR_CLASSES = {
    "tensorflow": ("Tensor", "Variable", "RaggedTensor"),
    "jax": ("Array",),
    "torch": ("Tensor",),
}
# Keras' own first, which spares the others in most calls.
_SEARCH_ORDER = tuple(sorted(_TENSOR_CLASSES, key=lambda name: name != _KERAS))


def of_keras() -> Backend:
    return named(_KERAS)


def of(*values: Any) -> Backend:
    """That of the first tensor among these, or Keras' if there is none."""
    for value in values:
        for name in _SEARCH_ORDER:
            module = sys.modules.get(name)
            for attribute in _TENSOR_CLASSES[name]:
                if module is not None and isinstance(value, getattr(module, attribute, ())):
                    return named(name)
    return of_keras()


def unwrapped(value: Any) -> Any:
    return value.value if isinstance(value, keras.Variable) else value
