"""Up to 0.3, `convert` changed the class of an `RNN` of our cells, and files hold those classes.

Keras finds a layer's weights in a file by its class' name.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import keras
from keras.layers import RNN

from ln_layers import _migrations
from ln_layers._keras import structure


class _Stored(RNN):
    @classmethod
    def from_config(cls, config: dict[str, Any]) -> RNN:
        return super().from_config(_migrations.rnn_config(config))


def _registered(registered_name: str, class_name: str) -> type:
    made = type(class_name, (_Stored,), {"__module__": "ln_layers"})
    keras.saving.register_keras_serializable("ln_layers", registered_name)(made)
    return made


_LAYERS = "LayerNormLSTM", "LayerNormGRU"
_FOR_CELL = {f"{name}Cell": _registered(f"Converted{name}", name) for name in _LAYERS}
for _name in "ConvertedStackedRNN", *(f"Listed{name}" for name in _LAYERS):
    _registered(_name, "RNN")


@contextlib.contextmanager
def _under_their_old_names(model: keras.Model) -> Iterator[bool]:
    """Gives the RNNs the class names that `convert` gave them. Yields whether there are any."""
    rnns = [
        layer
        for layer, places in structure.places(model).items()
        if type(layer) is RNN
        and type(layer.cell).__name__ in _FOR_CELL
        and not any(place.in_custom and place.listed for place in places)
    ]
    for rnn in rnns:
        rnn.__class__ = _FOR_CELL[type(rnn.cell).__name__]
    try:
        yield bool(rnns)
    finally:
        for rnn in rnns:
            rnn.__class__ = RNN


def load_weights(method: Callable, model: keras.Model, /, *args: Any, **kwargs: Any) -> Any:
    """Tries the old names if today's fail."""
    try:
        return method(model, *args, **kwargs)
    except ValueError:
        with _under_their_old_names(model) as renamed, contextlib.suppress(ValueError):
            if renamed:
                return method(model, *args, **kwargs)
        raise
