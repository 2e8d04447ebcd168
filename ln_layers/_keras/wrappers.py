"""Every wrapper that importing ln_layers puts around Keras' own methods.

Apart from `export`, they do nothing to a layer that holds none of our classes. For such a layer
they hand on any arguments, so they outlast a change to Keras' signatures.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import keras
from keras.layers import RNN, Bidirectional, StackedRNNCells

from ln_layers import _backends, _private
from ln_layers._functions import recurrent
from ln_layers._keras import cell_loop, fused_loop, legacy_h5, state_dicts, structure, wide_state
from ln_layers._keras.base import NativeLayer, attached_mask
from ln_layers._keras.cell_base import CellBase
from ln_layers._migrations import converted_rnns, state_trees
from ln_layers._standard import exporting

_missing: list[tuple[type, str]] = []  # the methods that this Keras lacks


def _around(
    cls: type, *names: str, when: Callable[[Any], Any] = lambda _: True
) -> Callable[[Callable], Callable]:
    """Has these methods call wrapper(method, self, *args, **kwargs) `when(self)`."""

    def wrapped(method: Callable, wrapper: Callable) -> Callable:
        # A plain function, because torch.compile cannot trace wrapt's proxies.
        @functools.wraps(method)
        def call(self: Any, *args: Any, **kwargs: Any) -> Any:
            if when(self):
                return wrapper(method, self, *args, **kwargs)
            return method(self, *args, **kwargs)

        if method.__name__ == "__init__":  # Keras reads this one in a way that ignores `wraps`.
            call.__signature__ = inspect.signature(method)  # type: ignore[attr-defined]
        return call

    def install(wrapper: Callable) -> Callable:
        for name in names:
            if hasattr(cls, name):
                setattr(cls, name, wrapped(getattr(cls, name), wrapper))
            else:
                _missing.append((cls, name))
        return wrapper

    return install


def _holds_ours(layer: keras.Layer) -> bool:
    return any(isinstance(inner, NativeLayer) for inner in structure.parts(layer))


def _holds_a_cell(layer: keras.Layer) -> bool:
    return any(isinstance(inner, CellBase) for inner in structure.layers(layer))


def _is_adopted(layer: keras.Layer) -> bool:
    return bool(getattr(layer, "_holds_ln_layers", False))


@_around(Bidirectional, "__init__", "build")
@_around(RNN, "__init__", "build")  # A user's cell may create its layers only when it is built.
def _pass_masks_on(method: Callable, layer: keras.Layer, /, *args: Any, **kwargs: Any) -> Any:
    """Keras 3.16 drops the mask here, so that padding changes the next layer's result."""
    result = method(layer, *args, **kwargs)
    if not _is_adopted(layer) and _holds_ours(layer):
        for cls, name in _missing:
            _private.require_members(cls, name)
        layer._holds_ln_layers = layer.supports_masking = True
        for cell in fused_loop.cells_of(layer) if isinstance(layer, RNN) else []:
            cell._part = "sequence"  # Keras asks the cell whether the model may be compiled.
    if _is_adopted(layer):
        wide_state.adopt(layer)
    return result


@_around(Bidirectional, "__init__")
def _keep_the_weights(method: Callable, both: Bidirectional, /, *args: Any, **kwargs: Any) -> None:
    """Keras rebuilds the forward layer from its config, so imported weights would turn random."""
    method(both, *args, **kwargs)
    given = args[0] if args else kwargs.get("layer")
    if not (_is_adopted(both) and isinstance(given, RNN) and _holds_a_cell(given)):
        return
    copy = both.forward_layer
    if isinstance(given.cell, CellBase) and given.cell.built and not copy.cell.built:
        copy.cell.build((None, given.cell._features))
    if given.weights and all(w._value is not None for w in (*given.weights, *copy.weights)):
        copy.set_weights(given.get_weights())


@_around(RNN, "compute_mask", when=lambda rnn: _is_adopted(rnn) and rnn.go_backwards)
def _reverse_the_mask(method: Callable, rnn: RNN, /, *args: Any, **kwargs: Any) -> Any:
    """With `go_backwards` the outputs are in the order of computation, so the mask must be too."""
    masks = method(rnn, *args, **kwargs)
    return keras.tree.map_structure(lambda m: m if m is None else keras.ops.flip(m, 1), masks)


@_around(Bidirectional, "compute_mask", when=_is_adopted)
def _mask_the_outputs_alone(method: Callable, both: Bidirectional, /, _: Any, mask: Any) -> Any:
    """Keras' own fails on a stateful layer that returns its states."""
    mask = keras.tree.flatten(mask)[0] if both.return_sequences else None
    return mask if both.merge_mode else (mask, mask)


@_around(RNN, "call", when=_is_adopted)
def _start_a_sequence(
    method: Callable,
    rnn: RNN,
    sequences: Any,
    initial_state: Any = None,
    mask: Any = None,
    training: Any = False,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Keras misses the input's mask when there is a state, and the cells inside a user's cell."""
    if sequences.shape[1] == 0:
        raise ValueError(f"sequences must have at least one step, got shape {sequences.shape}")
    mask = attached_mask(sequences, mask)
    cell_loop.forget_masks(rnn)
    try:
        if wide_state.applies(rnn):
            fused = bool(fused_loop.cells_of(rnn))
            return wide_state.call(rnn, sequences, initial_state, mask, training, fused)
        return method(rnn, sequences, initial_state, mask, training, *args, **kwargs)
    finally:  # After an error too, or the next call would reuse them.
        cell_loop.forget_masks(rnn)


@_around(RNN, "inner_loop", when=_is_adopted)
def _choose_the_loop(
    method: Callable, rnn: RNN, sequences: Any, initial_state: Any, mask: Any, training: Any = False
) -> Any:
    mask = recurrent.step_flags(
        _backends.of_keras(), "mask", keras.tree.flatten(mask)[0], sequences
    )
    if cells := fused_loop.cells_of(rnn):
        return fused_loop.run(rnn, cells, sequences, initial_state, mask, training)
    return cell_loop.run(method, rnn, sequences, initial_state, mask, training)


@_around(
    RNN, "_maybe_config_dropout_masks", when=lambda r: _is_adopted(r) and fused_loop.cells_of(r)
)
def _take_no_trial_step(*_: Any, **__: Any) -> None:
    """Keras would step each cell of a stack once, only to learn the shapes of its dropout masks."""


@_around(StackedRNNCells, "__init__", "build")
def _checkpoint_the_cells(method: Callable, stack: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`tf.train.Checkpoint` does not look inside the stack's list."""
    result = method(stack, *args, **kwargs)
    if keras.backend.backend() == "tensorflow" and _holds_ours(stack):
        for index, cell in enumerate(stack.cells):
            if isinstance(cell, keras.Layer):
                stack._track_trackable(cell, f"cell_{index}", overwrite=True)
    return result


_around(keras.Model, "load_weights", when=_holds_a_cell)(converted_rnns.load_weights)
_around(keras.Model, "load_weights", when=_holds_a_cell)(legacy_h5.load_weights)
_around(keras.Model, "set_state_tree", when=_holds_a_cell)(state_trees.set_state_tree)
if keras.backend.backend() == "torch":
    _around(keras.Layer, "_save_to_state_dict", when=_holds_a_cell)(state_dicts.save)
    _around(keras.Layer, "_load_from_state_dict", when=_holds_a_cell)(state_dicts.load)


@_around(keras.Model, "export")
def _export_stock_ops(method: Callable, model: keras.Model, /, *args: Any, **kwargs: Any) -> Any:
    """The file must run without ln-layers. Any layer may call our functions, so any model is."""
    with exporting.exporting():
        return method(model, *args, **kwargs)
