"""The cells' default initial values, and warnings of settings that cannot work."""

import warnings

import numpy as np

from ln_layers._kinds import KINDS

# With a gamma of 1 the recurrence is chaotic, and with zero offsets a zero-padded step gives every
# norm zero variance, so each multiplies the gradient by 1 / sqrt(ε).
RECURRENT_GAMMA = 0.1
OFFSET_STDDEV = 0.1
INPUT_OFFSET_STDDEV = 1.0

_FEW_FEATURES = 16


def warn_of_units(cell: str, name: str, units: int) -> None:
    if KINDS[cell].state_norm and units <= 2:
        left = "a constant" if units == 1 else "only which of its two values is larger"
        warnings.warn(
            f"{name}={units} is too few: the norm of the cell state leaves {left}, so the layer "
            "cannot learn. Use more, and a Dense layer after it for a small output.",
            stacklevel=4,
        )


def warn_of_epsilon(name: str, epsilon: float, dtype: str) -> None:
    if epsilon < np.finfo("float64" if dtype == "float64" else "float32").tiny:
        warnings.warn(
            f"{name}={epsilon!r} gives NaN from a zero state, whose product has no variance. Use a "
            "positive value, such as the default.",
            stacklevel=4,
        )


def warn_of_features(name: str, features: int, normalize_input: bool, offset: bool | None) -> None:
    if features >= _FEW_FEATURES or not normalize_input or offset is not None:
        return
    seen, lost = f"{features} input features", "the size of each step's input"
    if features == 1:
        seen, lost = "one input feature", "all but that feature's sign"
    warnings.warn(
        f"{name} has {seen}, and normalising the projection loses {lost}. For raw measurements, "
        "pass input_offset=True or normalize_input=False. Pass input_offset=False to silence this.",
        stacklevel=3,
    )
