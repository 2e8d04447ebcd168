"""Runs Keras' loop over a cell, with the right random masks for ours, however deep they are."""

from typing import Any, NamedTuple

import keras
from keras.layers import RNN

from ln_layers import _backends
from ln_layers._functions import noise, recurrent
from ln_layers._keras import fused_loop, structure, wide_state
from ln_layers._keras.base import NativeLayer
from ln_layers._keras.cell_noise import CellNoise
from ln_layers._spec.types import Tensor
from ln_layers._standard.sequence import without_masked_steps


def _noisy_cells(rnn: RNN) -> list[CellNoise]:
    if isinstance(rnn.cell, CellNoise):  # The usual case, which a search would only slow.
        return [rnn.cell] * rnn.cell._is_noisy()
    return [c for c in structure.parts(rnn) if isinstance(c, CellNoise) and c._is_noisy()]


def forget_masks(rnn: RNN) -> None:
    for cell in _noisy_cells(rnn):
        cell.reset_dropout_mask()


class _Numbered(NamedTuple):
    """A sequence with its steps' numbers. Keras' loop slices both, and reads `shape`."""

    inputs: Tensor
    step: Tensor

    @property
    def shape(self) -> Any:
        return self.inputs.shape


def _having(rnn: RNN, **changes: Any) -> RNN:
    """A shallow copy. Another thread may be calling the layer, and `copy.copy` would save it."""
    copy = object.__new__(type(rnn))
    vars(copy).update(vars(rnn), **changes)
    return copy


def run(rnn: RNN, x: Tensor, states: list, mask: Any, training: Any) -> tuple[Tensor, Any]:
    """The layer's output and its last states."""
    xp = _backends.of_keras()
    mask = recurrent.step_flags(xp, "mask", mask, x)
    with wide_state.in_a_loop(rnn, x, states) as (x, states):
        if isinstance(rnn, NativeLayer):  # As on the kernels, a masked step may hold NaN.
            x = without_masked_steps(xp, x, mask)
        else:  # Keras' cells draw their masks ahead of the loop.
            rnn._maybe_config_dropout_masks(rnn.cell, x[:, 0], states)
        cells = _noisy_cells(rnn) if not noise.is_static(training) or training else []
        seeds = [cell._begin_loop(x) for cell in cells]
        on_jax = keras.backend.backend() == "jax"
        if rnn.unroll and mask is not None:
            last, outputs, states = _unrolled_with_a_mask(rnn, x, states, mask, training)
        elif cells and on_jax and not rnn.unroll and not fused_loop.has_its_own_loop(rnn):
            last, outputs, states = _numbered(rnn, cells, seeds, x, states, mask, training)
        else:
            last, outputs, states = rnn.inner_loop(x, states, mask, training)
    rnn._maybe_reset_dropout_masks(rnn.cell)
    return outputs if rnn.return_sequences else last, states


def _unrolled_with_a_mask(rnn: RNN, x: Tensor, states: list, mask: Tensor, training: Any) -> Any:
    """Keras' loop would zero the wrong outputs, or none, and fail backwards on PyTorch."""
    xp = _backends.of_keras()
    if rnn.go_backwards:
        x, mask = xp.flip(x, 1), xp.flip(mask, 1)
    plain = _having(rnn, go_backwards=False, zero_output_for_mask=False)
    last, outputs, states = plain.inner_loop(x, states, mask, training)
    if not rnn.zero_output_for_mask:
        return last, outputs, states

    def zeroed(y: Tensor, live: Tensor) -> Tensor:
        live = live[(..., *[None] * (len(y.shape) - len(live.shape)))]
        return xp.where(live, y, 0.0)

    shown = mask if rnn.return_sequences else mask[:, -1:]
    return zeroed(last, mask[:, -1]), zeroed(outputs, shown), states


def _numbered(
    rnn: RNN, cells: list, seeds: list, x: Tensor, states: list, mask: Any, training: Any
) -> Any:
    """JAX traces the body once and keeps no variable's update, so a step's number varies the seeds.

    Keras would hand that number to the cell, so it runs a stand-in that takes it off.
    """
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

    numbered = _Numbered(x, keras.ops.arange(x.shape[1])[None])
    return _having(rnn, cell=step).inner_loop(numbered, states, mask, training)
