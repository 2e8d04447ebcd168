"""The time loop."""

from typing import NamedTuple

from ln_layers._backend import Ops
from ln_layers._standard import cells, guard
from ln_layers._types import (
    CellOptions,
    SequenceInputs,
    SequenceOptions,
    StepInputs,
    Tensor,
    wide,
)


class Results(NamedTuple):
    y: Tensor
    last_states: list[Tensor]
    h_in: Tensor  # each step's left operand of the recurrent product, if `hu_offset` was given


def sequence(
    xp: Ops,
    inputs: SequenceInputs,
    cell: CellOptions,
    options: SequenceOptions,
    math: cells.Math | None = None,
    hu_offset: Tensor = None,
) -> Results:
    """`hu_offset`, zeros added to the recurrent products, is a handle on their gradients.

    The native gradient op returns those and `h_in`, so differentiating it needs both.
    """

    def swapped(value: Tensor) -> Tensor:
        return value if options.time_major else xp.transpose(value, [1, 0, 2])

    def ordered(value: Tensor) -> Tensor:
        return xp.flip(value, 0) if options.reverse else value

    timed = _timed(xp, inputs, hu_offset)
    timed = {name: ordered(swapped(value)) for name, value in timed.items()}
    shape = [xp.size(timed["xw"], 1), xp.size(inputs.recurrent_kernel, 0)]
    initial = [xp.reshape(state, shape) for state in inputs.states]
    history, last = _scan(xp, inputs._replace(states=initial), cell, options, math, timed)

    outputs = history
    if "live" in timed:
        # Once a row has had a live step, its previous output is its state.
        live = timed["live"]
        shown = live if options.zero_masked_output else xp.cumsum(xp.cast(live, "int32"), 0) > 0
        outputs = xp.where(shown, history, 0.0)
    # The sum is over one step, or over none for an empty sequence.
    y = swapped(outputs) if options.return_sequences else xp.sum(outputs[-1:], 0)
    if hu_offset is None:
        return Results(y, last, None)
    h_in = xp.concat([initial[0][None], history], 0)[:-1]
    for name in timed.keys() & {"live", "carries"}:
        h_in = xp.where(timed[name], h_in, 0.0)
    if inputs.dropout is not None:
        h_in = h_in * inputs.dropout
    return Results(y, last, swapped(ordered(h_in)))


def _timed(xp: Ops, inputs: SequenceInputs, hu_offset: Tensor) -> dict[str, Tensor]:
    """The tensors that have a value for each step, all of rank 3."""
    timed = {"xw": inputs.xw}
    # Reshaping fails on a wrong size, where the ops that use these would broadcast.
    flags = [xp.size(inputs.xw, 0), xp.size(inputs.xw, 1), 1]
    if inputs.mask is not None:
        timed["live"] = xp.reshape(inputs.mask, flags)
        timed["xw"] = xp.where(timed["live"], inputs.xw, 0.0)
    if inputs.reset is not None:
        timed["carries"] = ~xp.reshape(inputs.reset, flags)
    if inputs.zoneout is not None and xp.shape(inputs.zoneout) != ():
        timed["zoneout"] = inputs.zoneout
    if hu_offset is not None:
        timed["hu_offset"] = hu_offset
    return timed


def _scan(
    xp: Ops,
    inputs: SequenceInputs,
    cell: CellOptions,
    options: SequenceOptions,
    math: cells.Math | None,
    timed: dict[str, Tensor],
) -> tuple[Tensor, list[Tensor]]:
    """h after each step, and the last states."""
    # Stock ops have every kind of derivative, which the guard's custom gradient would take away.
    growth = 0.0 if options.optional_guard else options.max_gradient_growth

    def advance(states: list[Tensor], now: dict[str, Tensor]) -> list[Tensor]:
        if "carries" in now:
            states = [xp.where(now["carries"], state, 0.0) for state in states]
        left = states[0] if inputs.dropout is None else states[0] * inputs.dropout
        hu = xp.matmul(left, inputs.recurrent_kernel)
        if "hu_offset" in now:
            hu = hu + now["hu_offset"]
        zoneout = now.get("zoneout", inputs.zoneout)
        step = StepInputs(states, inputs.params, now["xw"], hu, zoneout, inputs.input_offset)
        return cells.step(xp, step, cell, math)

    def unless_masked(new: list[Tensor], old: list[Tensor], now: dict[str, Tensor]) -> list[Tensor]:
        if "live" not in now:
            return new
        return [xp.where(now["live"], n, o) for n, o in zip(new, old, strict=True)]

    def plain(states: list[Tensor], now: dict[str, Tensor]) -> tuple[list[Tensor], Tensor]:
        new = unless_masked(advance(states, now), states, now)
        return new, new[0]

    def guarded(carry: list[Tensor], now: dict[str, Tensor]) -> tuple[list[Tensor], Tensor]:
        *states, ledger = carry
        ledger, *limited = guard.limit(xp, ledger, states, growth)
        new = unless_masked(advance(limited, now), states, now)
        ledger, output = guard.admit(xp, ledger, new[:1])
        return [*new, ledger], output

    if not growth:
        last, history = xp.scan(plain, inputs.states, timed)
        return history, last
    h = inputs.states[0]
    ledger = xp.zeros([xp.size(h, 0), 1], wide(xp.dtype(h)), like=h)
    (*last, ledger), history = xp.scan(guarded, [*inputs.states, ledger], timed)
    return history, guard.admit(xp, ledger, last)[1:]
