"""The norm's short way, for plain tensors in plain eager mode.

A small norm takes microseconds, and checking its arguments takes far longer. So once the general
way has accepted some arguments and chosen the kernel, the same layouts and options come here.
"""

from typing import Any

import torch
from torch import Tensor

from ln_layers._backends.torch import autograd, plan
from ln_layers._backends.torch.plan import in_memory, is_open, layout_of
from ln_layers._native import calls
from ln_layers._native.layouts import Kernel
from ln_layers._spec.types import NormOptions

_MOST_ROUTES = 512
_routes: dict[tuple, "_Route"] = {}


class _Route:
    def __init__(self, options: NormOptions, names: tuple[str, ...], given: tuple) -> None:
        self.call, self.names = calls.norm_call(options, False), names
        self.wide = torch.promote_types(given[0][1], torch.float32)
        self.casts = [i for i, (_, dtype, _) in enumerate(given) if i and dtype != self.wide]
        given = given[0], *((shape, self.wide, device) for shape, _, device in given[1:])
        self.running, self.saving = (
            plan.Plan(self.call.forward(save), names, given) for save in (False, True)
        )
        kernel = Kernel("norm_backward", self.call.options, tuple(f"d{name}" for name in names))
        self.going_back = kernel, ("dy", "stats", *(name for name in names if name != "beta"))


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, route: _Route, *tensors: Tensor) -> Tensor:
        y, stats = route.saving(tensors)
        ctx.route = route
        ctx.save_for_backward(stats, *tensors[: 1 + ("gamma" in route.names)])
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple:
        call, names = ctx.route.call, ctx.route.names
        needs, tensors = ctx.needs_input_grad[1:], ctx.saved_tensors
        if all(needs) and not torch.is_grad_enabled() and (ready := _plain(dy, *tensors)):
            return None, *plan.cached(*ctx.route.going_back, tuple(map(layout_of, ready)))(ready)
        kept = dict(zip(("stats", *names), tensors, strict=False))
        wanted = [name for name, needed in zip(names, needs, strict=True) if needed]
        return None, *map(autograd.gradients(call, kept, {"y": dy}, wanted).get, names)


def _key(tensors: list[Tensor], gamma: Any, axis: Any, epsilon: Any, rms: bool) -> tuple | None:
    if type(axis) in (list, tuple) and all(type(a) is int for a in axis):
        axis = tuple(axis)
    elif type(axis) is not int:
        return None
    if type(epsilon) is not float:
        return None
    return axis, epsilon, rms, gamma is None, *map(layout_of, tensors)


def _plain(*values: Any) -> list[Tensor] | None:
    return in_memory([v for v in values if v is not None]) if is_open() else None


def run(x: Any, gamma: Any, beta: Any, *settings: Any) -> Tensor | None:
    """`settings` are axis, epsilon and rms, as given. None if the general way must take it."""
    if not (tensors := _plain(x, gamma, beta)) or x is None:
        return None
    if (route := _routes.get(_key(tensors, gamma, *settings))) is None:  # type: ignore[arg-type]
        return None
    for i in route.casts:
        tensors[i] = tensors[i].to(route.wide)
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return _Node.apply(route, *tensors)
    return route.running(tensors)[0]


def remember(options: NormOptions, x: Any, gamma: Any, beta: Any, *settings: Any) -> None:
    """For arguments that have been checked, and that the kernel takes."""
    if not (tensors := _plain(x, gamma, beta)) or not (key := _key(tensors, gamma, *settings)):
        return
    if any(t.device != x.device or not t.is_floating_point() for t in tensors):
        return
    if len(_routes) >= _MOST_ROUTES:
        _routes.clear()
    names = "x", *["gamma"] * (gamma is not None), *["beta"] * (beta is not None)
    _routes[key] = _Route(options, names, tuple(map(layout_of, tensors)))
