"""Calls any build of the kernels through ops/ln_ops.h and cells/ln_cells.h."""

import ctypes

import ml_dtypes
import numpy as np

from ln_layers._native import abi as native
from ln_layers._native.abi import RECURRENCES as RECURRENCES
from ln_layers._native.abi import ZONEOUTS as ZONEOUTS
from ln_layers._native.abi import CellProblem as CellProblem
from ln_layers._native.abi import NormProblem as NormProblem
from ln_layers._native.abi import Runtime as Runtime
from ln_layers._spec import tables

DTYPES = {
    "float32": np.float32,
    "float64": np.float64,
    "float16": np.float16,
    "bfloat16": ml_dtypes.bfloat16,
}
# Only TensorFlow's adapter calls the masked product.
FORMS = "a_b", "a_bt", "at_b"
MatmulProblem = native._struct(
    "LnMatmulProblem",
    (ctypes.c_int32, "dtype form"),
    (ctypes.c_int64, "masked rows a_columns c_columns"),
)
TENSORS = native.TENSORS | {
    "matmul": native._struct("LnMatmulTensors", (ctypes.c_void_p, "a b mask c"))
}
KINDS = tuple(tables.KINDS)
# The others share these two's loops, so they need not meet every size.
DEFAULT_KINDS, OTHER_KINDS = KINDS[:2], KINDS[2:]


def slots(kind):
    """The name in LnCellTensors of each state and parameter, and of their relatives."""
    row, found = tables.KINDS[kind], {}
    for i, state in enumerate(row.states):
        found |= {p + state: f"{p}states{i}" for p in ("", "new_", "saved_", "dnew_", "d")}
    for i, param in enumerate(row.params):
        found |= {p + param: f"{p}params{i}" for p in ("", "d")}
    return found


class KernelError(RuntimeError):
    pass


class HostMemory:
    """Where tensors live. A device needs a class with these three methods."""

    def upload(self, array, offset=0):
        """A copy that starts `offset` elements past a 16-byte boundary.

        It ends where its allocation ends, so that ASan sees an overrun of one element.
        """
        buffer = np.empty(array.size + offset, array.dtype)[offset:].reshape(array.shape)
        buffer[...] = array
        return buffer

    def address(self, buffer):
        return buffer.ctypes.data

    def download(self, buffer):
        return buffer.copy()


class Library:
    def __init__(self, path, memory=None, runtime=None):
        self.c = ctypes.CDLL(str(path))
        self.c.ln_last_error.restype = self.c.ln_target.restype = ctypes.c_char_p
        self.memory = memory or HostMemory()
        self.runtime = runtime or Runtime()

    def target(self):
        name = self.c.ln_target()
        return name and name.decode()

    def last_loop(self):
        self.c.ln_last_recurrence.restype = ctypes.c_char_p
        return self.c.ln_last_recurrence().decode()

    def workspace_bytes(self, name, problem):
        function = getattr(self.c, f"ln_{name}_v2_workspace")
        function.restype = ctypes.c_size_t
        return function(ctypes.byref(problem))

    def prepare(self, problem, with_memory=True):
        """Returns the bytes that ln_sequence_prepare asked for."""
        self.c.ln_sequence_prepare_workspace.restype = ctypes.c_size_t
        size = self.c.ln_sequence_prepare_workspace(ctypes.byref(problem))
        runtime = Runtime.from_buffer_copy(self.runtime)
        workspace = self.memory.upload(np.full(size * with_memory, 0xFF, np.uint8))
        runtime.workspace, runtime.workspace_bytes = (
            self.memory.address(workspace),
            size * with_memory,
        )
        if status := self.c.ln_sequence_prepare(ctypes.byref(problem), ctypes.byref(runtime)):
            raise KernelError(f"status {status}: {self.c.ln_last_error().decode()}")
        return size

    def enter(self, name, *arguments):
        return getattr(self.c, f"ln_{name}_v2")(*map(ctypes.byref, arguments))

    def call(self, name, problem, tensors):
        """Runs ln_<name> with a workspace full of NaNs. Returns that, to keep it alive."""
        runtime = Runtime.from_buffer_copy(self.runtime)
        runtime.workspace_bytes = self.workspace_bytes(name, problem)
        workspace = self.memory.upload(np.full(runtime.workspace_bytes, 0xFF, np.uint8))
        runtime.workspace = self.memory.address(workspace)
        if status := self.enter(name, problem, tensors, runtime):
            raise KernelError(f"status {status}: {self.c.ln_last_error().decode()}")
        return workspace
