"""Keras loads a legacy `.h5` file as bare lists, so this first compares the cells' forms."""

import contextlib
import json
import warnings
from collections.abc import Iterator
from typing import Any

import keras

from ln_layers import _migrations
from ln_layers._keras import structure
from ln_layers._keras.cell_base import CellBase, cells_in
from ln_layers._keras.cell_parts import snapshot
from ln_layers._migrations import bare_weights
from ln_layers._spec import CellSpec, form

_FORM = "norm_placement use_bias normalize_input projection_units normalize_carry cell_clip".split()  # noqa: SIM905


@contextlib.contextmanager
def checked(
    model: keras.Model, filepath: Any, skip_mismatch: bool = False, **kwargs: Any
) -> Iterator[None]:
    """Goes around `load_weights`, and takes its arguments."""
    path, kept = str(filepath), []
    if path.endswith((".h5", ".hdf5")) and not path.endswith(".weights.h5"):
        for cell, error in _misfits(model, filepath, bool(kwargs.get("by_name"))):
            if not skip_mismatch:
                raise ValueError(f"{cell.path}: {error}")
            warnings.warn(f"Skipping {cell.path}: {error}", stacklevel=5)
            kept += snapshot(cell.weights)
    try:
        yield
    finally:
        for weight, value in kept:
            weight.assign(value)


def _misfits(model: keras.Model, filepath: Any, by_name: bool) -> list[tuple[CellBase, Any]]:
    """Each cell that must not be loaded, and why. The layers are paired as Keras pairs them."""
    import h5py

    with h5py.File(filepath, "r") as file:
        config = json.loads(file.attrs.get("model_config", "{}")).get("config", {})
        layers = config.get("layers", []) if isinstance(config, dict) else config
        configs = {layer["config"].get("name"): layer for layer in layers if "config" in layer}
        root = file.get("model_weights", file)
        stored = {
            layer: [(name, root[layer][name].shape) for name in _names(root[layer], "weight_names")]
            for layer in _names(root, "layer_names")
        }
    names, ours = [n for n in stored if stored[n]], [each for each in model.layers if each.weights]
    if by_name:
        pairs = [(layer.name, layer) for layer in ours if layer.name in names]
    else:
        pairs = list(zip(names, ours, strict=True)) if len(names) == len(ours) else []
    found: dict[CellBase, Any] = {}
    for name, layer in pairs:
        cells = cells_in(layer)
        found |= dict(_other_weights(layer, cells, stored[name]))
        found |= dict(_other_forms(layer, cells, list(_specs(configs.get(name)))))
    return list(found.items())


def _names(group: Any, key: str) -> list[str]:
    """A long list is stored in numbered pieces."""
    keys = [k for k in (key, *(f"{key}{i}" for i in range(len(group.attrs)))) if k in group.attrs]
    return [n.decode() if isinstance(n, bytes) else n for k in keys for n in group.attrs[k]]


def _other_weights(layer: keras.Layer, cells: list[CellBase], stored: list) -> Iterator[tuple]:
    """By their shapes and their norms' names, which even a file with no config has."""
    weights = layer.trainable_weights + layer.non_trainable_weights
    if len(weights) != len(stored):  # Keras refuses or skips the whole layer.
        names = [name for name, _ in stored]
        yield from bare_weights.short_cells(cells, names, len(weights) - len(stored))
        return
    owners = {id(weight): cell for cell in cells for weight in cell.weights}
    for weight, (name, shape) in zip(weights, stored, strict=True):
        if (cell := owners.get(id(weight))) is not None:
            if tuple(weight.shape) != shape:
                yield cell, f"{weight.name} has shape {weight.shape}, and was stored with {shape}"
            for part, setting in cell._foreign_names():
                if name.split("/")[-2:-1] == [part]:
                    yield cell, form.mismatch(part, setting)


def _specs(config: Any) -> Iterator[CellSpec]:
    """Of each cell in a stored config, in order: ours, a subclass's or Addons'."""
    if isinstance(config, dict):
        if config.keys() >= {"units", "norm_gamma_initializer", "norm_epsilon"}:
            if "unit_forget_bias" in config:  # Addons' LSTM has no choice of carry.
                yield CellSpec.of(
                    "lstm", {"normalize_carry": True} | _migrations.cell_config(config)
                )
            else:
                yield CellSpec.of("gru", _migrations.cell_config(config))
            return
        config = list(config.values())
    for part in config if isinstance(config, list) else ():
        yield from _specs(part)


def _difference(theirs: CellSpec, ours: CellSpec) -> ValueError | None:
    for option in "family", *_FORM:
        if (stored := getattr(theirs, option)) != (own := getattr(ours, option)):
            return form.mismatch(f"{option}={stored!r}", f"{option}={own!r}")
    if theirs.has_offset != ours.has_offset:
        return form.mismatch(*(f"input_offset={spec.input_offset!r}" for spec in (theirs, ours)))
    return None


def _other_forms(layer: keras.Layer, cells: list[CellBase], specs: list) -> Iterator[tuple]:
    in_order = len(specs) == len(cells)
    # A user's layer may list its cells in any order, or only some of them.
    if not all(structure.is_from_library(type(each)) for each in structure.layers(layer)):
        if not in_order:
            return
        in_order = False
    for index, cell in enumerate(cells):
        errors = [_difference(spec, cell._spec) for spec in ([specs[index]] if in_order else specs)]
        if errors and all(errors):
            yield cell, errors[0]
