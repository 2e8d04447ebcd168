"""A call of the kernels as a node of autograd. Higher derivatives go through standard ops."""

from collections.abc import Sequence
from typing import Any

import torch

from ln_layers._backends.torch import operator, ops
from ln_layers._backends.torch.plan import is_unwatched
from ln_layers._native import calls
from ln_layers._native.calls import Call, Tensors


class _Plan:
    """A call, and its tensors' names. Not a tuple, which `torch.func` would look inside."""

    def __init__(self, call: Call, *names: Sequence[str], save: bool = True) -> None:
        self.call, self.names, self.save = call, names, save

    def named(self, tensors: Sequence[torch.Tensor]) -> list[Tensors]:
        values = iter(tensors)
        return [dict(zip(names, values, strict=False)) for names in self.names]


class _Kernel(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(plan: _Plan, *tensors: torch.Tensor) -> tuple:
        return tuple(operator.run(plan.call.forward(plan.save), *plan.named(tensors)).values())

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: tuple) -> None:
        ctx.plan, *tensors = inputs
        call = ctx.plan.call
        if not ctx.plan.save:
            return
        outputs = dict(zip(call.outputs + call.saved, output, strict=True))
        kept = call.kept(*ctx.plan.named(tensors), outputs)
        ctx.kept = tuple(kept)
        ctx.outputs = {name: (outputs[name].shape, outputs[name].dtype) for name in call.outputs}
        ctx.save_for_backward(*kept.values())
        ctx.set_materialize_grads(False)  # Zeros for the saved outputs would be large.

    @staticmethod
    def backward(ctx: Any, *upstream: torch.Tensor | None) -> tuple:
        call, (names,) = ctx.plan.call, ctx.plan.names
        kept = dict(zip(ctx.kept, ctx.saved_tensors, strict=True))
        like = next(iter(kept.values()))
        # A norm's saved sum has a gradient too, in a second derivative.
        pairs = zip(call.outputs + call.saved, upstream, strict=True)
        given = {name: gradient for name, gradient in pairs if gradient is not None}
        for name, (shape, dtype) in ctx.outputs.items():
            if name not in given:
                given[name] = like.new_zeros(shape, dtype=dtype)
        needs = zip(names, ctx.needs_input_grad[1:], strict=True)
        sources = {n: "x" if n == "residual" else n for n, needed in needs if needed}
        found = gradients(call, kept, given, list(dict.fromkeys(sources.values())))
        return None, *(found.get(sources.get(name, "")) for name in names)


class _EagerKernel(torch.autograd.Function):
    """With no `setup_context`, whose binding of arguments costs more than a small kernel."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple:
        _Kernel.setup_context(ctx, inputs, outputs := _Kernel.forward(*inputs))
        return outputs

    backward = _Kernel.backward


class _Gradient(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(plan: _Plan, *tensors: torch.Tensor) -> tuple:
        kept, upstream, _ = plan.named(tensors)
        found = plan.call.backward(ops, operator.run, kept, upstream, plan.names[2])
        return tuple(found[name] for name in plan.names[2])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: tuple) -> None:
        ctx.plan, *tensors = inputs
        ctx.save_for_backward(*tensors)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> tuple:
        call, (kept, upstream, _) = ctx.plan.call, ctx.plan.named(ctx.saved_tensors)
        tensors = kept | {f"d{name}": value for name, value in upstream.items()}
        seeds = {f"d{name}": c for name, c in zip(ctx.plan.names[2], cotangents, strict=True)}
        zeros = {name: torch.zeros_like(seed) for name, seed in seeds.items()}
        found = call.second_order(ops, torch.func.vjp, tensors, seeds, zeros)
        return None, *map(found.get, tensors)


def _on_standard_ops(call: Call, kept: Tensors, upstream: Tensors, wanted: list[str]) -> Tensors:
    """For `jacobian(vectorize=True)`, whose older vmap takes no rule for our operator."""
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        if "beta" in wanted:  # It was not kept, since no derivative depends on it.
            first, end = map(dict(call.options).get, ("first", "end"))
            wide = kept["stats"].new_zeros(kept["x"].shape[first:end])
            kept = kept | {"beta": wide.requires_grad_()}
        # Views, so that two names for one tensor have a gradient each.
        primals = {name: kept[name].view_as(kept[name]).requires_grad_() for name in wanted}
        outputs = call.on_standard_ops(ops, kept | primals, guarded=True)
        names = [name for name in upstream if outputs[name].requires_grad]
        found = torch.autograd.grad(
            [outputs[name] for name in names],
            list(primals.values()),
            [upstream[name] for name in names],
            create_graph=again,
            materialize_grads=True,
        )
    return dict(zip(wanted, found, strict=True))


def gradients(call: Call, kept: Tensors, upstream: Tensors, wanted: Sequence[str]) -> Tensors:
    wanted = [name for name in wanted if name not in calls.NO_GRADIENT]
    plan, tensors = _Plan(call, [*kept], [*upstream], wanted), (*kept.values(), *upstream.values())
    if any(map(torch._C._functorch.is_legacy_batchedtensor, upstream.values())):
        return _on_standard_ops(call, kept, upstream, wanted)
    run = _Gradient.apply if torch.is_grad_enabled() else _Gradient.forward
    return dict(zip(wanted, run(plan, *tensors), strict=True))


def differentiable(call: Call, names: Sequence[str], tensors: Sequence[torch.Tensor]) -> list:
    plan = _Plan(call, names, save=torch.is_grad_enabled())
    # Under `torch.func.vmap`, `requires_grad` is false even if a gradient is coming.
    if not is_unwatched():
        outputs = _Kernel.apply(plan, *tensors)
    elif plan.save and any(tensor.requires_grad for tensor in tensors):
        outputs = _EagerKernel.apply(plan, *tensors)
    else:
        outputs = operator.run(call.forward(False), dict(zip(names, tensors, strict=True))).values()
    return list(outputs)[: len(call.outputs)]
