"""On PyTorch a Keras layer has a `state_dict`, which names each variable in it by its path."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras

from ln_layers import _migrations
from ln_layers._keras.cell_base import CellBase, cells_in
from ln_layers._spec import form


def _cells(layer: keras.Layer, prefix: str) -> Iterator[tuple[CellBase, str]]:
    """Each built cell, and the key of its form."""
    for cell in cells_in(layer):
        if cell.built:
            yield cell, f"{prefix}form:{cell.kernel.path.replace('.', '_')}"


def save(method: Callable, layer: keras.Layer, state: dict, prefix: str, *args: Any) -> None:
    method(layer, state, prefix, *args)
    for cell, key in _cells(layer, prefix):
        state[key] = cell._gate_norms()[0].gamma.value.new_tensor(cell._form())


def _ending(keys: Iterable[str], path: str) -> list[str]:
    """A variable has a key under each layer that holds it."""
    return [key for key in keys if key.endswith(f"_torch_params.{path}")]


def load(method: Callable, layer: keras.Layer, state: dict, prefix: str, *args: Any) -> None:
    """Checks each form, and adds the untrained weights that the file lacks."""
    import torch

    # Keras' own method would register every variable once more, under new keys.
    named = torch.nn.Module.named_parameters(layer, remove_duplicate=False)
    keys = [prefix + name for name, _ in named]
    for cell, key in _cells(layer, prefix):
        values = dict(_migrations.WHEN_ABSENT)
        if key in state:
            values["carry"] = form.check(cell._spec, state.pop(key))
        if f"{prefix}_torch_params.{cell.kernel.path}" not in state:
            continue
        for role, value in values.items():
            if (weight := cell._variable(role)) is not None:
                for name in _ending(keys, weight.path):
                    state.setdefault(name, weight.value.new_full(weight.shape, value))
        if not cell._spec.has_carry:  # The form has said all that this would.
            carry = cell.kernel.path.removesuffix("kernel") + "state_carry/normalized"
            for name in _ending(state, carry):
                del state[name]
    method(layer, state, prefix, *args)
