"""The time loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ln_layers._spec.backend import Ops
from ln_layers._spec.types import (
    CellOptions,
    LayerInputs,
    SequenceInputs,
    SequenceOptions,
    StepInputs,
    Tensor,
    wide,
)
from ln_layers._standard import cells
from ln_layers._standard.guard import Guard


class Results(NamedTuple):
    y: Tensor
    last_states: list[Tensor]
    # With `handles`, each step's left operands, under the names that the kernels give them.
    operands: dict[str, Tensor]


def is_one(size: Any) -> bool:
    """Whether it is 1 in every run of the program."""
    return isinstance(size, int) and size == 1


def with_input_product(xp: Ops, inputs: LayerInputs) -> SequenceInputs:
    """x W for all steps at once, which is zero at the masked ones."""
    shared: dict[str, Any] = dict(zip(inputs._fields, inputs, strict=True))
    x, kernel = without_masked_steps(xp, shared.pop("x"), inputs.mask), shared.pop("kernel")
    return SequenceInputs(xw=xp.matmul(x, kernel), **shared)


def without_masked_steps(xp: Ops, x: Tensor, mask: Tensor) -> Tensor:
    """A zero gradient is not enough to keep a NaN there out of the kernel's gradient."""
    if mask is None:
        return x
    return xp.where(xp.reshape(mask, [xp.size(x, 0), xp.size(x, 1), 1]), x, 0.0)


def sequence(
    xp: Ops,
    inputs: SequenceInputs,
    cell: CellOptions,
    options: SequenceOptions,
    math: cells.Math | None = None,
    handles: dict[str, Tensor] | None = None,
) -> Results:
    """`handles` holds zeros that are added to the products "hu" and "projected".

    The native gradient op returns those products' gradients and their left operands, so
    differentiating it needs both.
    """

    def swapped(value: Tensor) -> Tensor:
        return value if options.time_major else xp.transpose(value, [1, 0, 2])

    def ordered(value: Tensor) -> Tensor:
        return xp.flip(value, 0) if options.reverse else value

    def widened(value: Tensor) -> Tensor:
        return None if value is None else xp.cast(value, wide(dtype))

    # In 16 bits a slow unit would stall, and so would the sum of a kernel's gradient.
    dtype, state_dtypes = xp.dtype(inputs.xw), [xp.dtype(state) for state in inputs.states]
    factors = "recurrent_kernel", "projection_kernel", "dropout"
    inputs = inputs._replace(**{name: widened(getattr(inputs, name)) for name in factors})
    timed = _timed(xp, inputs) | {name: widened(value) for name, value in (handles or {}).items()}
    timed["xw"] = cells.input_side(xp, inputs._replace(xw=timed["xw"]), cell, math)
    timed = {name: ordered(swapped(value)) for name, value in timed.items()}
    # The last state is as wide as the cell, which a projected h is not.
    widths = [xp.size(inputs.recurrent_kernel, 0)] * len(inputs.states)
    if inputs.projection_kernel is not None:
        widths[-1] = xp.size(inputs.projection_kernel, 0)
    batch = xp.size(timed["xw"], 1)
    initial = [
        widened(xp.reshape(s, [batch, n])) for s, n in zip(inputs.states, widths, strict=True)
    ]
    given, last = _scan(xp, inputs._replace(states=initial), cell, options, math, timed)
    history, *unprojected = given or [last[0][None]]

    outputs = history
    if "live" in timed:
        # Once a row has had a live step, its previous output is its state.
        live = timed["live"]
        shown = live if options.zero_masked_output else xp.cumsum(xp.cast(live, "int32"), 0) > 0
        outputs = xp.where(shown if given else shown[-1:], history, 0.0)
    # The sum is over one step, or over none for an empty sequence.
    y = swapped(outputs) if options.return_sequences else xp.sum(outputs[-1:], 0)
    y = xp.cast(y, dtype)
    last = [xp.cast(state, own) for state, own in zip(last, state_dtypes, strict=True)]
    if not handles:
        return Results(y, last, {})
    h_in = xp.concat([initial[0][None], history], 0)[:-1]
    for name in timed.keys() & {"live", "carries"}:
        h_in = xp.where(timed[name], h_in, 0.0)
    if inputs.dropout is not None:
        h_in = h_in * inputs.dropout
    operands = {"h_in": h_in}
    for output in unprojected:
        operands["projection_in"] = (
            xp.where(timed["live"], output, 0.0) if "live" in timed else output
        )
    return Results(y, last, {k: xp.cast(swapped(ordered(v)), dtype) for k, v in operands.items()})


def _timed(xp: Ops, inputs: SequenceInputs) -> dict[str, Tensor]:
    """The tensors that have a value for each step, all of rank 3."""
    timed = {"xw": inputs.xw}
    # The flags are reshaped, because that fails on a wrong size, where indexing would broadcast.
    flags = [xp.size(inputs.xw, 0), xp.size(inputs.xw, 1), 1]
    if inputs.mask is not None:
        timed["live"] = xp.reshape(inputs.mask, flags)
        timed["xw"] = xp.where(timed["live"], inputs.xw, 0.0)
    if inputs.reset is not None:
        timed["carries"] = ~xp.reshape(inputs.reset, flags)
    if inputs.zoneout is not None and xp.shape(inputs.zoneout) != ():
        timed["zoneout"] = inputs.zoneout
    return timed


def _scan(
    xp: Ops,
    inputs: SequenceInputs,
    cell: CellOptions,
    options: SequenceOptions,
    math: cells.Math | None,
    timed: dict[str, Tensor],
) -> tuple[list[Tensor], list[Tensor]]:
    """What each step gave, and the last states.

    A step gives its h, unless an export needs only the last. If the projection has a handle, it
    also gives what was projected.
    """
    guard = Guard(xp, options.max_gradient_growth, options.optional_guard)

    def run_cell(step: StepInputs) -> list[Tensor]:
        return cells.recurrent_side(xp, step, cell, math)

    def advance(states: list[Tensor], now: dict[str, Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        def multiply(left: Tensor, kernel: Tensor, handle: str) -> Tensor:
            product = xp.matmul(math.factor(xp, left) if math and math.factor else left, kernel)
            return product + now[handle] if handle in now else product

        if "carries" in now:
            states = [xp.where(now["carries"], state, 0.0) for state in states]
        left = states[0] if inputs.dropout is None else states[0] * inputs.dropout
        hu = multiply(left, inputs.recurrent_kernel, "hu")
        zoneout = now.get("zoneout", inputs.zoneout)
        step = StepInputs(states, inputs.params, now["xw"], hu, zoneout, carry=inputs.carry)
        if inputs.projection_kernel is None:
            return run_cell(step), []
        new, output = cells.projected_step(
            xp, run_cell, step, lambda m: multiply(m, inputs.projection_kernel, "projected")
        )
        return new, [output] if "projected" in now else []

    def unless_masked(new: list[Tensor], old: list[Tensor], now: dict[str, Tensor]) -> list[Tensor]:
        if "live" not in now:
            return new
        return [xp.where(now["live"], n, o) for n, o in zip(new, old, strict=True)]

    def plain(states: list[Tensor], now: dict[str, Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        new, unprojected = advance(states, now)
        new = unless_masked(new, states, now)
        return new, [new[0], *unprojected][:outputs]

    def guarded(carry: list[Tensor], now: dict[str, Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        *states, ledger = carry
        ledger, *limited = guard.limit(ledger, states)
        new, unprojected = advance(limited, now)
        new = unless_masked(new, states, now)
        ledger, output = guard.admit(ledger, new[:1])
        return [*new, ledger], [output, *unprojected]

    def loop(body: Callable, carry: list[Tensor], outputs: int) -> tuple:
        if not is_one(xp.size(timed["xw"], 0)):
            others = inputs.recurrent_kernel, inputs.projection_kernel, inputs.dropout
            closed = *inputs.params.values(), *others, inputs.zoneout, inputs.carry
            return xp.scan(body, carry, timed, outputs, [t for t in closed if t is not None])
        carry, given = body(carry, {name: value[0] for name, value in timed.items()})
        return carry, [output[None] for output in given]

    outputs = (options.return_sequences or not xp.is_exporting()) + ("projected" in timed)
    if not guard.growth:
        last, history = loop(plain, inputs.states, outputs)
        return history, last
    h = inputs.states[0]
    ledger = xp.zeros([xp.size(h, 0), 1], wide(xp.dtype(h)), like=h)
    (*last, ledger), (y, *unprojected) = loop(guarded, [*inputs.states, ledger], max(outputs, 1))
    ledger, *last = guard.admit(ledger, last)
    y, *last = guard.first_pass_only(ledger, [y, *last])
    return [y, *unprojected], last
