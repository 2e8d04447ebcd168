"""Keeps an LSTM's c in float32 under a 16-bit policy, where Keras would round it.

Keras casts a layer's arguments, an `RNN`'s states on their way in and out, and its state variables.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
from keras.layers import RNN, Bidirectional, StackedRNNCells

from ln_layers import _backends, _private
from ln_layers._keras import structure
from ln_layers._keras.base import NativeLayer
from ln_layers._migrations.narrow_states import CheckpointedNarrow
from ln_layers._spec.types import Tensor, wide


def is_narrow(layer: keras.Layer) -> bool:
    return layer.compute_dtype != wide(layer.compute_dtype)


def applies(layer: keras.Layer) -> bool:
    """Whether the layer is, or holds, an LSTM cell of ours that computes in 16 bits."""
    inner = getattr(layer, "cell", layer)
    parts = [inner] if isinstance(inner, NativeLayer) else structure.parts(layer)
    return any(getattr(part, "_family", None) == "lstm" and is_narrow(part) for part in parts)


class UncastState:
    """A mixin for a layer whose call's second argument is a state, which it casts for itself."""

    _state_argument: str

    def __call__(self: Any, *args: Any, **kwargs: Any) -> Any:
        def converted(tree: Any, autocast: bool) -> Any:
            def convert(x: Any) -> Any:
                y = self.dtype_policy.convert_input(x, autocast and self.autocast, self.input_dtype)
                if y is not x and (mask := _private.require("get_keras_mask")(x)) is not None:
                    _private.require("set_keras_mask")(y, mask)
                return y

            return keras.tree.map_structure(convert, tree)

        # In a symbolic call, our casts would become nodes of the model.
        by_us = applies(self) and not any(
            isinstance(x, keras.KerasTensor) for x in keras.tree.flatten([args, kwargs])
        )
        if self._convert_input_args == by_us:
            self._convert_input_args = not by_us
        if by_us:
            args = tuple([converted(value, i != 1) for i, value in enumerate(args)])
            kwargs = {k: converted(value, k != self._state_argument) for k, value in kwargs.items()}
        return super().__call__(*args, **kwargs)  # type: ignore[misc]


def prepare(layer: RNN | Bidirectional) -> None:
    """For a layer that has just been made or built."""
    if not applies(layer):
        return
    # These hand their arguments on, to `recurrence.call` or to a layer that casts them.
    stock = RNN.call, Bidirectional.call, StackedRNNCells.call
    for part in layer, getattr(layer, "cell", layer):
        if getattr(type(part), "call", None) in stock:
            part.autocast = False
    if isinstance(layer, RNN) and layer.states is not None:
        with _private.require("DotNotTrackScope")():  # As in Keras, the states are no weights.
            layer.states = _widened(layer.states)


def _widened(state: Any) -> Any:
    if not isinstance(state, keras.Variable):
        return [_widened(each) for each in state]
    state._autocast = False
    if state.dtype == wide(state.dtype):
        return state
    value = keras.ops.cast(state.value, "float32")
    variable = CheckpointedNarrow(value, trainable=False, autocast=False, name=state.name)
    variable.stored_dtype = state.dtype
    return variable


@contextlib.contextmanager
def in_a_loop(rnn: RNN, x: Tensor, states: list) -> Iterator[tuple[Tensor, list]]:
    """Yields the inputs and states for a loop over the cell, in the dtypes that they keep."""
    if not applies(rnn):
        yield x, states
        return
    xp, cell = _backends.of_keras(), rnn.cell
    # A user's cell around ours would cast c on the way in.
    around = [
        part
        for part in structure.parts(rnn)
        if hasattr(part, "state_size") and not isinstance(part, RNN | NativeLayer) and applies(part)
    ]
    try:
        for part in around:
            part._convert_input_args = False
        x = xp.cast(x, cell.compute_dtype) if keras.backend.is_float_dtype(x.dtype) else x
        # Only a trial step shows where c is.
        narrow = keras.tree.map_structure(lambda state: xp.cast(state, cell.compute_dtype), states)
        _, new = cell(x[:, 0], narrow, **{"training": False} if cell._call_has_training_arg else {})
        pairs = zip(keras.tree.flatten(states), keras.tree.flatten(new), strict=True)
        yield x, keras.tree.pack_sequence_as(states, [xp.cast(s, xp.dtype(n)) for s, n in pairs])
    finally:
        for part in around:
            part._convert_input_args = True
