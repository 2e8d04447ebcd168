"""The identity with another gradient, which the guard on standard ops is made of."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from ln_layers._types import GUARD_IS_FIRST_ORDER


class _Final(torch.autograd.Function):
    """The identity, with an error for any derivative."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*tensors: torch.Tensor) -> tuple:
        return tuple(tensor.view_as(tensor) for tensor in tensors)

    @staticmethod
    def setup_context(*_: Any) -> None:
        pass

    @staticmethod
    def backward(*_: Any) -> NoReturn:
        raise NotImplementedError(GUARD_IS_FIRST_ORDER)

    jvp = backward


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
            altered = _Final.apply(*altered)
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
