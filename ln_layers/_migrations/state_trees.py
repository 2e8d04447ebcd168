"""A state tree of 0.3 or earlier lacks untrained weights, which Keras would pass over."""

import keras

from ln_layers import _migrations

# A tree does not say what wrote it, so it cannot be migrated.
_CURES = {
    "input_offset": "0.1 or 0.2, give each LSTM normalize_carry=True, and all input_offset=False",
    "carry": "0.3, give each LSTM normalize_carry=True",
}


def check(state_tree: dict, cells: list) -> None:
    if "non_trainable_variables" not in state_tree:  # One with none at all is meant so.
        return
    paths = {"/".join(path[1:]) for path, _ in keras.tree.flatten_with_path(state_tree)}
    for cell in cells:
        for role in _migrations.WHEN_ABSENT if cell.built and cell.kernel.path in paths else ():
            if (weight := cell._variable(role)) is not None and weight.path not in paths:
                raise ValueError(
                    f"state_tree lacks {weight.path!r}. If it is from ln-layers {_CURES[role]}"
                )
