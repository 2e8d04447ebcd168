"""Runs a `PackedSequence` as a few padded batches, each of rows with similar lengths."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

# A batch may have this many steps for each real one, and beyond that a few, which cost less than
# another call would.
_MOST_PADDED, _SPARE_STEPS = 2, 512


def _batches(lengths: list[int]) -> list[tuple[int, int]]:
    """The first row and the end of each. The lengths fall."""
    starts, real = [0], 0
    for row, length in enumerate(lengths):
        real += length
        if (row + 1 - starts[-1]) * lengths[starts[-1]] > _MOST_PADDED * real + _SPARE_STEPS:
            starts.append(row)
            real = length
    return list(zip(starts, [*starts[1:], len(lengths)], strict=True))


class Layout:
    def __init__(self, packed: PackedSequence) -> None:
        sizes, device = packed.batch_sizes[:, None], packed.data.device
        rows, starts = torch.arange(sizes[0, 0], device="cpu"), sizes.cumsum(0) - sizes
        self.rows, parts = rows, [(slice(None), slice(None))]
        if not torch.jit.is_tracing():  # A trace would keep these lengths for every input.
            lengths = torch.searchsorted(-packed.batch_sizes, -rows).tolist()
            parts = [(slice(lengths[a]), slice(a, b)) for a, b in _batches(lengths)]
        # Each batch's rows, its real steps, and where in the data those are.
        self.batches = []
        for steps, own in parts:
            live = rows[own] < sizes[steps]
            places = (starts[steps] + rows[own]) * live
            self.batches.append((own, live.to(device), places.flatten().to(device)))
        real = torch.cat([live.flatten() for _, live, _ in self.batches]).nonzero()[:, 0]
        # Where each element of the data is, among the steps of all the batches.
        self.order = real[torch.cat([places for *_, places in self.batches])[real].argsort()]

    def run(self, layer: Callable, x: Tensor, states: list, mask: Any, reset: Any) -> tuple:
        """`layer(x, states, mask, reset)` takes time-major tensors, and this their packed data."""
        outputs, finals = [], []
        for rows, live, places in self.batches:
            own_x, own_mask, own_reset = (
                None if data is None else data.index_select(0, places).view(*live.shape, *rest)
                for data, rest in [(x, x.shape[1:]), (mask, ()), (reset, ())]
            )
            live = live if own_mask is None else live & own_mask
            y, last = layer(own_x, [state[:, rows] for state in states], live, own_reset)
            outputs.append(y.flatten(0, 1))
            finals.append(last)
        last = [joined(each, 1) for each in zip(*finals, strict=True)]
        return joined(outputs, 0).index_select(0, self.order), last


def joined(tensors: Any, axis: int) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors, axis)


def flags_data(name: str, flags: Any, packed: PackedSequence) -> Tensor | None:
    def layout(value: PackedSequence) -> list:
        order = value.sorted_indices
        order = list(range(int(value.batch_sizes[0]))) if order is None else order.tolist()
        return [value.batch_sizes.tolist(), order]

    if flags is None:
        return None
    if not isinstance(flags, PackedSequence) or layout(flags) != layout(packed):
        raise ValueError(
            f"with a packed input, {name} must be packed with the same lengths, got "
            + (
                f"batch sizes and order {layout(flags)}"
                if isinstance(flags, PackedSequence)
                else f"a {type(flags).__name__}"
            )
        )
    return flags.data


def reordered(states: list[Tensor], order: Tensor | None) -> list[Tensor]:
    return states if order is None else [state.index_select(1, order) for state in states]
