"""One step of each cell, after its two matrix products."""

from collections.abc import Callable
from typing import NamedTuple

from ln_layers._backends import Backend
from ln_layers._problem import CellOptions, NormOptions, StepInputs, Tensor, wide
from ln_layers._standard.norm import norm


class Math(NamedTuple):
    """What a cell with other activations replaces. It passes the fused norm."""

    activation: Callable[[Tensor], Tensor]
    gate: Callable[[Tensor], Tensor]
    norm: Callable[[Backend, Tensor, Tensor, Tensor, NormOptions], Tensor]


def _lstm(xp: Backend, math: Math, s: StepInputs, options: CellOptions) -> list[Tensor]:
    i, f, g, o = xp.split(s.xw + s.hu + s.params["bias"], 4)
    raw = math.gate(f) * s.states[1] + math.gate(i) * math.activation(g)
    gamma, beta = s.params["state_gamma"], s.params["state_beta"]
    normed = math.norm(xp, raw, gamma, beta, NormOptions((-1,), options.epsilon))
    return [math.gate(o) * math.activation(normed), normed if options.normalize_carry else raw]


def _gru(xp: Backend, math: Math, s: StepInputs, _: CellOptions) -> list[Tensor]:
    a_z, a_r, a_n = xp.split(s.xw + s.params["bias"][0], 3)
    u_z, u_r, u_n = xp.split(s.hu + s.params["bias"][1], 3)
    z = math.gate(a_z + u_z)
    return [z * s.states[0] + (1 - z) * math.activation(a_n + math.gate(a_r + u_r) * u_n)]


# Each is given the products after their norms.
EQUATIONS = {"lstm": _lstm, "gru": _gru}


def step(
    xp: Backend, inputs: StepInputs, options: CellOptions, math: Math | None = None
) -> list[Tensor]:
    """The new states."""
    math, dtype, params = (
        math or Math(xp.tanh, xp.sigmoid, norm),
        xp.dtype(inputs.xw),
        inputs.params,
    )
    a, u, *states = [xp.cast(t, wide(dtype)) for t in (inputs.xw, inputs.hu, *inputs.states)]
    last_axis = NormOptions((-1,), options.epsilon)
    if options.normalize_input:
        a = math.norm(xp, a, params["input_gamma"], None, last_axis)
    u = math.norm(xp, u, params["recurrent_gamma"], None, last_axis)
    new = EQUATIONS[options.cell](xp, math, StepInputs(states, params, a, u), options)
    if inputs.zoneout is not None:
        kept = xp.cast(inputs.zoneout, wide(dtype))
        new[0] = kept * states[0] + (1 - kept) * new[0]
    return [xp.cast(state, dtype) for state in new]
