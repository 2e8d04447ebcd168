"""The operator `ln_layers::run`, which shows a kernel's call to PyTorch's compilers and modes."""

import functools
import json
from typing import Any

import torch
import wrapt

from ln_layers._backends.torch import plan
from ln_layers._native.calls import Tensors
from ln_layers._native.layouts import Kernel

# `call` is JSON: the `Kernel`, and the names of the tensors.
torch.library.define("ln_layers::run", "(str call, Tensor[] tensors) -> Tensor[]")


def dtype(x: torch.Tensor) -> str:
    return plan.dtype_name(x.dtype)


def run(kernel: Kernel, tensors: Tensors) -> Tensors:
    names, values = tuple(tensors), list(tensors.values())
    if plan.is_unwatched() and (ready := plan.in_memory(values)) is not None:
        outputs = plan.cached(kernel, names, tuple(map(plan.layout_of, ready)))(ready)
    else:
        outputs = torch.ops.ln_layers.run(_encode(kernel, names), values)
    return dict(zip(kernel.outputs, outputs, strict=True))


@functools.lru_cache(maxsize=256)
def _encode(kernel: Kernel, names: tuple[str, ...]) -> str:
    return json.dumps([*kernel, names])


@functools.lru_cache(maxsize=256)
def _decode(call: str) -> tuple[Kernel, tuple[str, ...]]:
    name, options, outputs, names = json.loads(call)
    return Kernel(name, tuple(map(tuple, options)), tuple(outputs)), tuple(names)


@torch.library.impl("ln_layers::run", ("cpu", "cuda"))
def _run(call: str, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    found = plan.cached(*_decode(call), tuple(map(plan.layout_of, tensors)))
    tensors = [tensor.contiguous() for tensor in tensors]
    for name, tensor in zip(found.names, tensors, strict=True):
        # Sharding libraries free a weight's storage, and keep its shape.
        needed = tensor.storage_offset() * tensor.itemsize + tensor.nbytes
        if tensor.nbytes and (held := tensor.untyped_storage().nbytes()) < needed:
            raise ValueError(f"{name} must have a storage of {needed} bytes, got {held}")
    return found(tensors)


@torch.library.register_fake("ln_layers::run")
def _shapes(call: str, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    kernel, names = _decode(call)
    layouts = plan.describe(kernel, names, [*map(plan.layout_of, tensors)])[1]
    outputs = (layouts[name] for name in kernel.outputs)
    return [tensors[0].new_empty(shape, dtype=getattr(torch, name)) for shape, name, _ in outputs]


def _flops(call: str, tensors: list[torch.Tensor], **_: Any) -> int:
    """Those of the matrix products, which is all that PyTorch counts of its own RNNs."""
    kernel, names = _decode(call)
    given = dict(zip(names, tensors, strict=True))
    if not (inputs := given.keys() & {"x", "xw"}):
        return 0
    steps, is_backward = given[inputs.pop()].shape[:-1].numel(), kernel.name.endswith("backward")
    total = 0
    for name in given.keys() & {"kernel", "recurrent_kernel", "projection_kernel"}:
        to_the_left = not is_backward or name != "kernel" or "dx" in kernel.outputs
        total += 2 * steps * given[name].numel() * (to_the_left + (f"d{name}" in kernel.outputs))
    return total


def _register_flops(counter: Any) -> None:
    counter.register_flop_formula(torch.ops.ln_layers.run, get_raw=True)(_flops)


wrapt.register_post_import_hook(_register_flops, "torch.utils.flop_counter")


def _one_by_one(info: Any, axes: tuple, call: str, tensors: list[torch.Tensor]) -> tuple:
    def at(i: int) -> list[torch.Tensor]:
        # Copies, since a part of the saved bytes need not start where a float may.
        pairs = zip(tensors, axes[1], strict=True)
        return [t if a is None else t.select(a, i).clone() for t, a in pairs]

    each = [torch.ops.ln_layers.run(call, at(i)) for i in range(info.batch_size)]
    outputs = [torch.stack(parts) for parts in zip(*each, strict=True)]
    return outputs, [0] * len(outputs)


torch.library.register_vmap("ln_layers::run", _one_by_one)
