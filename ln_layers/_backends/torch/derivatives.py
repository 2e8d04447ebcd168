"""Custom gradients whose other derivatives fail with a message, where PyTorch's would be zero."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from ln_layers._types import GUARD_IS_FIRST_ORDER


class ReverseOnly(torch.autograd.Function):
    """Subclasses set `ctx.message`."""

    generate_vmap_rule = True

    @staticmethod
    def jvp(ctx: Any, *_: Any) -> NoReturn:
        raise NotImplementedError(ctx.message)


class _Forbidden(ReverseOnly):
    @staticmethod
    def forward(function: Callable, message: str, *tensors: torch.Tensor) -> tuple:
        return tuple(function(*tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Any) -> None:
        ctx.message = inputs[1]

    @staticmethod
    def backward(ctx: Any, *_: Any) -> NoReturn:
        raise NotImplementedError(ctx.message)


def forbid(function: Callable, message: str, *tensors: torch.Tensor) -> tuple:
    """`function(*tensors)`, with an error for any derivative."""
    return tuple(_Forbidden.apply(function, message, *tensors))


def _views(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return tuple(tensor.view_as(tensor) for tensor in tensors)


class _Altered(ReverseOnly):
    @staticmethod
    def forward(backward: Callable, *tensors: torch.Tensor) -> tuple:
        return tuple(tensor.clone() for tensor in tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Any) -> None:
        ctx.alter, ctx.message = inputs[0], GUARD_IS_FIRST_ORDER

    @staticmethod
    def backward(ctx: Any, *upstream: torch.Tensor) -> tuple:
        return None, *forbid(_views, ctx.message, *ctx.alter(list(upstream)))


def alter_gradients(tensors: list[torch.Tensor], backward: Callable) -> list[torch.Tensor]:
    """The identity, with `backward` for its gradients, and an error for any other derivative."""
    return list(_Altered.apply(backward, *tensors))
