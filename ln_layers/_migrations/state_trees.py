"""A state tree of 0.3 or earlier lacks untrained weights, which Keras would pass over."""

from collections.abc import Callable
from typing import Any

import keras

from ln_layers import _migrations
from ln_layers._keras import structure
from ln_layers._keras.cell_base import CellBase

# A tree does not say what wrote it, so it cannot be migrated.
_CURES = {
    "input_offset": "0.1 or 0.2, give each LSTM normalize_carry=True, and all input_offset=False",
    "carry": "0.3, give each LSTM normalize_carry=True",
}


def set_state_tree(method: Callable, model: keras.Model, /, state_tree: dict) -> Any:
    if "non_trainable_variables" in state_tree:  # One with none at all is meant so.
        paths = {"/".join(path[1:]) for path, _ in keras.tree.flatten_with_path(state_tree)}
        for cell in structure.layers(model):
            if isinstance(cell, CellBase) and cell.built and cell.kernel.path in paths:
                for role in _migrations.WHEN_ABSENT:
                    if (weight := cell._variable(role)) is not None and weight.path not in paths:
                        raise ValueError(
                            f"state_tree lacks {weight.path!r}. If it is from ln-layers "
                            f"{_CURES[role]}"
                        )
    return method(model, state_tree)
