"""The problem that a kernel is given, and the shape of each of its tensors, as in the C headers."""

import ctypes
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ln_layers._native import abi
from ln_layers._spec import tables
from ln_layers._spec.tables import KINDS
from ln_layers._spec.types import wide


class Kernel(NamedTuple):
    """One call, apart from its tensors."""

    name: str  # a key of abi.TENSORS
    options: tuple[tuple[str, Any], ...]
    outputs: tuple[str, ...]


class Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    batch_axis: int | None = None  # An output without one is a sum over the batch.


Problem = dict[str, Any]
_READ_IN_PYTHON = "cell", "optional_guard"


def _name_each(layouts: dict[str, Layout]) -> dict[str, Layout]:
    return {name: layout for names, layout in layouts.items() for name in names.split()}


def _norm(options: Problem, given: Mapping[str, Layout]) -> tuple[Problem, dict[str, Layout]]:
    (shape, dtype, _), first, end = given["x"], options.pop("first"), options.pop("end")
    outer, width, inner = shape[:first], shape[first:end], shape[end:]
    sizes = {"outer": math.prod(outer), "width": math.prod(width), "inner": math.prod(inner)}
    layouts = {
        "x residual y sum dy dx": Layout(shape, dtype, 0 if outer else None),
        "gamma beta dgamma dbeta": Layout(width, wide(dtype)),
        "stats": Layout((2, *outer, *inner), wide(dtype), 1 if outer else None),
    }
    return {**options, **sizes, "dtype": abi.DTYPES.index(dtype)}, _name_each(layouts)


def _cell(options: Problem, given: Mapping[str, Layout]) -> tuple[Problem, dict[str, Layout]]:
    kind, (grid, dtype, _) = KINDS[options["cell"]], given["x" if "x" in given else "xw"]
    batch, units = given[f"states{len(kind.states) - 1}"].shape
    time_major, sequence = options.get("time_major"), len(grid) == 3
    steps = grid[0 if time_major else 1] if sequence else 0
    zoneout = ("each" if given["zoneout"].shape else "scalar") if "zoneout" in given else None
    projection = given["projection_kernel"].shape[1] if "projection_kernel" in given else 0
    projection = given["projection_scales"].shape[0] if "projection_scales" in given else projection
    sizes = {"B": batch, "S": steps, "H": units, "G": kind.gates * units, "Y": projection or units}
    dtypes = {"T": dtype, "P": wide(dtype), "flag": "bool", "int8": "int8"}
    # Programs that were stored by 0.4 pass a c of 16 bits.
    wide_state = "states1" in given and given["states1"].dtype != dtype
    dtypes["C"] = dtypes["P" if wide_state else "T"]
    record = kind.record_width(units, projection, wide_state)
    sizes = tables.with_blocks(sizes | {"F": grid[-1], "L": steps, "W": record})
    grid_axes = ("SB" if time_major else "BS") if sequence else "B"

    def layout(slot: str, axes: str) -> Layout:
        axes = axes.replace("Bs", "BS" if options.get("return_sequences") else "B")
        axes = "" if (slot, zoneout) == ("zoneout", "scalar") else axes.replace("BS", grid_axes)
        batch_axis = axes.index("B") if "B" in axes else None
        shape = tables.shape(axes, sizes)
        # As bytes, or a NaN check would read what masked steps leave unwritten.
        if slot == "saved":
            return Layout((*shape[:-1], shape[-1] * int(dtype[-2:]) // 8), "uint8", batch_axis)
        return Layout(shape, dtypes[tables.letter(slot)], batch_axis)

    problem = {
        **{name: value for name, value in options.items() if name not in _READ_IN_PYTHON},
        "kind": list(KINDS).index(options["cell"]),
        "dtype": abi.DTYPES.index(dtype),
        "zoneout": abi.ZONEOUTS.index(zoneout),
        "batch": batch,
        "steps": steps,
        "units": units,
        "projection": projection,
        "features": grid[-1] * ("x" in given),
        "wide_state": wide_state,
    }
    return problem, {slot: layout(slot, axes) for slot, axes in tables.axes(kind).items()}


def _struct(kernel: Kernel) -> Any:
    return abi.NormProblem if kernel.name.startswith("norm") else abi.CellProblem


def describe(kernel: Kernel, given: Mapping[str, Layout]) -> tuple[Problem, dict[str, Layout]]:
    """The problem's fields, and every tensor's layout. The kernels get bare pointers, so this
    also checks the inputs against theirs.
    """
    measure = _norm if kernel.name.startswith("norm") else _cell
    problem, layouts = measure(dict(kernel.options), given)
    if unknown := problem.keys() - {name for name, _ in _struct(kernel)._fields_}:
        raise ValueError(
            f"{kernel.name} has no option {min(unknown)!r}, got {problem[min(unknown)]!r}. If a "
            "later release stored this program, upgrade ln-layers"
        )
    for name, (shape, dtype, _) in given.items():
        wanted = layouts[name]
        if (shape, dtype) != (wanted.shape, wanted.dtype):
            raise ValueError(
                f"{name} must be {wanted.dtype} with shape {wanted.shape}, got {dtype} with shape "
                f"{shape}"
            )
    return problem, layouts


def as_struct(kernel: Kernel, problem: Problem) -> Any:
    return _struct(kernel)(**problem)


def workspace_bytes(library: Any, kernel: Kernel, problem: Problem) -> int:
    function = getattr(library, f"ln_{kernel.name}_v2_workspace")
    return int(function(ctypes.byref(as_struct(kernel, problem))))
