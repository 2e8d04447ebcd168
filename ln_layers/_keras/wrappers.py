"""Every wrapper that importing ln_layers puts around Keras' own methods.

Apart from `export`, they do nothing to a layer that holds none of our classes.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import keras
from keras.layers import RNN, Bidirectional, StackedRNNCells

from ln_layers._functions.choice import standard_ops
from ln_layers._keras import cell_loop, structure
from ln_layers._keras.base import NativeLayer, attached_mask


def _around(cls: type, *names: str) -> Callable[[Callable], Callable]:
    """Has these methods call wrapper(method, self, *args, **kwargs)."""

    def wrapped(method: Callable, wrapper: Callable) -> Callable:
        # A plain function, because torch.compile cannot trace wrapt's proxies.
        @functools.wraps(method)
        def call(self: Any, *args: Any, **kwargs: Any) -> Any:
            return wrapper(method, self, *args, **kwargs)

        if method.__name__ == "__init__":  # Keras reads this one in a way that ignores `wraps`.
            call.__signature__ = inspect.signature(method)  # type: ignore[attr-defined]
        return call

    def install(wrapper: Callable) -> Callable:
        for name in names:
            setattr(cls, name, wrapped(getattr(cls, name), wrapper))
        return wrapper

    return install


def _holds_ours(layer: keras.Layer) -> bool:
    return any(isinstance(inner, NativeLayer) for inner in structure.layers(layer))


def _is_adopted(layer: keras.Layer) -> bool:
    return bool(getattr(layer, "_holds_ln_layers", False))


@_around(Bidirectional, "__init__", "build")
@_around(RNN, "__init__", "build")  # A user's cell may create its layers only when it is built.
def _pass_masks_on(method: Callable, layer: keras.Layer, /, *args: Any, **kwargs: Any) -> None:
    """Keras 3.16 drops the mask here, so that padding changes the next layer's result."""
    method(layer, *args, **kwargs)
    if not _is_adopted(layer) and _holds_ours(layer):
        layer._holds_ln_layers = layer.supports_masking = True


@_around(RNN, "compute_mask")
def _reverse_the_mask(method: Callable, rnn: RNN, /, *args: Any, **kwargs: Any) -> Any:
    """With `go_backwards` the outputs are in the order of computation, so the mask must be too."""
    masks = method(rnn, *args, **kwargs)
    if not (_is_adopted(rnn) and rnn.go_backwards):
        return masks
    return keras.tree.map_structure(lambda m: m if m is None else keras.ops.flip(m, 1), masks)


@_around(Bidirectional, "compute_mask")
def _mask_the_outputs_alone(method: Callable, both: Bidirectional, /, _: Any, mask: Any) -> Any:
    """Keras' own fails on a stateful layer that returns its states."""
    if not _is_adopted(both):
        return method(both, _, mask)
    mask = keras.tree.flatten(mask)[0] if both.return_sequences else None
    return mask if both.merge_mode else (mask, mask)


@_around(RNN, "call")
def _start_a_sequence(
    method: Callable,
    rnn: RNN,
    sequences: Any,
    initial_state: Any = None,
    mask: Any = None,
    training: Any = False,
) -> Any:
    """Keras misses the input's mask when there is a state, and the cells inside a user's cell."""
    if not _is_adopted(rnn):
        return method(rnn, sequences, initial_state, mask, training)
    mask = attached_mask(sequences, mask)
    cell_loop.forget_masks(rnn)
    try:
        return method(rnn, sequences, initial_state, mask, training)
    finally:  # After an error too, or the next call would reuse them.
        cell_loop.forget_masks(rnn)


@_around(RNN, "inner_loop")
def _seed_each_step(method: Callable, rnn: RNN, /, *args: Any, **kwargs: Any) -> Any:
    if not _is_adopted(rnn):
        return method(rnn, *args, **kwargs)
    return cell_loop.run(method, rnn, *args, **kwargs)


@_around(StackedRNNCells, "__init__", "build")
def _checkpoint_the_cells(method: Callable, stack: Any, /, *args: Any, **kwargs: Any) -> None:
    """`tf.train.Checkpoint` does not look inside the stack's list."""
    method(stack, *args, **kwargs)
    if keras.backend.backend() == "tensorflow" and _holds_ours(stack):
        for index, cell in enumerate(stack.cells):
            if isinstance(cell, keras.Layer):
                stack._track_trackable(cell, f"cell_{index}", overwrite=True)


@_around(keras.Model, "export")
def _export_stock_ops(method: Callable, model: keras.Model, /, *args: Any, **kwargs: Any) -> Any:
    """The file must run without ln-layers. Any layer may call our functions, so any model is."""
    with standard_ops():
        return method(model, *args, **kwargs)
