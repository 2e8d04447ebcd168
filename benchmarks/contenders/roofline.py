"""What the machine can do: a plain copy, a large matrix product, and bare multiply-adds."""

import ctypes
import mmap
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.contenders import data
from benchmarks.harness import THREADS

_pool = ThreadPoolExecutor(THREADS)


def copy(shape: tuple, **_: object) -> Callable[[], list]:
    """With every thread, into a freshly allocated huge-page buffer."""
    parts = np.array_split(data.normal(0, *shape).reshape(-1), THREADS)

    def run() -> list:
        memory = mmap.mmap(-1, sum(p.nbytes for p in parts), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        memory.madvise(mmap.MADV_HUGEPAGE)
        y = np.frombuffer(memory, np.float32)
        list(_pool.map(np.copyto, np.array_split(y, THREADS), parts))
        return [y]

    return run


def product(size: int) -> Callable[[], list]:
    a, b = data.normal(0, size, size), data.normal(1, size, size)
    return lambda: [a @ b]


def peak(count: int) -> Callable[[], list]:
    """`count` multiply-adds on each thread."""
    with tempfile.NamedTemporaryFile(suffix=".so") as built:
        flags = ["-std=c++17", "-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        source = Path(__file__).with_name("peak.cc")
        subprocess.run(["c++", *flags, source, "-o", built.name], check=True)
        function = ctypes.CDLL(built.name).MultiplyAdd
    function.argtypes, function.restype = [ctypes.c_long, ctypes.c_float], ctypes.c_float
    return lambda: list(_pool.map(function, [count] * THREADS, [0.5] * THREADS))
