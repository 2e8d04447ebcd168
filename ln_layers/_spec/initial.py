"""The weights' default initial values. docs/rnn.md gives the measurements behind them."""

from typing import NamedTuple

import numpy as np

from ln_layers._spec import CellSpec
from ln_layers._spec.tables import KINDS


class _Rule(NamedTuple):
    # With a gamma of 1 the recurrence is chaotic.
    recurrent_gamma: float
    # With zero betas, a zero-padded step gives every norm zero variance, so each multiplies the
    # gradient by 1 / sqrt(ε). Large ones drown the input of a deep stack.
    beta_deviation: float
    # The offset's deviation is this over the root of the features, and at most the second number.
    # A larger one drowns an input of a few features.
    offset: tuple[float, float]
    # The range of the biases of the gate that keeps the state, which then lasts about exp(bias)
    # steps. The slow units remember, and the fast ones let a deep stack start. In a long stream, a
    # slower unit of an LSTM would go on growing, and disturb the others through the norm.
    keeping: tuple[float, float]


_RULES = {"lstm": _Rule(0.03, 0.03, (4, 1), (-7, 5)), "gru": _Rule(0.1, 0.1, (3, 0.5), (-4, 2))}
# The norm rescales a normalised carry at each step, so no bias can make it last.
_NORMALISED_CARRY = _Rule(0.1, 0.1, (3, np.inf), (1, 1))
# Where h U shares a norm with x W, no gamma damps it alone. Its elements start near 0.15 at any
# width, and the recurrence is chaotic on a small input unless the input's offset outweighs them.
_SHARED_NORM_OFFSET = 0.25


class Normal(NamedTuple):
    mean: np.ndarray
    deviation: float = 0.0


def _rule(spec: CellSpec) -> _Rule:
    return _NORMALISED_CARRY if spec.normalize_carry else _RULES[spec.family]


def _keeping(spec: CellSpec) -> np.ndarray:
    (low, high), share = _rule(spec).keeping, np.linspace(0, 1, spec.units)
    if spec.family == "lstm":
        # Most go near the ends. A unit in between blurs its input, and yet keeps nothing for long.
        share = (1 - np.cos(np.pi * share)) / 2
    return low + (high - low) * share


def of(spec: CellSpec, role: str, features: int) -> Normal:
    """Of any role but the matrices. `recurrent_kernel` is orthogonal, and the others Glorot's."""
    shape, rule = spec.shapes(features)[role], _rule(spec)
    if role.endswith("gamma"):
        return Normal(np.full(shape, rule.recurrent_gamma if role == "recurrent_gamma" else 1.0))
    if role == "input_offset":
        return Normal(_input_offset(spec, features).astype("float32").ravel())
    mean = _bias(spec, features) if role == "bias" else np.zeros(shape)
    return Normal(mean.reshape(shape), 0.0 if role == "carry" else rule.beta_deviation)


def _input_offset(spec: CellSpec, features: int) -> np.ndarray:
    """[gates, units]. Beside it, the norm of `x W + o` keeps the size of `x`.

    It is the same in every layer of this shape, so copying the trained weights copies the function.
    """
    kind, (scale, largest), root = KINDS[spec.kind], _rule(spec).offset, features**0.5
    values = np.random.RandomState(0).normal(size=(kind.gates, spec.units))
    if kind.placement != "products":
        return values * max(2 / root, _SHARED_NORM_OFFSET)
    values *= min(scale / root, largest)
    if kind.family == "lstm":
        # The state's norm erases a size that enters before it, so all of it is in the output gate.
        values[:3] = 0
    if spec.normalize_carry:
        # No unit is fast, so a deep stack starts only if a small input shuts the forget gate.
        values[1] = -2 / root
    return values


def _bias(spec: CellSpec, features: int) -> np.ndarray:
    kind, keeping = KINDS[spec.kind], _keeping(spec)
    bias = np.zeros(spec.shapes(features)["bias"]).reshape(-1, spec.units)  # a row for each gate
    bias[int(kind.family == "lstm")] = keeping
    if spec.normalize_carry:
        return bias
    if kind.family == "lstm":
        bias[0] = -keeping  # The input gate lets in what the forget gate lets go.
    if kind.placement == "products" and spec.has_offset and spec.normalize_input:
        # A zero input then gives zero, so the offset pushes no gate towards saturation.
        offset = _input_offset(spec, features)
        deviation = np.sqrt(offset.var() + max(spec.norm_epsilon, 1e-30))
        bias[: kind.gates] -= (offset - offset.mean()) / deviation
    return bias
