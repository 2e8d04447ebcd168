"""A norm's gamma is stored as a gain: its difference from a fixed base.

Programs often initialise every parameter in a loop, and give the vectors zeros or small noise. A
zero gamma would cut the cell off from its input for good, while a zero gain is a healthy start.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

# Stored gains mean nothing without these, so they can never change.
BASES = {"input_gamma": 1.0, "recurrent_gamma": 0.1, "gate_gamma": 1.0, "state_gamma": 1.0}


class Gamma(Tensor):
    """A gain plus its base. What is written to it, or to a view of it, reaches the gain."""

    _gain: Tensor
    _write_back: Callable[[], None]

    @staticmethod
    def of(gain: Tensor, base: float) -> Tensor:
        total = gain + base
        if torch.compiler.is_compiling() or type(total) is not Tensor or total.is_meta:
            return total
        gamma, seen = total.as_subclass(Gamma), total.detach().clone()

        def write_back() -> None:
            if not torch.equal(now := gamma.detach(), seen):
                gain.data.copy_(now - base)
                seen.copy_(now)

        gamma._gain, gamma._write_back, gamma._gains = gain, write_back, {base: gain}
        return gamma

    @classmethod
    def __torch_function__(cls, func: Any, _: Any, args: tuple = (), kwargs: Any = None) -> Any:
        first, *_ = ours = [t for t in tree_leaves((args, kwargs)) if isinstance(t, Gamma)]
        name = getattr(getattr(func, "__self__", func), "__name__", "")
        if name in ("grad", "requires_grad", "requires_grad_") and args[0] is first:
            return func(first._gain, *args[1:], **kwargs or {})

        def linked(result: Any) -> Any:
            if type(result) is not Tensor or not torch._C._is_alias_of(result, first):
                return result
            view = result.as_subclass(Gamma)
            view._gain, view._write_back = first._gain, first._write_back
            return view

        with torch._C.DisableTorchFunctionSubclass():
            results = func(*args, **kwargs or {})
            for gamma in ours:
                gamma._write_back()
            return results if isinstance(results, torch.Size) else tree_map(linked, results)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().clone().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict) -> Tensor:
        return self.detach().clone()


def gain_of(gamma: Tensor, base: float) -> Tensor:
    """One parameter always gives the same gain, so that modules which share it stay tied."""
    gains = vars(gamma).get("_gains", {})
    if isinstance(gamma, nn.Parameter):
        gains = vars(gamma).setdefault("_gains", gains)
        gains.setdefault(base, nn.Parameter(gamma.detach(), gamma.requires_grad))
        gains[base].data = gamma.detach() - base
    return gains[base] if base in gains else gamma - base
