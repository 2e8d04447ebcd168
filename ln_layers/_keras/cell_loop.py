"""Gives our cells the right random masks in Keras' loop, however deep in its cell they are."""

import types
from collections.abc import Callable
from typing import Any, NamedTuple

import keras

from ln_layers._functions import noise
from ln_layers._keras import structure
from ln_layers._keras.cell_noise import CellNoise
from ln_layers._types import Tensor


def _noisy_cells(rnn: keras.layers.RNN) -> list[CellNoise]:
    if isinstance(rnn.cell, CellNoise):  # The usual case, which a search would only slow.
        return [rnn.cell] * rnn.cell._is_noisy()
    return [c for c in structure.parts(rnn) if isinstance(c, CellNoise) and c._is_noisy()]


def forget_masks(rnn: keras.layers.RNN) -> None:
    for cell in _noisy_cells(rnn):
        cell.reset_dropout_mask()


class _Numbered(NamedTuple):
    """A sequence with its steps' numbers. Keras' loop slices both, and reads `shape`."""

    inputs: Tensor
    step: Tensor

    @property
    def shape(self) -> Any:
        return self.inputs.shape


def run(
    inner_loop: Callable,
    rnn: keras.layers.RNN,
    sequences: Tensor,
    initial_state: Any,
    mask: Any,
    training: Any = False,
) -> Any:
    """`inner_loop`, which is Keras' unbound method."""
    cells = _noisy_cells(rnn) if not noise.is_static(training) or training else []
    seeds = [cell._begin_loop(sequences) for cell in cells]
    if not cells or keras.backend.backend() != "jax" or rnn.unroll:
        return inner_loop(rnn, sequences, initial_state, mask, training)

    # JAX traces the body once and keeps no variable's update, so the step's number must vary the
    # seeds. Keras would hand that number to the cell, so it runs a stand-in that takes it off.
    from ln_layers._backends.jax.ops import step_seeds

    takes_training = isinstance(rnn.cell, keras.Layer) and rnn.cell._call_has_training_arg

    def step(now: _Numbered, states: Any) -> Any:
        outer = [cell._draws.step_seeds for cell in cells]
        try:
            for cell, seed in zip(cells, seeds, strict=True):
                cell._draws.step_seeds = step_seeds(seed, now.step[0])
            return rnn.cell(now.inputs, states, **{"training": training} if takes_training else {})
        finally:
            for cell, before in zip(cells, outer, strict=True):
                cell._draws.step_seeds = before

    settings = "go_backwards", "unroll", "stateful", "zero_output_for_mask", "return_sequences"
    stand_in = types.SimpleNamespace(cell=step, **{name: getattr(rnn, name) for name in settings})
    numbered = _Numbered(sequences, keras.ops.arange(sequences.shape[1])[None])
    return inner_loop(stand_in, numbered, initial_state, mask, training)
