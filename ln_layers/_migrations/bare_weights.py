"""State trees and legacy `.h5` files of 0.3 or earlier, or of Addons, lack untrained weights.

They do not say what wrote them, so they cannot be migrated, and get the upgrade step.
"""

from collections.abc import Iterator

import keras

from ln_layers import _migrations

_CURES = {
    "input_offset": "0.1 or 0.2, give each LSTM normalize_carry=True, and all input_offset=False",
    "carry": "0.3, give each LSTM normalize_carry=True",
}


def _later_weights(cell: keras.Layer) -> Iterator[tuple[str, str]]:
    """The path of each, and what to say if it is absent."""
    for role in _migrations.WHEN_ABSENT:
        if (weight := cell._variable(role)) is not None:
            cure = f"If it is from Addons or ln-layers {_CURES[role]}"
            yield weight.path, f"lacks {weight.path!r}. {cure}"


def check_tree(state_tree: dict, cells: list) -> None:
    """Keras would pass over what is missing."""
    if "non_trainable_variables" not in state_tree:  # One with none at all is meant so.
        return
    paths = {"/".join(path[1:]) for path, _ in keras.tree.flatten_with_path(state_tree)}
    for cell in cells:
        if cell.built and cell.kernel.path in paths:
            for path, problem in _later_weights(cell):
                if path not in paths:
                    raise ValueError(f"state_tree {problem}")


def short_cells(cells: list, names: list[str], shortfall: int) -> list[tuple[keras.Layer, str]]:
    """Those that explain why a layer's stored `names` are too few, where Keras would only count."""
    owners = {part for name in names for part in name.split("/")}
    found = [
        (cell, f"the file {problem}")
        for cell in cells
        for path, problem in _later_weights(cell)
        if path.split("/")[-2] not in owners
    ]
    # Of two for one cell, the first one's cure covers both.
    return found[::-1] if len(found) == shortfall else []
