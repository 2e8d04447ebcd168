"""The cells' default initial values, and warnings of settings that cannot work."""

import warnings
from typing import Any

import numpy as np

from ln_layers._tables import KINDS

# With a gamma of 1 the recurrence is chaotic, and with zero offsets a zero-padded step gives every
# norm zero variance, so each multiplies the gradient by 1 / sqrt(ε).
RECURRENT_GAMMA = 0.1
OFFSET_STDDEV = 0.1
# Where h U shares a norm with x W, no gamma damps it alone. Its elements start near 0.15 at any
# width, and the recurrence is chaotic on a small input unless the input's offset outweighs them.
SHARED_NORM_OFFSET = 0.25
# The bound of max_gradient_growth="auto".
GRADIENT_GROWTH = 1000.0


def initial_gamma(name: str) -> float:
    return RECURRENT_GAMMA if name == "recurrent_gamma" else 1.0


def has_offset(input_offset: bool | str, normalize_input: bool) -> bool:
    """With no norm on the input, a fixed offset would only shift the bias."""
    return input_offset is True or (bool(input_offset) and normalize_input)


def input_offset(cell: str, features: int, units: int) -> np.ndarray:
    """The `o` of `LN(x W + o)`. Beside it, the norm keeps the size of `x`.

    It is the same in every layer of this shape, so copying the trained weights copies the function.
    """
    kind, deviation = KINDS[cell], 2 / features**0.5
    if kind.placement != "products":
        deviation = max(deviation, SHARED_NORM_OFFSET)
    values = np.random.RandomState(0).normal(0, deviation, (kind.gates, units))
    if kind.state_norm and kind.placement == "products":
        # That norm erases a size that enters before it, so the LSTM's is all in its output gate.
        # A small input also closes the forget gate somewhat, which lets a deep stack start.
        values[:3], values[3] = [[0], [-deviation], [0]], 1.5 * values[3]
    return values.ravel().astype("float32")


def guard(max_gradient_growth: float | str | None) -> dict[str, Any]:
    """The fields of `SequenceOptions` for a layer's argument."""
    if isinstance(max_gradient_growth, str):
        return {"max_gradient_growth": GRADIENT_GROWTH, "optional_guard": True}
    return {"max_gradient_growth": max_gradient_growth or 0.0}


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
