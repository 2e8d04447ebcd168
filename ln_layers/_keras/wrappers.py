"""Every wrapper that importing ln_layers puts around Keras' own methods.

They serve Keras' layers that hold ours. Apart from `export`, they hand any other layer's arguments
on unread, so they outlast a change to Keras' signatures.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import keras
from keras.layers import RNN, Bidirectional, StackedRNNCells

from ln_layers._keras import fused_loop, legacy_h5, recurrence, state_dicts, structure, wide_state
from ln_layers._keras.base import NativeLayer
from ln_layers._keras.cell_base import CellBase, cells_in
from ln_layers._migrations import bare_weights, converted_rnns
from ln_layers._standard import exporting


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
            setattr(cls, name, wrapped(getattr(cls, name), wrapper))
        return wrapper

    return install


def _holds_ours(layer: keras.Layer) -> bool:
    return any(isinstance(inner, NativeLayer) for inner in structure.parts(layer))


def _is_adopted(layer: keras.Layer) -> bool:
    return bool(getattr(layer, "_holds_ln_layers", False))


# A user's cell may create its layers only when it is built. Ours prepare themselves.
@_around(RNN, "__init__", "build", when=lambda rnn: not isinstance(rnn, NativeLayer))
def _adopt_an_rnn(method: Callable, rnn: RNN, /, *args: Any, **kwargs: Any) -> None:
    method(rnn, *args, **kwargs)
    if _holds_ours(rnn):
        rnn._holds_ln_layers = True
        recurrence.prepare(rnn)


@_around(RNN, "call", when=_is_adopted)
def _call(
    _: Callable,
    rnn: RNN,
    sequences: Any,
    initial_state: Any = None,
    mask: Any = None,
    training: Any = False,
) -> Any:
    return recurrence.call(rnn, fused_loop.cells_of(rnn), sequences, initial_state, mask, training)


@_around(RNN, "compute_mask", when=_is_adopted)
def _reverse_the_mask(method: Callable, rnn: RNN, /, *args: Any, **kwargs: Any) -> Any:
    return recurrence.in_the_outputs_order(rnn, method(rnn, *args, **kwargs))


@_around(Bidirectional, "__init__", "build")
def _adopt_both_ways(method: Callable, both: Bidirectional, /, *args: Any, **kwargs: Any) -> None:
    """Keras 3.16 would drop the mask, and round c to 16 bits."""
    method(both, *args, **kwargs)
    if _holds_ours(both):
        both._holds_ln_layers = both.supports_masking = True
        wide_state.prepare(both)


@_around(Bidirectional, "__init__")
def _keep_the_weights(method: Callable, both: Bidirectional, /, *args: Any, **kwargs: Any) -> None:
    """Keras rebuilds the forward layer from its config, so imported weights would turn random."""
    method(both, *args, **kwargs)
    given = args[0] if args else kwargs.get("layer")
    if not (_is_adopted(both) and isinstance(given, RNN) and cells_in(given)):
        return
    copy = both.forward_layer
    if isinstance(given.cell, CellBase) and given.cell.built and not copy.cell.built:
        copy.cell.build((None, given.cell._features))
    if given.weights and all(w._value is not None for w in (*given.weights, *copy.weights)):
        copy.set_weights(given.get_weights())


@_around(Bidirectional, "compute_mask", when=_is_adopted)
def _mask_the_outputs_alone(method: Callable, both: Bidirectional, /, _: Any, mask: Any) -> Any:
    """Keras' own fails on a stateful layer that returns its states."""
    mask = keras.tree.flatten(mask)[0] if both.return_sequences else None
    return mask if both.merge_mode else (mask, mask)


def _checkpoint_the_cells(method: Callable, stack: Any, /, *args: Any, **kwargs: Any) -> None:
    """`tf.train.Checkpoint` does not look inside the stack's list."""
    method(stack, *args, **kwargs)
    for index, cell in enumerate(stack.cells if _holds_ours(stack) else []):
        if isinstance(cell, keras.Layer):
            stack._track_trackable(cell, f"cell_{index}", overwrite=True)


if keras.backend.backend() == "tensorflow":
    _around(StackedRNNCells, "__init__", "build")(_checkpoint_the_cells)
if keras.backend.backend() == "torch":
    _around(keras.Layer, "_save_to_state_dict", when=cells_in)(state_dicts.save)
    _around(keras.Layer, "_load_from_state_dict", when=cells_in)(state_dicts.load)


@_around(keras.Model, "load_weights", when=cells_in)
def _load_weights(method: Callable, model: keras.Model, /, *args: Any, **kwargs: Any) -> None:
    load = functools.partial(method, model, *args, **kwargs)
    with legacy_h5.checked(model, *args, **kwargs):
        try:
            load()
        except ValueError:
            if not converted_rnns.load_under_the_old_names(load, structure.places(model)):
                raise


@_around(keras.Model, "set_state_tree", when=cells_in)
def _set_state_tree(method: Callable, model: keras.Model, state_tree: dict) -> None:
    bare_weights.check_tree(state_tree, cells_in(model))
    method(model, state_tree)


@_around(keras.Model, "export")
def _export_stock_ops(method: Callable, model: keras.Model, /, *args: Any, **kwargs: Any) -> Any:
    """The file must run without ln-layers. Any layer may call our functions, so any model is."""
    with exporting.exporting():
        return method(model, *args, **kwargs)
