"""Calls any build of the kernels through ops/ln_ops.h and cells/ln_cells.h."""

import ctypes
import runpy
from pathlib import Path

import ml_dtypes
import numpy as np

DTYPES = {
    "float32": np.float32,
    "float64": np.float64,
    "float16": np.float16,
    "bfloat16": ml_dtypes.bfloat16,
}
KINDS = ("lstm", "gru")

# By path, since importing the package needs Keras, which a GPU machine may lack.
_binding = runpy.run_path(str(Path(__file__).parents[2] / "ln_layers/_native/abi.py"))
Runtime, NormProblem, CellProblem = (_binding[n] for n in ("Runtime", "NormProblem", "CellProblem"))
MatmulProblem, FORMS = _binding["MatmulProblem"], _binding["FORMS"]
TENSORS, ZONEOUTS, RECURRENCES = (_binding[n] for n in ("TENSORS", "ZONEOUTS", "RECURRENCES"))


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
