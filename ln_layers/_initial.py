"""The weights' default initial values. docs/rnn.md gives the measurements behind them."""

from typing import NamedTuple

import numpy as np

from ln_layers._spec import CellSpec
from ln_layers._tables import KINDS

# With a gamma of 1 the recurrence is chaotic, and with zero betas a zero-padded step gives every
# norm zero variance, so each multiplies the gradient by 1 / sqrt(ε).
_RECURRENT_GAMMA, _BETA_DEVIATION = 0.1, 0.1
# The range of the biases of the gate that keeps the state, which then lasts about exp(bias) steps.
# The slow units remember, and the fast ones let a deep stack start. In a long stream, a slower unit
# of an LSTM would go on growing, and disturb the others through the norm.
_KEEPING = {"lstm": (-3.0, 5.0), "gru": (-4.0, 2.0)}
# A larger offset drowns a GRU's input of a few features.
_LARGEST_GRU_OFFSET = 0.5
# Where h U shares a norm with x W, no gamma damps it alone. Its elements start near 0.15 at any
# width, and the recurrence is chaotic on a small input unless the input's offset outweighs them.
_SHARED_NORM_OFFSET = 0.25


class Normal(NamedTuple):
    mean: np.ndarray
    deviation: float = 0.0


def of(spec: CellSpec, role: str, features: int) -> Normal:
    """Of any role but the matrices. `recurrent_kernel` is orthogonal, and the others Glorot's."""
    shape = spec.shapes(features)[role]
    if role.endswith("gamma"):
        return Normal(np.full(shape, _RECURRENT_GAMMA if role == "recurrent_gamma" else 1.0))
    if role == "input_offset":
        return Normal(_input_offset(spec, features).astype("float32").ravel())
    mean = _bias(spec, features) if role == "bias" else np.zeros(shape)
    return Normal(mean.reshape(shape), 0.0 if role == "carry" else _BETA_DEVIATION)


def _input_offset(spec: CellSpec, features: int) -> np.ndarray:
    """[gates, units]. Beside it, the norm of `x W + o` keeps the size of `x`.

    It is the same in every layer of this shape, so copying the trained weights copies the function.
    """
    kind, deviation = KINDS[spec.kind], 2 / features**0.5
    if kind.placement != "products":
        deviation = max(deviation, _SHARED_NORM_OFFSET)
    elif kind.family == "gru":
        deviation = min(1.5 * deviation, _LARGEST_GRU_OFFSET)
    values = np.random.RandomState(0).normal(0, deviation, (kind.gates, spec.units))
    if spec.kind == "lstm":
        # The state's norm erases a size that enters before it, so all of it is in the output gate.
        values[:3], values[3] = 0, 1.5 * values[3]
        if spec.normalize_carry:
            # No unit is fast, so a deep stack starts only if a small input shuts the forget gate.
            values[1] = -deviation
    return values


def _bias(spec: CellSpec, features: int) -> np.ndarray:
    shape = spec.shapes(features)["bias"]
    bias = np.zeros(shape).reshape(-1, spec.units)  # a row for each gate
    spread = np.linspace(*_KEEPING[spec.family], spec.units)
    if spec.normalize_carry:  # Its norm rescales the memory at each step, so no bias can keep it.
        bias[1] = 1
    elif spec.family == "lstm":
        bias[0], bias[1] = -spread, spread
    else:
        bias[0] = spread
    if spec.kind == "gru" and spec.has_offset and spec.normalize_input:
        # A zero input then gives zero, so the offset pushes no gate towards saturation.
        offset = _input_offset(spec, features)
        bias[:3] -= (offset - offset.mean()) / np.sqrt(offset.var() + max(spec.norm_epsilon, 1e-30))
    return bias
