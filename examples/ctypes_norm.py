"""Layer norm on NumPy arrays through the C interface in ops/ln_ops.h, with no TensorFlow.

python -m examples.ctypes_norm
"""

import ctypes
import sys
from pathlib import Path

import numpy as np

LN_FLOAT32 = 0


class LnNormProblem(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        *((name, ctypes.c_int32) for name in ("dtype", "rms")),
        *((name, ctypes.c_int64) for name in ("outer", "width", "inner")),
        ("epsilon", ctypes.c_double),
    )


def open_library() -> ctypes.CDLL:
    name = "libln_layers_cpu" + {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")
    # Found by path, as a program in another language would.
    for folder in sys.path:
        if (path := Path(folder, "ln_layers/_native/lib", name)).is_file():
            library = ctypes.CDLL(str(path.resolve()))
            library.ln_last_error.restype = ctypes.c_char_p
            return library
    raise SystemExit(f"{name} was not found. Install ln-layers first.")


def main() -> None:
    library = open_library()

    def call(name: str, problem: LnNormProblem, *arrays: np.ndarray | None) -> None:
        # A tensors struct holds its size, and then only pointers, in the header's order.
        size = ctypes.sizeof(ctypes.c_void_p) * (1 + len(arrays))
        addresses = (a if a is None else a.ctypes.data for a in arrays)
        pointers = (ctypes.c_void_p * (1 + len(arrays)))(size, *addresses)
        if getattr(library, name)(ctypes.byref(problem), pointers, None):
            raise RuntimeError(library.ln_last_error().decode())

    rows, width, epsilon = 4, 10, 1e-3
    rng = np.random.default_rng(0)
    x, dy = rng.standard_normal((2, rows, width), np.float32)
    gamma, beta = rng.standard_normal((2, width), np.float32)
    y, dx, dgamma, dbeta = map(np.empty_like, (x, x, gamma, beta))
    stats = np.empty((2, rows), np.float32)

    problem = LnNormProblem(ctypes.sizeof(LnNormProblem), LN_FLOAT32, 0, rows, width, 1, epsilon)
    call("ln_norm_forward_v2", problem, x, None, gamma, beta, y, None, stats)
    call("ln_norm_backward_v2", problem, dy, x, gamma, stats, dx, dgamma, dbeta)

    unit = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + epsilon)
    errors = [y - (gamma * unit + beta), dgamma - (dy * unit).sum(0), dbeta - dy.sum(0)]
    print(f"largest difference from NumPy: {np.max([np.abs(e).max() for e in errors]):.1e}")


if __name__ == "__main__":
    main()
