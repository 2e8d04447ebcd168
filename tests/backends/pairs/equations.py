"""A row's function in float64: tests/support/reference.py, put together as the docs describe.

Each function returns the outputs, and backward(upstream) -> the inputs' and the weights' gradients.
"""

import numpy as np

from tests.support import reference

CLIP = 1.25


def norm(row, weights, inputs, scaled_axes):
    total = sum(inputs)
    unit, unit_backward = reference.norm(
        total, axis=row.axis, epsilon=row.epsilon, rms="RMS" in row.cls
    )
    others = tuple(sorted({0, 1, 2} - set(np.atleast_1d(scaled_axes) % 3)))
    gamma, beta = (
        np.expand_dims(weights[name], others) if name in weights else absent
        for name, absent in [("gamma", 1), ("beta", 0)]
    )

    def backward(upstream):
        dy, *dtotal = upstream
        dx = unit_backward(dy * gamma)[0] + sum(dtotal)
        return [dx] * len(inputs), [{"gamma": (dy * unit).sum(others), "beta": dy.sum(others)}]

    return [unit * gamma + beta, *[total] * row.return_sum], backward


def _one_way(row, weights, x, states, **options):
    """y is in the order of computation."""
    kernel, family = weights["kernel"], "lstm" if "LSTM" in row.cls else "gru"
    kind = family if row.placement == "products" else f"{family}_{row.placement}"
    params = {n: w for n, w in weights.items() if n not in ("kernel", "recurrent_kernel", "offset")}
    params.setdefault("bias", np.zeros((2, kernel.shape[1]) if kind == "gru" else kernel.shape[1]))
    y, last, backward = reference.sequence(
        kind,
        x @ kernel + weights.get("offset", 0),
        weights["recurrent_kernel"],
        states,
        params,
        zoneout=row.zoneout,
        max_gradient_growth=1000 if row.guard == "auto" else row.guard,
        epsilon=row.epsilon,
        normalize_carry=bool(row.carry),
        cell_clip=CLIP if row.carry == "clipped" else None,
        **options,
    )

    def gradients(dy, dstates):
        d = backward(dy, dstates)
        dweights = {"kernel": np.einsum("bsf,bsg->fg", x, d["xw"]), "offset": d["xw"].sum((0, 1))}
        dweights |= {"recurrent_kernel": d["recurrent_kernel"], **d["params"]}
        return d["xw"] @ kernel.T, d["states"], dweights

    return y, last, gradients


def _episode_ends(reset, mask):
    """Each step whose next unmasked one starts an episode."""
    ends, starts_next = np.zeros_like(reset), np.zeros(len(reset), bool)
    for t in reversed(range(reset.shape[1])):
        ends[:, t] = starts_next
        starts_next = np.where(True if mask is None else mask[:, t], reset[:, t], starts_next)
    return ends


def _direction(row, weights, x, states, mask, reset, reverse, zero_masked):
    """As `_one_way`, with y as the layer returns it."""
    turned = reverse and row.direction == "both"
    if turned and reset is not None:
        reset = _episode_ends(reset, mask)
    options = {"mask": mask, "reset": reset, "reverse": reverse, "zero_masked_output": zero_masked}
    y, last, backward = _one_way(row, weights, x, states, **options)
    if row.sequences:
        order = -1 if turned else 1
        return y[:, ::order], last, lambda dy, dstates: backward(dy[:, ::order], dstates)
    is_last = (np.arange(y.shape[1]) == y.shape[1] - 1)[:, None]
    return (y * is_last).sum(1), last, lambda dy, dstates: backward(dy[:, None] * is_last, dstates)


def stack(row, cells, x, states, mask, reset, zero_masked):
    """`cells` and `states` go layer by layer, and in a layer the forward direction is first."""
    ways = {"forwards": [False], "backwards": [True], "both": [False, True]}[row.direction]
    count = len(states) // len(cells)

    def of_cell(index, values):
        return values[index * count : (index + 1) * count]

    finals, backwards = [], []
    for first in range(0, len(cells), len(ways)):
        runs = [
            _direction(row, cells[i], x, of_cell(i, states), mask, reset, reverse, zero_masked)
            for i, reverse in enumerate(ways, first)
        ]
        x = np.concatenate([y for y, _, _ in runs], -1)
        finals += [state for _, last, _ in runs for state in last]
        backwards += [backward for _, _, backward in runs]

    def backward(upstream):
        (dy, *dfinals), dstates, dcells = upstream, [], []
        for first in reversed(range(0, len(cells), len(ways))):
            parts = enumerate(np.split(dy, len(ways), -1), first)
            found = [backwards[i](part, of_cell(i, dfinals)) for i, part in parts]
            dy = sum(dx for dx, _, _ in found)
            dstates = [d for _, dfirst, _ in found for d in dfirst] + dstates
            dcells = [dweights for _, _, dweights in found] + dcells
        return [dy, *dstates], dcells

    return [x, *finals], backward


def options(row):
    """The arguments that all front ends name alike."""
    shared = {"norm_placement": row.placement, "normalize_input": row.normalize_input}
    shared |= {"input_offset": row.offset, "zoneout": row.zoneout}
    carry = {"normalized": {"normalize_carry": True}, "clipped": {"cell_clip": CLIP}}
    guard = {} if row.guard == "auto" else {"max_gradient_growth": row.guard}
    return shared | carry.get(row.carry, {}) | guard
