"""PyTorch's stock ops."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ln_layers._backends.torch import derivatives
from ln_layers._backends.torch.loops import missing_steps as missing_steps
from ln_layers._backends.torch.loops import scan as scan
from ln_layers._backends.torch.operator import dtype as dtype
from ln_layers._backends.torch.random import repeatable as repeatable
from ln_layers._backends.torch.random import uniform as uniform
from ln_layers._standard import exporting

concat, cumsum, sum, maximum = torch.cat, torch.cumsum, torch.sum, torch.maximum
reshape, transpose, where, add_alike = torch.reshape, torch.permute, torch.where, torch.add
at_least, abs, round = torch.clamp_min, torch.abs, torch.round
rsqrt, sigmoid, tanh, clip = torch.rsqrt, torch.sigmoid, torch.tanh, torch.clamp
mean, amin, amax = (
    functools.partial(f, keepdim=True) for f in (torch.mean, torch.amin, torch.amax)
)
add_n, broadcast_to = functools.partial(functools.reduce, torch.add), torch.broadcast_to
alter_gradients, may_differentiate = derivatives.alter_gradients, torch.is_grad_enabled
inference_only = derivatives.inference_only


def stop_gradient(x: torch.Tensor) -> torch.Tensor:
    if torch.compiler.is_compiling() or not torch._C._functorch.is_legacy_batchedtensor(x):
        return x.detach()
    with torch.no_grad():  # The older vmap of `jacobian(vectorize=True)` has no rule for `detach`.
        return x.clone()


def convert(value: Any, dtype: str | None = None, like: torch.Tensor | None = None) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value
    if like is None:  # Then Keras' backend is this one, and it knows the default device.
        import keras

        return keras.ops.convert_to_tensor(value, dtype)
    if isinstance(value, np.ndarray):
        value = value.copy()  # PyTorch takes no negative strides.
    return torch.as_tensor(value, dtype=dtype and getattr(torch, dtype), device=like.device)


def shape(x: torch.Tensor) -> tuple[int, ...]:
    return tuple(x.shape)


def size(x: torch.Tensor, axis: int) -> Any:
    return x.shape[axis]


def assert_shape(x: torch.Tensor, sizes: Sequence[int], message: str) -> torch.Tensor:
    return x  # Shapes are always known, and so already checked.


def checked(x: torch.Tensor, condition: torch.Tensor, message: str) -> torch.Tensor:
    if torch.compiler.is_compiling():
        torch._assert_async(condition, message)
    elif not (condition.is_meta or condition):
        raise ValueError(message)
    return x


def cast(x: torch.Tensor, dtype: str) -> torch.Tensor:
    return x.to(getattr(torch, dtype))


def zeros(shape: Sequence[int], dtype: str, like: torch.Tensor) -> torch.Tensor:
    return like.new_zeros(shape, dtype=getattr(torch, dtype))


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a @ b).to(a.dtype)  # `torch.autocast` would change it.


def transposed_matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return matmul(a.T, b)


def split(x: torch.Tensor, parts: int) -> Sequence[torch.Tensor]:
    return list(x.split(int(x.shape[-1]) // parts, -1))  # Exporters make many ops of `chunk`.


def flip(x: torch.Tensor, axis: int) -> torch.Tensor:
    return x.flip(axis)


def layer_norm(x: torch.Tensor, gamma: Any, beta: Any, epsilon: float) -> torch.Tensor:
    width = int(x.shape[-1])  # TorchScript's exporter needs a constant.
    return torch.nn.functional.layer_norm(x, [width], gamma, beta, epsilon)


def is_exporting() -> bool:
    return torch.jit.is_tracing() or torch.compiler.is_exporting() or exporting.is_exporting()


def is_fixed_in_a_loop(value: torch.Tensor) -> bool:
    return False  # Loops are Python's.
