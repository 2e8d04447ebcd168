"""Runs the cells of a `keras.layers.RNN` on the sequence kernels, each over the whole sequence."""

import dataclasses
from typing import Any

import keras
from keras.layers import RNN, StackedRNNCells

from ln_layers import _backends
from ln_layers._functions import recurrent
from ln_layers._keras import wide_state
from ln_layers._keras.cell_base import CellBase
from ln_layers._keras.cell_noise import MASK_METHODS
from ln_layers._spec.types import Tensor


def _steps_as(layer: Any, cls: type) -> bool:
    """Whether calling the layer does what `cls.call` does, and nothing else."""
    methods = "call", "__call__", *(MASK_METHODS.values() if cls is CellBase else ())
    hooks = "activity_regularizer", "_forward_hooks", "_forward_pre_hooks", "_backward_hooks"
    return (
        isinstance(layer, cls)
        and all(
            getattr(type(layer), m) is getattr(cls, m) and m not in vars(layer) for m in methods
        )
        and not any(getattr(layer, hook, None) for hook in hooks)
    )


def cells_of(rnn: RNN) -> list[CellBase]:
    """From the first to the last, or none if the layer must run step by step."""
    cells = list(rnn.cell.cells) if _steps_as(rnn.cell, StackedRNNCells) else [rnn.cell]
    return cells if all(_steps_as(c, CellBase) for c in cells) and may_fuse(rnn, cells) else []


def has_its_own_loop(rnn: RNN) -> bool:
    return type(rnn).inner_loop is not RNN.inner_loop or "inner_loop" in vars(rnn)


def may_fuse(rnn: RNN, cells: list[CellBase]) -> bool:
    """Whether the layer itself allows it."""
    if has_its_own_loop(rnn):
        return False
    # Between steps h has the compute dtype. In 16 bits, one that is carried on would stall.
    return not rnn.unroll or any(
        wide_state.is_narrow(cell) and (cell._family == "gru" or cell._spec.zoneout)
        for cell in cells
    )


def run(
    rnn: RNN,
    cells: list[CellBase],
    sequences: Tensor,
    initial_state: Any,
    mask: Tensor,
    training: Any,
    reset: Tensor,
) -> tuple[Tensor, Any]:
    """The layer's output and its last states."""
    xp, stacked = _backends.of_keras(), isinstance(rnn.cell, StackedRNNCells)
    if stacked and (count := len(initial_state)) != len(cells):
        raise ValueError(f"initial_state must hold {len(cells)} cells' states, got {count}")
    x, last = sequences, []
    growth = getattr(rnn, "max_gradient_growth", "auto")
    for depth, cell in enumerate(cells, 1):
        given = initial_state[depth - 1] if stacked else initial_state
        x, old = xp.cast(x, cell.compute_dtype), keras.tree.flatten(given)
        if rnn.stateful and keras.backend.backend() == "torch":
            old = [state.clone() for state in old]  # They are assigned before the gradient's turn.
        options = dataclasses.replace(cell._spec, max_gradient_growth=growth).sequence_options(
            reverse=bool(rnn.go_backwards) and depth == 1,
            zero_masked_output=bool(rnn.zero_output_for_mask),
            return_sequences=bool(rnn.return_sequences) or depth < len(cells),
        )
        noise = cell._noise(x, training)
        x, new = recurrent.sequence(xp, cell._cell(), x, old, options, noise, mask, reset, training)
        last.append(keras.tree.pack_sequence_as(given, list(new)))
        if options.reverse and mask is not None and depth < len(cells):
            # The outputs are in the order of computation.
            mask = xp.flip(recurrent.step_flags(xp, "mask", mask, x), 1)
    return x, last if stacked else last[0]
