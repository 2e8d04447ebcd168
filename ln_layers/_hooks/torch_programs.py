"""Runs `ln_layers::apply`, which stands for a kernel in a program from `torch.export`."""

import json

import torch

from ln_layers._backends import torch as xp
from ln_layers._backends.torch import autograd
from ln_layers._backends.torch.native import EXPORT_VERSION
from ln_layers._migrations import torch_programs as migrations
from ln_layers._native import checks, choice, layouts
from ln_layers._native.calls import Call, Tensors
from ln_layers._native.checks import Use
from ln_layers._native.layouts import Layout


@torch.library.impl("ln_layers::apply", "CompositeImplicitAutograd")
def _apply(text: str, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    stored = migrations.call(json.loads(text))
    if stored["version"] != EXPORT_VERSION:
        raise ValueError(
            f"this program has version {stored['version']!r} of ln-layers' operator, and this "
            f"release reads {EXPORT_VERSION}. Upgrade ln-layers"
        )
    options, outputs = tuple(stored["options"].items()), tuple(stored["outputs"])
    call = Call(stored["part"], options, outputs, tuple(stored["saved"]))
    named = dict(zip(stored["inputs"], tensors, strict=True))
    if call.part == "matmul":
        return [migrations.matmul(**named)]
    if not _lands_well(call, named):
        total = {"x": named["x"] + named["residual"]} if "residual" in named else {}
        found = call.on_standard_ops(xp, named | total, guarded=True)
        return [found[name] for name in outputs]
    return autograd.differentiable(call, stored["inputs"], tensors)


def _lands_well(call: Call, tensors: Tensors) -> bool:
    """The program may have been moved to a card or a system whose kernels are not yet checked."""
    on = xp.native.device(x := tensors["x" if "x" in tensors else "xw"])
    if on.kind == "cpu" and not checks.CPU_IS_TRUSTED:
        use = Use(call.part, dict(call.options).get("cell", "lstm"))
        return choice.has_kernel(xp, use, xp.dtype(x), on)
    if on.kind != "cuda" or call.part != "layer":
        return True
    given = {name: Layout(tuple(t.shape), xp.dtype(t)) for name, t in tensors.items()}
    use = Use.of_layer(layouts.describe(call.forward(save=False), given)[0])
    return choice.has_kernel(xp, use, xp.dtype(x), on)
