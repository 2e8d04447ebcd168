"""Up to 0.3, `convert` changed the class of an `RNN` of our cells, and files hold those classes.

Keras finds a layer's weights in a file by its class' name.
"""

from collections.abc import Callable
from typing import Any

import keras
from keras.layers import RNN

from ln_layers import _migrations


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


def load_under_the_old_names(load: Callable[[], Any], places: dict) -> bool:
    """Whether `load` works with the class names that `convert` gave the RNNs among `places`."""
    rnns = [
        layer
        for layer, held in places.items()
        if type(layer) is RNN
        and type(layer.cell).__name__ in _FOR_CELL
        and not any(place.in_custom and place.listed for place in held)
    ]
    if not rnns:
        return False
    try:
        for rnn in rnns:
            rnn.__class__ = _FOR_CELL[type(rnn.cell).__name__]
        load()
    except ValueError:
        return False
    finally:
        for rnn in rnns:
            rnn.__class__ = RNN
    return True
