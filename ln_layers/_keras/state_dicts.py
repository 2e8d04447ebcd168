"""On PyTorch a Keras layer has a `state_dict`, which names each variable in it by its path."""

from collections.abc import Callable, Iterator
from typing import Any

import keras

from ln_layers import _form, _migrations
from ln_layers._keras import structure
from ln_layers._keras.cell_base import CellBase


def _cells(layer: keras.Layer, prefix: str) -> Iterator[tuple[CellBase, str]]:
    """Each built cell, and the key of its form."""
    for cell in structure.layers(layer):
        if isinstance(cell, CellBase) and cell.built:
            yield cell, f"{prefix}form:{cell.kernel.path.replace('.', '_')}"


def save(method: Callable, layer: keras.Layer, state: dict, prefix: str, *args: Any) -> None:
    method(layer, state, prefix, *args)
    for cell, key in _cells(layer, prefix):
        state[key] = cell.kernel.value.new_tensor(cell._form())


def load(method: Callable, layer: keras.Layer, state: dict, prefix: str, *args: Any) -> None:
    """Checks each form, and adds the untrained weights that the file lacks."""
    for cell, key in _cells(layer, prefix):
        values = dict(_migrations.WHEN_ABSENT)
        if key in state:
            values["carry"] = _form.check(cell._spec, state.pop(key))
        start = f"{prefix}_torch_params."
        for role, value in values.items():
            weight = cell._variable(role)
            if weight is not None and start + cell.kernel.path in state:
                state.setdefault(start + weight.path, weight.value.new_full(weight.shape, value))
        if not cell._spec.has_carry:  # The form has said all that this would.
            state.pop(
                start + cell.kernel.path.removesuffix("kernel") + "state_carry/normalized", None
            )
    method(layer, state, prefix, *args)
