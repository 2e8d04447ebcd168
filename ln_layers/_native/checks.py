"""The first-use check: before a kernel is trusted on a device, it must match standard ops there.

Each kernel and dtype is checked when it is first wanted, forward and backward, and only on the
device that wants it. A framework may take most of a card's memory once it touches that card. The
step and the sequence are checked with every kind of cell, since each kind has its own device code.
"""

import concurrent.futures
import functools
import re
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ln_layers._backend import Backend, Device
from ln_layers._standard import cells, norm, sequence
from ln_layers._tables import KINDS
from ln_layers._types import (
    CellOptions,
    NormOptions,
    SequenceInputs,
    SequenceOptions,
    StepInputs,
    Tensor,
    wide,
)

_OUT_OF_MEMORY = re.compile(r"out of memory|resource.?exhausted|ALLOC_FAILED|\bOOM\b", re.I)
# Wide enough for TF32 and 16-bit rounding. A kernel that fails is wrong by far more.
_TOLERANCE = {"float64": 1e-6, "float32": 0.02, "float16": 0.05, "bfloat16": 0.25}
_UNITS, _EPSILON = 8, 0.1


class _Case(NamedTuple):
    function: Callable  # of a backend, whether to use the kernel, and the tensors
    shapes: list[tuple[int, ...]]
    parameter_shapes: list[tuple[int, ...]]


def _norm(xp: Backend, native: bool, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    options = NormOptions((1,), _EPSILON)
    if native:
        return xp.native.norm(x, None, gamma, beta, options)[0]
    return norm.norm(xp, x, gamma, beta, options)


def _cell_inputs(kind: str, h: Tensor, xw: Tensor, recurrent: Tensor, *params: Tensor) -> tuple:
    names = KINDS[kind].parameter_shapes(_UNITS, True)
    return [h] * len(KINDS[kind].states), dict(zip(names, params, strict=True)), xw, recurrent


def _step(xp: Backend, native: bool, *tensors: Tensor, kind: str) -> Tensor:
    inputs, cell = StepInputs(*_cell_inputs(kind, *tensors)), CellOptions(kind, _EPSILON)
    return (xp.native.step(inputs, cell) if native else cells.step(xp, inputs, cell))[0]


def _sequence(
    xp: Backend, native: bool, *tensors: Tensor, kind: str, projected: bool = False
) -> Tensor:
    inputs, cell = SequenceInputs(*_cell_inputs(kind, *tensors)), CellOptions(kind, _EPSILON)
    if projected:  # By a square matrix, so that the shapes stay as they are.
        inputs = inputs._replace(projection_kernel=inputs.recurrent_kernel[:, :_UNITS])
    if native:
        return xp.native.sequence(inputs, cell, SequenceOptions(), True)[0]
    return sequence.sequence(xp, inputs, cell, SequenceOptions()).y


def _cases(part: str) -> Iterator[_Case]:
    if part == "norm":
        yield _Case(_norm, [(3, _UNITS)], [(_UNITS,)] * 2)
        return
    for name, kind in KINDS.items():
        width = kind.gates * _UNITS
        function, *products = {
            "step": (_step, (3, width), (3, width)),
            "sequence": (_sequence, (3, 2, width), (_UNITS, width)),
        }[part]
        shapes = [(3, _UNITS), *products], list(kind.parameter_shapes(_UNITS, True).values())
        yield _Case(functools.partial(function, kind=name), *shapes)
        if (part, name) == ("sequence", "lstm"):  # A projection has a loop of its own.
            yield _Case(functools.partial(_sequence, kind=name, projected=True), *shapes)


PARTS = "norm", "step", "sequence"

_lock = threading.Lock()
_verdicts: dict[tuple, str | None] = {}


def problem(xp: Backend, part: str, dtype: str, on: Device) -> str | None:
    """What went wrong, or None. Running out of memory raises, and the next use checks again."""
    key = xp.NAME, part, dtype, on
    if key not in _verdicts:
        # First use is often inside a trace, a tape or a scope, and a new thread is in none.
        with _lock, concurrent.futures.ThreadPoolExecutor(1) as pool:
            if key not in _verdicts:
                _verdicts[key] = pool.submit(_check, xp, part, dtype, on).result()
    return _verdicts[key]


def _check(xp: Backend, part: str, dtype: str, on: Device) -> str | None:
    return next(filter(None, (_check_case(xp, case, dtype, on) for case in _cases(part))), None)


def _check_case(xp: Backend, case: _Case, dtype: str, on: Device) -> str | None:
    function, shapes, parameter_shapes = case
    rng = np.random.default_rng(0)
    # Eighths, which every dtype holds exactly.
    arrays = [rng.integers(-8, 9, s).astype("float32") / 8 for s in (*shapes, *parameter_shapes)]
    dtypes = [dtype] * len(shapes) + [wide(dtype)] * len(parameter_shapes)
    exact, evaluate = [wide(dtype)] * len(arrays), xp.native.evaluate
    # On the same device, since JAX may have been told to use no other.
    standard = functools.partial(function, xp, False)
    expected = evaluate(standard, arrays, exact, on._replace(compiled=False))
    try:
        actual = evaluate(functools.partial(function, xp, True), arrays, dtypes, on)
    except Exception as error:  # Each framework has its own classes.
        message = str(getattr(error, "message", error)).strip()
        if _OUT_OF_MEMORY.search(f"{type(error).__name__} {message}"):
            raise
        first_line = re.sub(r"\{\{.*?\}\} ?|\[Op:.*", "", message.partition("\n")[0]).strip()
        return f"a test call on {on.name} failed ({first_line})"
    for found, wanted in zip(actual, expected, strict=True):
        if not np.abs(found.astype(float) - wanted).max() <= _TOLERANCE[dtype] * abs(wanted).max():
            return f"a test call on {on.name} gave the wrong answer"
    return None
