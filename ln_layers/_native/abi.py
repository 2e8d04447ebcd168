"""The structs of ops/ln_ops.h and cells/ln_cells.h, for ctypes."""

import ctypes
from ctypes import c_double, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

from ln_layers._spec import tables

# Each in the order of its C values.
DTYPES = ("float32", "float64", "float16", "bfloat16")
ZONEOUTS = (None, "scalar", "each")
RECURRENCES = ("stepwise", "resident", "auto", "repeatable")


class _Sized(ctypes.Structure):
    """Fills in its own `size`."""

    def __init__(self, *values: Any, **named: Any) -> None:
        super().__init__(ctypes.sizeof(self), *values, **named)


def _struct(name: str, *groups: tuple[Any, str]) -> Any:
    fields = [(field, kind) for kind, names in groups for field in names.split()]
    return type(name, (_Sized,), {"_fields_": [("size", c_size_t), *fields]})


Runtime = _struct(
    "LnRuntime",
    (c_void_p, "run_tasks pool"),
    (c_int32, "threads"),
    (c_void_p, "stream workspace"),
    (c_size_t, "workspace_bytes"),
)
NormProblem = _struct(
    "LnNormProblem", (c_int32, "dtype rms"), (c_int64, "outer width inner"), (c_double, "epsilon")
)
NormForward = _struct("LnNormForwardTensors", (c_void_p, "x residual gamma beta y sum stats"))
NormBackward = _struct("LnNormBackwardTensors", (c_void_p, "dy x gamma stats dx dgamma dbeta"))
_C_TYPES = {"int32_t": c_int32, "int64_t": c_int64, "double": c_double}
CellProblem = _struct(
    "LnCellProblem", *((_C_TYPES[ctype], name) for name, (ctype, _) in tables.OPTIONS.items())
)
CellTensors = _struct(
    "LnCellTensors", *((c_void_p, " ".join(tables.slots(name))) for name in tables.TENSORS)
)

# The tensors struct of each kernel, whose C function is ln_<name>_v2.
TENSORS = {
    "norm_forward": NormForward,
    "norm_backward": NormBackward,
    "step_forward": CellTensors,
    "step_backward": CellTensors,
    "sequence_forward": CellTensors,
    "sequence_backward": CellTensors,
    "layer_forward": CellTensors,
    "layer_backward": CellTensors,
    "int8_forward": CellTensors,
}


def declared(library: ctypes.CDLL) -> ctypes.CDLL:
    """The library, with the result types that are not int."""
    for text in (
        "target",
        "last_error",
        "recurrence_report",
        "last_recurrence",
        "bfloat16_instructions",
    ):
        getattr(library, f"ln_{text}").restype = ctypes.c_char_p
    for name in TENSORS:
        getattr(library, f"ln_{name}_v2_workspace").restype = c_size_t
    library.ln_sequence_prepare_workspace.restype = c_size_t
    return library
