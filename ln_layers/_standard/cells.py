"""One step of each cell, after its two matrix products."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ln_layers._spec.backend import Ops
from ln_layers._spec.tables import KINDS
from ln_layers._spec.types import CellOptions, NormOptions, SequenceInputs, StepInputs, Tensor, wide
from ln_layers._standard.norm import cell_norm


class Math(NamedTuple):
    """What a cell may replace. One with other activations passes the fused norm."""

    activation: Callable[[Tensor], Tensor]
    gate: Callable[[Tensor], Tensor]
    norm: Callable[[Ops, Tensor, Tensor, Tensor, NormOptions], Tensor]
    factor: Callable[[Ops, Tensor], Tensor] | None = None  # rounds the left of a loop's product

    @staticmethod
    def usual(xp: Ops) -> "Math":
        return Math(xp.tanh, xp.sigmoid, cell_norm)


class _Step(NamedTuple):
    """The equations. Each placement gives two sides, which add up to the gates' arguments.

    One norm over both products counts as the second side, and leaves no first.
    """

    xp: Ops
    math: Math
    options: CellOptions
    params: dict[str, Tensor]
    carry: Tensor

    def norm(self, x: Tensor, gamma: Tensor, beta: Tensor = None) -> Tensor:
        return self.math.norm(self.xp, x, gamma, beta, NormOptions((-1,), self.options.epsilon))

    def input_side(self, xw: Tensor) -> Tensor:
        if KINDS[self.options.cell].placement != "products":
            return xw
        beta = self.params["bias"][0] if self.options.cell == "gru" else None
        if self.options.normalize_input:
            return self.norm(xw, self.params["input_gamma"], beta)
        return xw if beta is None else xw + beta

    def products(self, a: Tensor, hu: Tensor) -> tuple[Tensor, Tensor]:
        beta = self.params["bias"][1] if self.options.cell == "gru" else self.params["bias"]
        return a, self.norm(hu, self.params["recurrent_gamma"], beta)

    def sum(self, xw: Tensor, hu: Tensor) -> tuple[None, Tensor]:
        return None, self.norm(xw + hu, self.params["gate_gamma"], self.params["bias"])

    def gates(self, xw: Tensor, hu: Tensor) -> tuple[None, Tensor]:
        each = self.xp.split(xw + hu, KINDS[self.options.cell].gates)
        normed = self.xp.concat([self.norm(gate, None) for gate in each], 1)
        return None, normed * self.params["gate_gamma"] + self.params["bias"]

    def lstm(self, a: Tensor, u: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        gate, activation = self.math.gate, self.math.activation
        i, f, g, q = self.xp.split(u if a is None else a + u, 4)
        raw = gate(f) * c + gate(i) * activation(g)
        normed = self.norm(raw, self.params["state_gamma"], self.params["state_beta"])
        if bound := self.options.cell_clip:
            normed = self.xp.clip(normed, -bound, bound)
        h = gate(q) * activation(normed)
        if self.carry is not None:
            return [h, self.xp.where(self.carry > 0.5, normed, raw)]
        return [h, normed if self.options.normalize_carry else raw]

    def gru(self, a: Tensor, u: Tensor, h: Tensor) -> list[Tensor]:
        a_z, a_r, a_n = (0, 0, 0) if a is None else self.xp.split(a, 3)
        u_z, u_r, u_n = self.xp.split(u, 3)
        z = self.math.gate(a_z + u_z)
        n = self.math.activation(a_n + self.math.gate(a_r + u_r) * u_n)
        return [n + z * (h - n)]


def _equations(xp: Ops, inputs: Any, options: CellOptions, math: Math | None) -> _Step:
    math = math or Math.usual(xp)
    return _Step(xp, math, options, inputs.params, inputs.carry)


def input_side(
    xp: Ops, inputs: StepInputs | SequenceInputs, options: CellOptions, math: Math | None = None
) -> Tensor:
    """All that depends on `xw` alone, which a sequence does for every step at once."""
    xw = xp.cast(inputs.xw, wide(xp.dtype(inputs.xw)))
    if inputs.input_offset is not None:
        xw = xw + inputs.input_offset
    return _equations(xp, inputs, options, math).input_side(xw)


def recurrent_side(
    xp: Ops, inputs: StepInputs, options: CellOptions, math: Math | None = None
) -> list[Tensor]:
    """The new states, each in the dtype of the old. `xw` is the result of `input_side`."""
    kind, dtype = KINDS[options.cell], xp.dtype(inputs.hu)
    equations = _equations(xp, inputs, options, math)
    hu, *states = [xp.cast(t, wide(dtype)) for t in (inputs.hu, *inputs.states)]
    sides = getattr(equations, kind.placement)(inputs.xw, hu)
    new = getattr(equations, kind.family)(*sides, *states)
    new[0] = _zone_out(xp, states[0], new[0], inputs.zoneout)
    return [xp.cast(state, xp.dtype(old)) for state, old in zip(new, inputs.states, strict=True)]


def step(
    xp: Ops, inputs: StepInputs, options: CellOptions, math: Math | None = None
) -> list[Tensor]:
    """The new states."""
    prepared = inputs._replace(xw=input_side(xp, inputs, options, math))
    return recurrent_side(xp, prepared, options, math)


def projected_step(
    xp: Ops, cell: Callable[[StepInputs], list], inputs: StepInputs, project: Callable
) -> tuple[list[Tensor], Tensor]:
    """An LSTM's new states, where h is project(the cell's output), and that output."""
    h, c = inputs.states
    # An LSTM reads h only through hu, so c can stand in for it.
    output, new_c = cell(inputs._replace(states=[xp.cast(c, xp.dtype(h)), c], zoneout=None))
    old, new = (xp.cast(t, wide(xp.dtype(h))) for t in (h, project(output)))
    return [xp.cast(_zone_out(xp, old, new, inputs.zoneout), xp.dtype(h)), new_c], output


def _zone_out(xp: Ops, old: Tensor, new: Tensor, weights: Tensor) -> Tensor:
    if weights is None:
        return new
    kept = xp.cast(weights, xp.dtype(new))
    return kept * old + (1 - kept) * new
