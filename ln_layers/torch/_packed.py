"""A `PackedSequence` as a time-major tensor and a mask, with the longest row first."""

from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence


def live_steps(packed: PackedSequence) -> torch.Tensor:
    """Indexing a padded tensor with this mask gives the packed data, in order."""
    sizes = packed.batch_sizes
    return (torch.arange(int(sizes[0]), device="cpu") < sizes[:, None]).to(packed.data.device)


def padded(packed: PackedSequence, live: torch.Tensor) -> torch.Tensor:
    return packed.data.new_zeros((*live.shape, *packed.data.shape[1:])).index_put(
        (live,), packed.data
    )


def padded_flags(name: str, flags: Any, packed: PackedSequence, live: torch.Tensor) -> torch.Tensor:
    def layout(value: PackedSequence) -> list:
        order = value.sorted_indices
        order = list(range(int(value.batch_sizes[0]))) if order is None else order.tolist()
        return [value.batch_sizes.tolist(), order]

    if not isinstance(flags, PackedSequence) or layout(flags) != layout(packed):
        raise ValueError(
            f"with a packed input, {name} must be packed with the same lengths, got "
            + (
                f"batch sizes and order {layout(flags)}"
                if isinstance(flags, PackedSequence)
                else f"a {type(flags).__name__}"
            )
        )
    return padded(flags, live)


def reordered(states: list[torch.Tensor], order: torch.Tensor | None) -> list[torch.Tensor]:
    return states if order is None else [state.index_select(1, order) for state in states]
