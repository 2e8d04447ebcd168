"""Random masks that `torch.utils.checkpoint` can draw again.

It recomputes with the global generator as it was, but cannot restore a layer's own. So each call
takes a ticket from the global generator, and its seeds are kept under that ticket.
"""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.module_tracker import ModuleTracker

_MOST_KEPT = 1 << 15
_kept: collections.OrderedDict[int, Any] = collections.OrderedDict()
_tracker = ModuleTracker()  # Only to ask whether a backward pass is running.
_GLOBAL = ()  # In place of a seed: draw from the global generator.


def repeatable(draw: Callable[[Any], Any]) -> Any:
    """`draw(seed)` for a seed from the global generator, or in a recomputation, what that gave."""
    # These cannot read a ticket's value, and see to the global generator themselves.
    if (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
    ):
        return draw(_GLOBAL)
    ticket = int(torch.randint(1 << 62, (), device="cpu"))
    if not _tracker.is_bw:
        _kept.pop(ticket, None)
        _kept[ticket] = seeds = draw((ticket,))
        if len(_kept) > _MOST_KEPT:
            _kept.popitem(last=False)
        return seeds
    if ticket not in _kept:
        raise RuntimeError(
            "the backward pass cannot draw this layer's random masks again. Give "
            "torch.utils.checkpoint preserve_rng_state=True, and in place of a loop of more than "
            f"{_MOST_KEPT} cell calls, use LayerNormLSTM or LayerNormGRU"
        )
    return _kept[ticket]


def uniform(shape: Sequence[int], seed: Any, stream: int, like: torch.Tensor) -> torch.Tensor:
    generator = None
    if len(seed) and not like.is_meta:
        generator = torch.Generator(like.device).manual_seed(hash((*map(int, seed), stream)))
    return torch.rand(shape, generator=generator, dtype=torch.float32, device=like.device)
