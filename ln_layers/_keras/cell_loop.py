"""Gives our cells the right random masks in Keras' loop, however deep in its cell they are."""

import types
from collections.abc import Callable
from typing import Any, NamedTuple

import keras

from ln_layers import _backends
from ln_layers._functions import noise
from ln_layers._keras import structure
from ln_layers._keras.cell_noise import CellNoise
from ln_layers._spec.types import Tensor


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


def _stand_in(rnn: keras.layers.RNN, **changes: Any) -> Any:
    """All that Keras' `inner_loop` reads of its layer."""
    names = "cell", "go_backwards", "unroll", "stateful", "zero_output_for_mask", "return_sequences"
    return types.SimpleNamespace(**{name: getattr(rnn, name) for name in names} | changes)


def _unrolled_with_a_mask(
    inner_loop: Callable, rnn: keras.layers.RNN, x: Tensor, states: Any, mask: Tensor, training: Any
) -> Any:
    """Keras' loop would zero the wrong outputs, or none, and fail backwards on PyTorch."""
    xp = _backends.of_keras()
    if rnn.go_backwards:
        x, mask = xp.flip(x, 1), xp.flip(mask, 1)
    plain = _stand_in(rnn, go_backwards=False, zero_output_for_mask=False)
    last, outputs, states = inner_loop(plain, x, states, mask, training)
    if not rnn.zero_output_for_mask:
        return last, outputs, states

    def zeroed(y: Tensor, live: Tensor) -> Tensor:
        live = live[(..., *[None] * (len(y.shape) - len(live.shape)))]
        return xp.where(live, y, 0.0)

    shown = mask if rnn.return_sequences else mask[:, -1:]
    return zeroed(last, mask[:, -1]), zeroed(outputs, shown), states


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
    if rnn.unroll and mask is not None:
        return _unrolled_with_a_mask(inner_loop, rnn, sequences, initial_state, mask, training)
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

    numbered = _Numbered(sequences, keras.ops.arange(sequences.shape[1])[None])
    return inner_loop(_stand_in(rnn, cell=step), numbered, initial_state, mask, training)
