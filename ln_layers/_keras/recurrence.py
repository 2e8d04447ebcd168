"""What an `RNN` with our cells does in place of Keras' own methods.

Our sequence layers override theirs with these, and `wrappers` gives them to the stock class.
"""

from typing import Any

import keras
from keras.layers import RNN

from ln_layers import _backends
from ln_layers._keras import cell_loop, fused_loop, wide_state
from ln_layers._keras.base import attached_mask
from ln_layers._keras.cell_base import CellBase
from ln_layers._spec.types import Tensor


def prepare(rnn: RNN) -> None:
    """For a layer that has just been made or built."""
    rnn.supports_masking = True  # Keras 3.16 drops the mask, so padding would change what follows.
    for cell in fused_loop.cells_of(rnn):
        cell._part = "sequence"  # Keras asks the cell whether the model may be compiled.
    wide_state.prepare(rnn)


def in_the_outputs_order(rnn: RNN, masks: Any) -> Any:
    """With `go_backwards` the outputs are in the order of computation, so the mask must be too."""
    if not rnn.go_backwards:
        return masks
    return keras.tree.map_structure(lambda m: m if m is None else keras.ops.flip(m, 1), masks)


def _check(rnn: RNN, shape: Any) -> None:
    if shape[1] == 0:
        raise ValueError(f"sequences must have at least one step, got shape {shape}")
    if rnn.unroll and shape[1] is None:
        raise ValueError(f"unroll=True needs a known number of steps, got shape {shape}")
    if rnn.stateful and shape[0] is not None:
        rows = keras.tree.flatten(rnn.states)[0].shape[0]
        if rows != shape[0]:
            raise ValueError(
                f"a stateful layer needs the batch size of its states, {rows}, got {shape[0]}"
            )


def call(
    rnn: RNN,
    cells: list[CellBase],
    x: Tensor,
    initial: Any,
    mask: Any,
    training: Any,
    reset: Tensor = None,
) -> Any:
    """`RNN.call`, which runs `cells` on the sequence kernels, or with none, goes step by step.

    Keras' own would round c to 16 bits, and miss the input's mask when there is a state.
    """
    _check(rnn, x.shape)
    xp, keeps_c = _backends.of_keras(), wide_state.applies(rnn)
    mask = keras.tree.flatten(attached_mask(x, mask))[0]
    if initial is None:
        initial = rnn.states if rnn.stateful else rnn.get_initial_state(xp.size(x, 0))
    dtype = None if keeps_c else rnn.cell.compute_dtype
    states = keras.tree.map_structure(
        lambda state: keras.ops.convert_to_tensor(state, dtype),
        list(initial) if keras.tree.is_nested(initial) else [initial],
    )
    cell_loop.forget_masks(rnn)
    try:
        if cells:
            y, states = fused_loop.run(rnn, cells, x, states, mask, training, reset)
        else:
            y, states = cell_loop.run(rnn, x, states, mask, training)
    finally:  # After an error too, or the next call would reuse them.
        cell_loop.forget_masks(rnn)

    def leaving(state: Tensor) -> Tensor:
        is_c = keeps_c and wide_state.is_narrow(rnn) and xp.dtype(state) == "float32"
        return state if is_c else xp.cast(state, rnn.compute_dtype)

    y, states = xp.cast(y, rnn.compute_dtype), keras.tree.map_structure(leaving, states)
    if rnn.stateful:
        for variable, state in zip(*map(keras.tree.flatten, (rnn.states, states)), strict=True):
            variable.assign(xp.cast(state, variable.dtype))
    return (y, *states) if rnn.return_state else y
