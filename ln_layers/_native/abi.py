"""The structs of ops/ln_ops.h and cells/ln_cells.h, for ctypes.

It imports nothing from the package, so that the kernels can be checked where Keras is absent.
"""

import ctypes
from ctypes import c_double, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

# Each in the order of its C values.
DTYPES = ("float32", "float64", "float16", "bfloat16")
ZONEOUTS = (None, "scalar", "each")
RECURRENCES = ("stepwise", "resident", "auto", "repeatable")
FORMS = ("a_b", "a_bt", "at_b")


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
    (c_void_p, "product product_state"),
)
NormProblem = _struct(
    "LnNormProblem", (c_int32, "dtype rms"), (c_int64, "outer width inner"), (c_double, "epsilon")
)
NormForward = _struct("LnNormForwardTensors", (c_void_p, "x residual gamma beta y sum stats"))
NormBackward = _struct("LnNormBackwardTensors", (c_void_p, "dy x gamma stats dx dgamma dbeta"))
CellProblem = _struct(
    "LnCellProblem",
    (c_int32, "kind dtype normalize_input normalize_carry zoneout allow_tf32"),
    (c_int64, "batch units"),
    (c_double, "epsilon"),
    (c_int64, "steps"),
    (c_int32, "time_major reverse zero_masked_output return_sequences"),
    (c_double, "max_gradient_growth"),
    (c_int64, "recurrence"),
)
CellTensors = _struct(
    "LnCellTensors",
    (c_void_p, "xw hu recurrent_kernel h c zoneout dropout mask reset"),
    (c_void_p, "input_gamma recurrent_gamma bias state_gamma state_beta"),
    (c_void_p, "y new_h new_c saved_products saved_h saved_c dy dnew_h dnew_c"),
    (c_void_p, "dxw dhu h_in dh dc"),
    (c_void_p, "dinput_gamma drecurrent_gamma dbias dstate_gamma dstate_beta"),
)
MatmulProblem = _struct(
    "LnMatmulProblem", (c_int32, "dtype form"), (c_int64, "masked rows a_columns c_columns")
)
MatmulTensors = _struct("LnMatmulTensors", (c_void_p, "a b mask c"))

# The tensors struct of each kernel, whose C function is ln_<name>_v2.
TENSORS = {
    "norm_forward": NormForward,
    "norm_backward": NormBackward,
    "step_forward": CellTensors,
    "step_backward": CellTensors,
    "sequence_forward": CellTensors,
    "sequence_backward": CellTensors,
    "matmul": MatmulTensors,
}


def declared(library: ctypes.CDLL) -> ctypes.CDLL:
    """The library, with the result types that are not int."""
    for text in ("target", "last_error", "recurrence_report", "last_recurrence"):
        getattr(library, f"ln_{text}").restype = ctypes.c_char_p
    for name in TENSORS:
        getattr(library, f"ln_{name}_v2_workspace").restype = c_size_t
    return library
