"""One package for each framework, each a `Backend` of `ln_layers._spec.backend`."""

import importlib.util
import sys
from typing import Any

from ln_layers._spec.backend import Backend

_TENSOR_CLASSES = {
    "tensorflow": ("Tensor", "Variable", "RaggedTensor"),
    "jax": ("Array",),
    "torch": ("Tensor",),
}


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


def of_keras() -> Backend:
    import keras

    return named(keras.backend.backend())


def in_use() -> tuple[Backend, bool]:
    """Keras' backend, or PyTorch for a program without Keras; and whether it is Keras'."""
    if sys.modules.get("keras"):
        return of_keras(), True
    if "ln_layers.torch" in sys.modules:
        return named("torch"), False
    try:
        return of_keras(), True
    except ModuleNotFoundError as error:  # Keras itself, or its backend.
        if importlib.util.find_spec("torch"):
            return named("torch"), False
        raise RuntimeError(
            f"{error.name} is not installed. Install it, or install JAX or PyTorch and set "
            "KERAS_BACKEND to jax or torch"
        ) from error


def of(*values: Any) -> Backend:
    """That of the first tensor among these, or Keras' if there is none."""
    for value in values:
        for name, attributes in _TENSOR_CLASSES.items():
            module = sys.modules.get(name)
            for attribute in attributes:
                if module is not None and isinstance(value, getattr(module, attribute, ())):
                    return named(name)
    return of_keras()


def unwrapped(value: Any) -> Any:
    keras = sys.modules.get("keras")
    return value.value if keras is not None and isinstance(value, keras.Variable) else value
