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


class _Altered(torch.autograd.Function):
    """`torch.compile` traces only a function that has no `jvp`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(backward: Callable, first_order_only: bool, *tensors: torch.Tensor) -> tuple:
        return tuple(tensor.clone() for tensor in tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Any) -> None:
        ctx.alter, ctx.first_order_only = inputs[:2]
        ctx.save_for_backward(inputs[2])

    @staticmethod
    def backward(ctx: Any, *upstream: torch.Tensor) -> tuple:
        altered = ctx.alter(list(upstream), *ctx.saved_tensors)
        if ctx.first_order_only:
            altered = forbid(_views, GUARD_IS_FIRST_ORDER, *altered)
        return None, None, *altered


class _AlteredWithTangents(_Altered):
    @staticmethod
    def jvp(ctx: Any, _: None, __: None, *tangents: torch.Tensor) -> tuple:
        if ctx.first_order_only:
            raise NotImplementedError(GUARD_IS_FIRST_ORDER)
        return tuple(tangent.clone() for tangent in tangents)


def alter_gradients(
    tensors: list[torch.Tensor], backward: Callable, first_order_only: bool
) -> list[torch.Tensor]:
    function = _Altered if torch.compiler.is_compiling() else _AlteredWithTangents
    return list(function.apply(backward, first_order_only, *tensors))


def may_differentiate() -> bool:
    stored = torch.jit.is_tracing() or torch.compiler.is_exporting()
    return torch.is_grad_enabled() and not stored
