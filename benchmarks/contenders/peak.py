"""What the machine can do: bare multiply-adds."""

import ctypes
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.harness import THREADS

_pool = ThreadPoolExecutor(THREADS)


def peak(count: int) -> Callable[[], list]:
    """`count` multiply-adds on each thread."""
    with tempfile.NamedTemporaryFile(suffix=".so") as built:
        flags = ["-std=c++17", "-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        source = Path(__file__).with_name("peak.cc")
        subprocess.run(["c++", *flags, source, "-o", built.name], check=True)
        function = ctypes.CDLL(built.name).MultiplyAdd
    function.argtypes, function.restype = [ctypes.c_long, ctypes.c_float], ctypes.c_float
    return lambda: list(_pool.map(function, [count] * THREADS, [0.5] * THREADS))
