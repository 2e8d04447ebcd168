"""The C interface as version 0.1 had it. Never change these structs."""

import ctypes
from ctypes import c_double, c_int32, c_int64, c_size_t, c_void_p

from tests.support import abi


def _struct(name, *groups):
    fields = [(field, kind) for kind, names in groups for field in names.split()]
    return type(name, (ctypes.Structure,), {"_fields_": fields})


Context = _struct(
    "Context",
    (c_void_p, "run_tasks pool"),
    (c_int32, "threads"),
    (c_void_p, "stream workspace"),
    (c_size_t, "workspace_bytes"),
    (c_void_p, "product product_state"),
)
Norm = _struct(
    "Norm", (c_int32, "dtype rms"), (c_int64, "outer width inner"), (c_double, "epsilon")
)
NormForward = _struct("NormForward", (c_void_p, "x residual gamma beta y sum stats"))
NormBackward = _struct("NormBackward", (c_void_p, "dy x gamma stats dx dgamma dbeta"))
Cell = _struct(
    "Cell",
    (c_int32, "kind dtype normalize_input normalize_carry zoneout"),
    (c_int64, "batch units"),
    (c_double, "epsilon"),
)
Params = _struct("Params", (c_void_p, "input_gamma recurrent_gamma bias state_gamma state_beta"))
StepInputs = _struct("StepInputs", (c_void_p, "xw hu h c zoneout"), (Params, "params"))
StepForward = _struct("StepForward", (StepInputs, "in"), (c_void_p, "new_h new_c"))
StepBackward = _struct(
    "StepBackward",
    (StepInputs, "in"),
    (c_void_p, "dnew_h dnew_c dxw dhu dh dc"),
    (Params, "dparams"),
)
Sequence = _struct(
    "Sequence",
    (Cell, "cell"),
    (c_int64, "steps"),
    (c_int32, "time_major reverse zero_masked_output return_sequences"),
)
SequenceInputs = _struct(
    "SequenceInputs", (c_void_p, "xw recurrent_kernel h c mask dropout zoneout"), (Params, "params")
)
Saved = _struct("Saved", (c_void_p, "products h c"))
SequenceForward = _struct(
    "SequenceForward", (SequenceInputs, "in"), (c_void_p, "y last_h last_c"), (Saved, "saved")
)
SequenceBackward = _struct(
    "SequenceBackward",
    (SequenceInputs, "in"),
    (Saved, "saved"),
    (c_void_p, "dy dlast_h dlast_c dxw dhu h_in dh dc"),
    (Params, "dparams"),
)


STRUCTS = {
    "norm_forward": (Norm, NormForward),
    "norm_backward": (Norm, NormBackward),
    "step_forward": (Cell, StepForward),
    "step_backward": (Cell, StepBackward),
    "sequence_forward": (Sequence, SequenceForward),
    "sequence_backward": (Sequence, SequenceBackward),
}


def downgraded(kind, current, prefix=""):
    """A current struct's values in a struct of 0.1."""
    prefixes = {"dparams": "d", "saved": "saved_"}
    return kind(
        *(
            downgraded(field, current, prefixes.get(name, ""))
            if issubclass(field, ctypes.Structure)
            else getattr(current, prefix + name.replace("last_", "new_"))
            for name, field in kind._fields_
        )
    )


class Library(abi.Library):
    """Makes every call through the 0.1 symbols."""

    def workspace_bytes(self, name, problem):
        function = getattr(self.c, f"ln_{name}_workspace")
        function.restype = c_size_t
        return function(ctypes.byref(downgraded(STRUCTS[name][0], problem)))

    def enter(self, name, *arguments):
        old = map(downgraded, (*STRUCTS[name], Context), arguments)
        return getattr(self.c, f"ln_{name}")(*map(ctypes.byref, old))
