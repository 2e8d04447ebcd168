"""A whole layer in an exported program, which may be given a sequence of no steps.

ONNX's loops and reshapes fail on one. So it gets a step of zeros, whose results are dropped.
"""

from typing import Any

from ln_layers._spec.backend import Ops
from ln_layers._spec.types import CellOptions, LayerInputs, SequenceOptions, Tensor
from ln_layers._standard import cells, sequence


def layer(
    xp: Ops,
    inputs: LayerInputs,
    cell: CellOptions,
    options: SequenceOptions,
    math: cells.Math | None,
) -> tuple[Tensor, list[Tensor]]:
    """The outputs and the last states."""
    time, options = 1 - options.time_major, options._replace(max_gradient_growth=0.0)
    steps, added = xp.size(inputs.x, time), xp.missing_steps(inputs.x, time)

    def run(given: LayerInputs) -> tuple[Tensor, list[Tensor]]:
        results = sequence.sequence(xp, sequence.with_input_product(xp, given), cell, options, math)
        return results.y, results.last_states

    def first(count: Any, value: Tensor) -> Tensor:
        return value[:, :count] if time else value[:count]

    def padded(value: Tensor) -> Tensor:
        if value is None or not (rank := len(xp.shape(value) or ())):
            return value
        shape = [1 if axis == time else xp.size(value, axis) for axis in range(rank)]
        longer = xp.concat([value, xp.zeros(shape, xp.dtype(value), like=value)], time)
        return first(steps + added, longer)

    def unless_added(value: Tensor, otherwise: Tensor) -> Tensor:
        return xp.concat([value[None], xp.cast(otherwise, xp.dtype(value))[None]], 0)[added]

    if added is None:
        return run(inputs)
    timed = {name: padded(getattr(inputs, name)) for name in ("x", "mask", "reset", "zoneout")}
    y, last = run(inputs._replace(**timed))
    last = [unless_added(new, old) for new, old in zip(last, inputs.states, strict=True)]
    if not options.return_sequences:
        return unless_added(y, 0 * y), last
    return first(steps, y), last
