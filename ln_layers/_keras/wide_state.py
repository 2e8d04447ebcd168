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


class _CheckpointedNarrow(keras.Variable):
    """A float32 state that a checkpoint holds in the layer's dtype.

    A restore must name the file's dtype, and the checkpoints of 0.4 have that one.
    """

    stored_dtype: str
    _joins_a_saved_model = False

    def _write_object_proto(self, *args: Any, **kwargs: Any) -> Any:
        """A SavedModel records the variable's own dtype, and then writes its value once."""
        self._joins_a_saved_model = True
        return super()._write_object_proto(*args, **kwargs)

    def _serialize_to_tensors(self) -> dict[str, Tensor]:
        dtype = self.dtype if self._joins_a_saved_model else self.stored_dtype
        self._joins_a_saved_model = False
        return {"VARIABLE_VALUE": keras.ops.cast(self.value, dtype)}

    def _restore_from_tensors(self, tensors: dict[str, Tensor]) -> Any:
        return self.value.assign(keras.ops.cast(tensors["VARIABLE_VALUE"], self.dtype))


def adopt(layer: RNN | Bidirectional) -> None:
    """For a layer that has just been made or built."""
    if not applies(layer):
        return
    # These hand their arguments on, to `call` below or to a layer that casts them.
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
    variable = _CheckpointedNarrow(value, trainable=False, autocast=False, name=state.name)
    variable.stored_dtype = state.dtype
    return variable


@contextlib.contextmanager
def _without_casts(rnn: RNN) -> Iterator[None]:
    """A user's cell around ours would cast c on the way in. The loop gives it the right dtypes."""
    cells = [
        part
        for part in structure.parts(rnn)
        if hasattr(part, "state_size") and not isinstance(part, RNN | NativeLayer) and applies(part)
    ]
    try:
        for cell in cells:
            cell._convert_input_args = False
        yield
    finally:
        for cell in cells:
            cell._convert_input_args = True


def _as_the_cell_gives_them(rnn: RNN, x: Tensor, states: list) -> list:
    """A loop's states must keep their dtypes, and only a trial step shows where c is."""
    xp, cell = _backends.of_keras(), rnn.cell
    narrow = keras.tree.map_structure(lambda state: xp.cast(state, cell.compute_dtype), states)
    _, new = cell(x, narrow, **{"training": False} if cell._call_has_training_arg else {})
    pairs = zip(keras.tree.flatten(states), keras.tree.flatten(new), strict=True)
    return keras.tree.pack_sequence_as(states, [xp.cast(old, xp.dtype(n)) for old, n in pairs])


def call(rnn: RNN, sequences: Tensor, initial: Any, mask: Any, training: Any, fused: bool) -> Any:
    """`RNN.call`, without its casts of c. `fused` says that no loop will call the cell."""
    xp = _backends.of_keras()
    batch, steps = sequences.shape[:2]
    if rnn.unroll and steps is None:
        raise ValueError(f"unroll=True needs a known number of steps, got shape {sequences.shape}")
    if rnn.stateful and batch is not None and batch != rnn._expected_batch_size:
        raise ValueError(
            f"a stateful layer needs the batch size of its states, {rnn._expected_batch_size}, "
            f"got {batch}"
        )
    if initial is None:
        initial = rnn.states if rnn.stateful else rnn.get_initial_state(xp.size(sequences, 0))
    states = keras.tree.map_structure(
        keras.ops.convert_to_tensor, list(initial) if keras.tree.is_nested(initial) else [initial]
    )
    x = sequences if fused else xp.cast(sequences, rnn.cell.compute_dtype)
    with contextlib.nullcontext() if fused else _without_casts(rnn):
        if not fused:
            states = _as_the_cell_gives_them(rnn, x[:, 0], states)
            rnn._maybe_config_dropout_masks(rnn.cell, x[:, 0], states)
        last, outputs, states = rnn.inner_loop(
            sequences=x, initial_state=states, mask=mask, training=training
        )
    rnn._maybe_reset_dropout_masks(rnn.cell)

    def leaving(state: Tensor) -> Tensor:
        is_c = is_narrow(rnn) and xp.dtype(state) == "float32"
        return state if is_c else xp.cast(state, rnn.compute_dtype)

    states = keras.tree.map_structure(leaving, states)
    if rnn.stateful:
        for variable, state in zip(*map(keras.tree.flatten, (rnn.states, states)), strict=True):
            variable.assign(xp.cast(state, variable.dtype))
    output = xp.cast(outputs if rnn.return_sequences else last, rnn.compute_dtype)
    return (output, *states) if rnn.return_state else output
