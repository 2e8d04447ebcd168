"""Runs a kernel on the local shards of DTensors."""

from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from ln_layers._backends.torch.operator import dtype
from ln_layers._native import layouts
from ln_layers._native.calls import Call, Tensors
from ln_layers._native.layouts import Layout


def by_batch(apply: Callable[[Call, Tensors], Tensors], call: Call, tensors: Tensors) -> Tensors:
    """Each rank takes its own rows of the batch. Any other axis is gathered first."""
    given = {name: Layout(tuple(value.shape), dtype(value)) for name, value in tensors.items()}
    shapes = layouts.describe(call.forward(save=False), given)[1]
    spread = {name: value for name, value in tensors.items() if isinstance(value, DTensor)}
    mesh = next(iter(spread.values())).device_mesh
    rows = [(v, shapes[name].batch_axis) for name, v in spread.items()]
    splits = [
        any(axis is not None and value.placements[i] == Shard(axis) for value, axis in rows)
        for i in range(mesh.ndim)
    ]

    def placements(name: str, without_batch: Any) -> list[Any]:
        axis = shapes[name].batch_axis
        along_batch = without_batch if axis is None else Shard(axis)
        return [along_batch if split else Replicate() for split in splits]

    def local(name: str, value: Any) -> torch.Tensor:
        if name not in spread:
            value = DTensor.from_local(value, mesh)
        placed = value.redistribute(mesh, placements(name, Replicate()))
        # Each rank has only its own rows' share of a weight's gradient.
        return placed.to_local(grad_placements=placements(name, Partial()))

    def whole(name: str, value: torch.Tensor) -> DTensor:
        like = torch.empty(shapes[name].shape, device="meta")  # The shards may be uneven.
        placed = placements(name, Replicate())
        return DTensor.from_local(value, mesh, placed, shape=like.shape, stride=like.stride())

    outputs = apply(call, {name: local(name, value) for name, value in tensors.items()})
    return {name: whole(name, value) for name, value in outputs.items()}
