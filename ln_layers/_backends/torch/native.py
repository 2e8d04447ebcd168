"""The kernels on PyTorch, and where they can run."""

import functools
import json
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ln_layers._backends.torch import autograd, operator, ops, switches
from ln_layers._native import calls
from ln_layers._native.calls import Call, Tensors
from ln_layers._native.checks import Use
from ln_layers._native.libraries import libraries
from ln_layers._spec.backend import Device

CPU = Device("cpu", "cpu")
LOOP = {"cpu": "layer", "cuda": "layer"}
EXPORT_VERSION = 1


# `torch.export` drops a Function's backward, but keeps this operator whole, gradient and all.
# `_hooks/torch_programs.py` runs it.
torch.library.define("ln_layers::apply", "(str call, Tensor[] tensors) -> Tensor[]")


@torch.compiler.allow_in_graph
def _apply_flat(fields: tuple, names: tuple[str, ...], *tensors: torch.Tensor) -> tuple:
    if torch.compiler.is_exporting():
        call = Call(*fields)
        stored = call._asdict() | {"options": dict(call.options), "inputs": names}
        text = json.dumps({"version": EXPORT_VERSION, **stored})
        return tuple(torch.ops.ln_layers.apply(text, list(tensors)))
    return tuple(autograd.differentiable(Call(*fields), names, tensors))


def _constant(value: Any) -> Any:
    """`torch.compile` may make any number a symbol. This has it compile for each value instead."""
    if isinstance(value, tuple):
        return tuple([_constant(item) for item in value])
    if isinstance(value, int | float):
        return torch.fx.experimental.symbolic_shapes.guard_scalar(value)
    return value


def _plain_tuple(fields: tuple) -> tuple:
    return _constant(fields) if torch.compiler.is_dynamo_compiling() else tuple(fields)


def _apply(call: Call, tensors: Tensors) -> Tensors:
    if any(hasattr(value, "placements") for value in tensors.values()):
        from ln_layers._backends.torch import distributed  # Only a user of DTensor pays for it.

        return distributed.by_batch(_apply, call, tensors)
    outputs = _apply_flat(_plain_tuple(call), tuple(tensors), *tensors.values())
    return dict(zip(call.outputs, outputs, strict=True))


norm, step = functools.partial(calls.norm, _apply), functools.partial(calls.step, _apply)
sequence = layer = functools.partial(calls.over_time, _apply)


def obstacle() -> str | None:
    return libraries.obstacle


def _described(chosen: torch.device) -> Device:
    return Device("hip" if chosen.type == "cuda" and torch.version.hip else chosen.type, chosen)


def device(x: torch.Tensor | None) -> Device:
    if x is None and not sys.modules.get("keras"):
        return _described(torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    return _described((ops.convert([]) if x is None else x).device)


without_tf32, allows_tf32 = switches.without_tf32, switches.allows_tf32


def evaluate(
    function: Callable, arrays: Sequence[np.ndarray], dtypes: Sequence[str], on: Device
) -> list[np.ndarray]:
    inputs = [
        torch.tensor(array, dtype=getattr(torch, dtype), device=on.name, requires_grad=True)
        for array, dtype in zip(arrays, dtypes, strict=True)
    ]
    y = function(*inputs)
    # Backward normally runs on one thread for each GPU. If the first use is itself inside a
    # backward pass, that thread is the one that is waiting for this check.
    with torch.autograd.set_multithreading_enabled(False):
        results = (
            y.detach(),
            *torch.autograd.grad(y, inputs, y.detach() ** 2, materialize_grads=True),
        )
    return [result.cpu().double().numpy() for result in results]


@torch.compiler.assume_constant_result
def _has_kernel(has_kernel: Callable, xp: Any, use: tuple, dtype: str, on: torch.device) -> bool:
    return bool(has_kernel(xp, Use(*use), dtype, _described(on)))


def can_run(has_kernel: Callable, xp: Any, use: Use, x: torch.Tensor) -> bool:
    # TorchScript can neither check nor save a custom gradient, and ONNX has none of our operators.
    if torch.jit.is_tracing() or torch.onnx.is_in_onnx_export():
        return False
    if torch.autograd.forward_ad._current_level >= 0:  # Forward mode, which the kernels lack.
        return False
    return bool(_has_kernel(has_kernel, xp, _plain_tuple(use), operator.dtype(x), x.device))


def can_compile(*_: Any) -> bool:
    return True


def details(*_: Any) -> dict[str, Any]:
    return {"torch": torch.__version__, "adapter": None, "xla_problem": "PyTorch does not use XLA"}
