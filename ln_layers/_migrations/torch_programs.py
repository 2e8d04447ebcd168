"""The calls of `ln_layers::apply` in a program that `torch.export` stored with 0.3."""

from typing import Any

import torch


def call(stored: Any) -> dict[str, Any]:
    """In today's format."""
    if isinstance(stored, dict):
        return stored
    (part, options, outputs, saved), inputs = stored
    fields = {"part": part, "options": dict(options), "outputs": outputs, "saved": saved}
    return {"version": 1, **fields, "inputs": inputs}


def matmul(a: torch.Tensor, b: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
    """The part "matmul": x W, which is zero at masked steps."""
    return (a if mask is None else torch.where(mask[..., None], a, 0.0)) @ b
