"""The first-use check: before a kernel is trusted, it must match float64 standard ops.

It applies to every card, and to a CPU on a platform whose real hardware the tests have not met.

A card's kernel has variants for its dtype, kind of cell and size. So each is checked when a call
first wants it, with that call's size and settings, forward and backward, with masks and noise too.
Only that call's card is touched, since a framework may then take most of its memory.

Of the two loops, this meets the one that the call will. The resident one is otherwise chosen only
by its trial, which first compares it with the stepwise one.
"""

import functools
import platform
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ln_layers._native import threads
from ln_layers._spec import CellSpec, int8
from ln_layers._spec.backend import Backend, Device
from ln_layers._spec.tables import KINDS
from ln_layers._spec.types import (
    CellOptions,
    Int8Inputs,
    LayerInputs,
    NormOptions,
    SequenceInputs,
    SequenceOptions,
    StepInputs,
    Tensor,
    wide,
)
from ln_layers._standard import cells, norm, sequence
from ln_layers._standard import int8 as standard_int8

CPU_IS_TRUSTED = (sys.platform, platform.machine()) == ("linux", "x86_64")
_OUT_OF_MEMORY = re.compile(r"out of memory|resource.?exhausted|ALLOC_FAILED|\bOOM\b", re.I)
# Of each result's largest value: in 16 bits, rounding alone reaches about 0.7 of these.
_TOLERANCE = {"float64": 1e-10, "float32": 5e-5, "float16": 4e-3, "bfloat16": 3e-2}
_STEPS, _FEATURES, _EPSILON, _CLIP = 4, 11, 0.1, 0.5
_WIDEST_NORM = 1 << 16  # Every kernel splits a row of this width, as it does any wider one.


class Use(NamedTuple):
    """What decides which variant of a kernel a call runs."""

    part: str
    kind: str = "lstm"
    width: int = 8  # the units, or what a norm spans
    projection: int = 0
    rows: int = 6
    inner: bool = False  # whether axes follow a norm's
    normalize_input: bool = True
    clipped: bool = False
    time_major: bool = False
    zero_masked_output: bool = False
    return_sequences: bool = True
    brief: bool = False  # whether to leave out half of the cases, each of which JAX must compile

    @property
    def sequence_axes(self) -> tuple[int, int]:
        return (_STEPS, self.rows) if self.time_major else (self.rows, _STEPS)

    @staticmethod
    def of_norm(width: int | None, inner: bool) -> "Use":
        """The norm's kernels change at powers of two. A width of None stands for all of them."""
        rounded = 8 if width else 0
        while width and rounded < min(width, _WIDEST_NORM):  # `torch.compile` has no `bit_length`.
            rounded *= 2
        return Use("norm", width=rounded, inner=inner)

    @staticmethod
    def of_step(spec: CellSpec) -> "Use":
        # A norm of a few values magnifies rounding past the tolerance. 8 more run the same code.
        use = Use("step", spec.kind, spec.units + 8 * (spec.units < 8))
        return use._replace(normalize_input=spec.normalize_input, clipped=bool(spec.cell_clip))

    @staticmethod
    def of_layer(problem: Mapping[str, Any]) -> "Use":
        """From the fields of a layer call's problem."""
        units = problem["units"] + 8 * (problem["units"] < 8)
        use = Use("layer", list(KINDS)[problem["kind"]], units, problem["projection"])
        flags = "normalize_input", "time_major", "zero_masked_output", "return_sequences"
        settings: dict[str, Any] = {name: bool(problem[name]) for name in flags}
        return use._replace(clipped=bool(problem["cell_clip"]), **settings)

    def on_cpu(self) -> "Use":
        """A CPU's sizes and settings share their code. These are ragged, and fill two threads."""
        if self.part == "norm":
            return Use("norm", width=256 if self.inner else 1024, inner=self.inner, brief=True)
        part = "layer" if self.part == "sequence" else self.part
        return Use(part, self.kind, 90, 70 * bool(self.projection), rows=21, brief=True)


class _Case(NamedTuple):
    function: Callable  # of a backend, whether to use the kernel, and the tensors
    arrays: list[np.ndarray]
    parameters: list[np.ndarray]  # and an LSTM's c: all that has the wide dtype


def _norm(xp: Backend, native: bool, *tensors: Tensor, rms: bool) -> Tensor:
    """The layer norm has a residual, and so the two cover both of the forward kernels."""
    (x, *residual, gamma, beta), options = tensors, NormOptions((1,), _EPSILON, rms)
    if native:
        return xp.native.norm(x, (residual or [None])[0], gamma, beta, options)[0]
    return norm.norm(xp, xp.add_n([x, *residual]), gamma, beta, options)


def _cell(
    xp: Backend, native: bool, *tensors: Tensor, use: Use, options: bool, clip: float = 0.0
) -> Tensor:
    """`options` turns on all that `use` does not settle."""
    kind, given = KINDS[use.kind], iter(tensors)
    h, xw, recurrent = next(given), next(given), next(given)
    projection = next(given) if use.projection else None
    kernel = next(given) if use.part == "layer" else None
    states = [h, *(next(given) for _ in range(len(kind.states) - 1))]
    params = dict(zip(kind.parameter_shapes(1, use.normalize_input), given, strict=False))
    offset = next(given)
    cell = CellOptions(use.kind, _EPSILON, use.normalize_input, False, clip)
    carry = xp.convert(1.0, xp.dtype(offset), xw) if options and kind.state_norm else None
    rng, shape = np.random.default_rng(1), (*xp.shape(xw)[:-1], use.projection or use.width)

    def drawn(chance: float, dtype: str, *sizes: int) -> Tensor:
        values = (rng.random(sizes) < chance).astype("float32")
        return xp.cast(xp.convert(values, like=xw), dtype) if options else None

    def joined(results: list[Tensor]) -> Tensor:
        return xp.concat([xp.cast(result, xp.dtype(offset)) for result in results], 1)

    zoneout = drawn(0.3, xp.dtype(xw), *shape)
    if use.part == "step":
        step = StepInputs(states, params, xw, recurrent, zoneout, offset, carry)
        return joined(xp.native.step(step, cell) if native else cells.step(xp, step, cell))
    dropout = drawn(0.7, xp.dtype(xw), use.rows, shape[-1])
    flags = (drawn(chance, "bool", *use.sequence_axes) for chance in (0.75, 0.25))
    inputs = SequenceInputs(states, params, xw, recurrent, zoneout, dropout, *flags)
    inputs = inputs._replace(input_offset=offset, projection_kernel=projection, carry=carry)
    loop = SequenceOptions(
        use.time_major, options, use.zero_masked_output, use.return_sequences, float(options)
    )
    if kernel is not None:  # Then `xw` is the layer's x.
        whole = LayerInputs(states, params, xw, kernel, *inputs[3:])
        inputs = inputs if native else sequence.with_input_product(xp, whole)
    if not native:
        y, last, _ = sequence.sequence(xp, inputs, cell, loop)
    elif kernel is None:
        y, last = xp.native.sequence(inputs, cell, loop, True)
    else:
        y, last = xp.native.layer(whole, cell, loop, True)
    return joined([xp.reshape(y, [use.rows, -1]), *last])


def _int8(xp: Backend, native: bool, zeros: Tensor, use: Use) -> Tensor:
    """These layers have no gradient, so their inputs are constants, and both sides are float32."""
    rng, kind, features = np.random.default_rng(0), KINDS[use.kind], int8.FEWEST_FEATURES + 1

    def drawn(*shape: int) -> np.ndarray:
        return rng.normal(0, 0.3, shape).astype("float32")

    def tensors(arrays: dict[str, np.ndarray]) -> dict[str, Tensor]:
        return {name: xp.convert(array, like=zeros) for name, array in arrays.items()}

    arrays = {"x": drawn(*use.sequence_axes, features)}
    for role, depth in ("kernel", features), ("recurrent_kernel", use.width):
        arrays |= int8.encode(role, drawn(depth, kind.gates * use.width))
    states = tensors({name: drawn(use.rows, use.width) for name in kind.states})
    params = {name: drawn(*shape) for name, shape in kind.parameter_shapes(use.width, True).items()}
    inputs = Int8Inputs([*states.values()], tensors(params), **tensors(arrays))
    cell = CellOptions(use.kind, _EPSILON, True, False, 0.0)
    loop = SequenceOptions(return_sequences=False)
    if native:
        y = xp.native.layer(inputs, cell, loop, False)[0]
    else:
        whole, math = standard_int8.decoded(xp, inputs, cells.Math.usual(xp))
        y = sequence.sequence(xp, sequence.with_input_product(xp, whole), cell, loop, math).y
    return xp.cast(y, xp.dtype(zeros)) + zeros


def _cases(use: Use) -> Iterator[_Case]:
    rng = np.random.default_rng(0)

    def eighths(*shape: int, scale: float = 1, centre: float = 0) -> np.ndarray:
        """Every dtype holds these exactly."""
        return centre + rng.integers(-8, 9, shape, "int8") * np.float32(scale / 8)

    if use.part == "int8":
        yield _Case(functools.partial(_int8, use=use), [np.zeros((use.rows, use.width))], [])
        return
    if use.part == "norm":
        for width in [use.width] if use.width else [1 << power for power in (5, 10, 14, 16)]:
            # An odd width moves an element at a time, as does a row at an odd address.
            variants = (width, False), (width - 1, True), (width, True), (width - 1, False)
            for own, rms in variants[:2] if use.brief else variants:
                shape = min(max(_WIDEST_NORM // own, 3), 70), own, *[3] * use.inner
                arrays = [eighths(*shape) for _ in range(2 - rms)]
                yield _Case(functools.partial(_norm, rms=rms), arrays, [eighths(own), eighths(own)])
        return
    kind, gates = KINDS[use.kind], KINDS[use.kind].gates * use.width
    widths = kind.state_widths(use.width, use.projection)
    h, *c = [eighths(use.rows, width) for width in widths]
    arrays, is_layer = [h], use.part == "layer"
    if use.part == "step":
        arrays += [eighths(use.rows, gates) for _ in range(2)]
    else:
        # Small enough that the recurrence damps rounding errors.
        scale = 2.0 ** -(max(widths).bit_length() // 2)
        arrays.append(eighths(*use.sequence_axes, _FEATURES if is_layer else gates))
        arrays.append(eighths(widths[0], gates, scale=scale))
        arrays += [eighths(use.width, use.projection, scale=scale)] if use.projection else []
        arrays += [eighths(_FEATURES, gates, scale=0.5)] if is_layer else []
    shapes = kind.parameter_shapes(use.width, use.normalize_input) | {"offset": (gates,)}
    parameters = {name: eighths(*shape, scale=0.5, centre=0.25) for name, shape in shapes.items()}
    cell = functools.partial(_cell, use=use)
    for options in [True] if use.brief else [False, True]:
        yield _Case(functools.partial(cell, options=options), arrays, [*c, *parameters.values()])
    if use.clipped:
        # The gradient jumps at the bound, so no unit may be near enough for rounding to matter.
        parameters["state_gamma"] = eighths(use.width, scale=_CLIP / 16)
        parameters["state_beta"] = np.resize([1.5, -0.5, -1.5, 0.5], use.width) * _CLIP
        yield _Case(
            functools.partial(cell, options=True, clip=_CLIP), arrays, [*c, *parameters.values()]
        )


_lock, _thread = threading.Lock(), threading.local()
_verdicts: dict[tuple, str | None] = {}


def obstacle(xp: Backend, use: Use, dtype: str, on: Device) -> str | None:
    """What went wrong, or None. Running out of memory raises, and the next use checks again."""
    key = xp.NAME, use, dtype, on
    if key not in _verdicts:
        # First use is often inside a trace, a tape or a scope, and a new thread is in none.
        with _lock:
            if key not in _verdicts:
                _verdicts[key] = threads.start(_check, xp, use, dtype, on)()
    return _verdicts[key]


def _check(xp: Backend, use: Use, dtype: str, on: Device) -> str | None:
    # TF32 rounds a product's factors to as many bits as float16 has.
    multiplies = on.kind == "cuda" and use.part in ("sequence", "layer")
    rounds = multiplies and dtype == "float32" and xp.native.allows_tf32()
    # With 8 bits, the two sides may round a factor near a tie to different codes.
    tolerance = _TOLERANCE["bfloat16" if use.part == "int8" else "float16" if rounds else dtype]
    faults = (_check_case(xp, case, dtype, on, tolerance) for case in _cases(use))
    _thread.is_checking = True
    try:
        return next(filter(None, faults), None)
    finally:
        _thread.is_checking = False


def is_checking() -> bool:
    """Whether the calling thread is making a test call."""
    return getattr(_thread, "is_checking", False)


def _check_case(xp: Backend, case: _Case, dtype: str, on: Device, tolerance: float) -> str | None:
    arrays, evaluate = case.arrays + case.parameters, xp.native.evaluate
    dtypes = [dtype] * len(case.arrays) + [wide(dtype)] * len(case.parameters)
    place = "the CPU" if on.kind == "cpu" else on.name
    # On the same device, since JAX may have been told to use no other.
    standard = functools.partial(case.function, xp, False)
    expected = evaluate(standard, arrays, ["float64"] * len(arrays), on._replace(compiled=False))
    try:
        actual = evaluate(functools.partial(case.function, xp, True), arrays, dtypes, on)
    except Exception as error:  # Each framework has its own classes.
        message = str(getattr(error, "message", error)).strip()
        if _OUT_OF_MEMORY.search(f"{type(error).__name__} {message}"):
            raise
        first_line = re.sub(r"\{\{.*?\}\} ?|\[Op:.*", "", message.partition("\n")[0]).strip()
        return f"a test call on {place} failed ({first_line})"
    for found, wanted in zip(actual, expected, strict=True):
        # The floor is for results that cancel to nothing, as some do with one unit.
        if not np.abs(found.astype(float) - wanted).max() <= tolerance * max(
            abs(wanted).max(), 0.1
        ):
            return f"a test call on {place} gave the wrong answer"
    return None
