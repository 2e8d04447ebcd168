"""The identity with another gradient, as the guard on standard ops needs, or with none."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.utils._pytree import tree_leaves

from ln_layers._spec.types import GUARD_IS_FIRST_ORDER, INT8_HAS_NO_GRADIENT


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
        # A compiled backward pass has no derivative of its own.
        if ctx.first_order_only and not torch.compiler.is_compiling():
            altered = _Final.apply(*altered)
        return None, None, *altered


class _AlteredWithTangents(_Altered):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Any) -> None:
        _Altered.setup_context(ctx, inputs, output)
        ctx.save_for_forward(inputs[2])  # `vmap` expects the same tensors saved for both modes.

    @staticmethod
    def jvp(ctx: Any, _: None, __: None, *tangents: torch.Tensor) -> tuple:
        if ctx.first_order_only:
            raise NotImplementedError(GUARD_IS_FIRST_ORDER)
        return tuple(tangent.clone() for tangent in tangents)


def alter_gradients(
    tensors: list[torch.Tensor], backward: Callable, first_order_only: bool
) -> list[torch.Tensor]:
    if not torch.compiler.is_compiling():
        return list(_AlteredWithTangents.apply(backward, first_order_only, *tensors))
    # Where no gradient is needed, the compiler would call `forward` with one argument too many.
    if not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)):
        return tensors
    return list(_Altered.apply(backward, first_order_only, *tensors))


# An operator, so that a compiled program fails when its backward pass runs, not when it is traced.
torch.library.define("ln_layers::no_gradient", "(Tensor upstream, Tensor like) -> Tensor")
torch.library.register_fake("ln_layers::no_gradient", lambda _, like: torch.empty_like(like))


@torch.library.impl("ln_layers::no_gradient", "CompositeExplicitAutograd")
def _no_gradient(*_: Any) -> NoReturn:
    raise NotImplementedError(INT8_HAS_NO_GRADIENT)


class _Refused(torch.autograd.Function):
    """Ties a result to the inputs that it was computed from."""

    generate_vmap_rule = True

    @staticmethod
    def forward(result: torch.Tensor, *_: torch.Tensor) -> torch.Tensor:
        return result.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, _: Any) -> None:
        ctx.likes = [tensor.detach() for tensor in inputs]

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple:
        return tuple(torch.ops.ln_layers.no_gradient(upstream, like) for like in ctx.likes)


def inference_only(run: Callable, inputs: Any) -> list[torch.Tensor]:
    if torch.autograd.forward_ad._current_level >= 0:  # Forward mode.
        raise NotImplementedError(INT8_HAS_NO_GRADIENT)
    if not torch.is_grad_enabled() or torch.jit.is_tracing() or torch.compiler.is_exporting():
        return list(run(inputs))
    with torch.no_grad():
        results = run(inputs)
    sources = [t for t in tree_leaves(inputs) if t is not None and t.is_floating_point()]
    # Under `vmap` no tensor says that it needs a gradient. The compiler fails where none does.
    if torch.compiler.is_compiling() and not any(tensor.requires_grad for tensor in sources):
        return list(results)
    return [_Refused.apply(result, *sources) for result in results]
