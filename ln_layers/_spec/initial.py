"""The weights' default initial values, and the reasons for them.

`recurrent_kernel` is orthogonal, and the other matrices are Glorot's, times `matrix_scale`. A front
end passes `custom` if the user chose a bias, a gamma, a beta or an activation.
"""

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


# An input of few features is likely a measurement, whose size matters beyond the training range.
# So such a cell starts with its norms nearly linear, and keeps amplitude. Text learns worse so.
_FEW_FEATURES = 15
# LN(x W + o) is linear in x while x W is small beside o.
_SMALL_KERNEL = 0.1
# The rest is the LSTM's. A large x shrinks LN(o). With a gamma of this size against the sign of
# each element, that opens every output gate, and gives back some of what the norms and tanh took.
_OUTPUT_GAMMA = 1.5
# With its gate further open, h needs less of the tanh's range.
_OUTPUT_BIAS = 1.0
# Ballast is units with a large constant c that h does not show, beside which the variance in the
# state's norm hardly depends on the signal. These are their gates' biases. A higher forget bias
# would take so long to settle that a long stream differed from a short window.
_BALLAST_BIASES = 9, 2, 9, -9
_UNITS_PER_BALLAST_PAIR = 32
_FEWEST_UNITS = 8  # that can spare a pair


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


def _keeps_amplitude(spec: CellSpec, features: int, custom: bool) -> bool:
    """Its values work only together, and are made for the default form and activations."""
    form = spec.norm_placement == "products" and not spec.normalize_carry
    parts = spec.use_bias and spec.normalize_input and spec.has_offset and not custom
    # An input as wide as the output is likely the layer below, whose signal is already small.
    few = features <= _FEW_FEATURES and features < spec.state_widths[0]
    return form and parts and few and spec.units >= _FEWEST_UNITS


def matrix_scale(spec: CellSpec, role: str, features: int, custom: bool = False) -> float:
    small = role == "kernel" and _keeps_amplitude(spec, features, custom)
    return _SMALL_KERNEL if small else 1.0


def of(spec: CellSpec, role: str, features: int, custom: bool = False) -> Normal:
    """Of any role but the matrices."""
    shape, rule = spec.shapes(features)[role], _rule(spec)
    amplitude = _keeps_amplitude(spec, features, custom)
    if amplitude and role == "input_gamma":
        return Normal(_input_gamma(spec, features).ravel())
    if amplitude and role == "state_gamma":
        # The deviation that the ballast gives c, so that the norm's slope is 1.
        settled = 1 + np.exp(_BALLAST_BIASES[1])  # 1 / (1 − σ(f))
        return Normal(np.full(shape, settled * np.sqrt(len(_ballast(spec)) / spec.units)))
    if role.endswith("gamma"):
        return Normal(np.full(shape, rule.recurrent_gamma if role == "recurrent_gamma" else 1.0))
    if role == "input_offset":
        return Normal(_input_offset(spec, features).astype("float32").ravel())
    mean = _bias(spec, features, amplitude) if role == "bias" else np.zeros(shape)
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


def _normalised_offset(spec: CellSpec, features: int) -> np.ndarray:
    offset = _input_offset(spec, features)
    return (offset - offset.mean()) / np.sqrt(offset.var() + max(spec.norm_epsilon, 1e-30))


def _input_gamma(spec: CellSpec, features: int) -> np.ndarray:
    """[gates, units], of a cell that keeps amplitude."""
    offset = _normalised_offset(spec, features)
    gamma = np.ones(offset.shape)
    if spec.family == "lstm":
        gamma[3] = np.copysign(_OUTPUT_GAMMA, -offset[3])
    return gamma


def _ballast(spec: CellSpec) -> np.ndarray:
    """Its units, which are taken evenly from the fast and the slow."""
    count = 2 * max(1, round(spec.units / _UNITS_PER_BALLAST_PAIR))
    return (2 * np.arange(count) + 1) * spec.units // (2 * count)


def _bias(spec: CellSpec, features: int, amplitude: bool) -> np.ndarray:
    kind, keeping = KINDS[spec.kind], _keeping(spec)
    bias = np.zeros(spec.shapes(features)["bias"]).reshape(-1, spec.units)  # a row for each gate
    bias[int(kind.family == "lstm")] = keeping
    if spec.normalize_carry:
        return bias
    if kind.family == "lstm":
        bias[0] = -keeping  # The input gate lets in what the forget gate lets go.
    if kind.family == "lstm" and amplitude:
        bias[3], ballast = _OUTPUT_BIAS, _ballast(spec)
        bias[:, ballast] = np.array(_BALLAST_BIASES)[:, None]
        bias[2, ballast[1::2]] *= -1  # Each pair leaves the norm's mean alone.
    if kind.placement == "products" and spec.has_offset and spec.normalize_input:
        # A zero input then gives zero, so the offset pushes no gate towards saturation.
        gamma = _input_gamma(spec, features) if amplitude else 1
        bias[: kind.gates] -= gamma * _normalised_offset(spec, features)
    return bias
