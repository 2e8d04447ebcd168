"""Builds the emulated library and runs checks on it in a child process.

ASan must be loaded before Python starts, and it ends the process at the first error.
"""

import contextlib
import ctypes
import json
import os
import pickle
import shlex
import shutil
import subprocess
import sys
import tempfile
import traceback
from ctypes import c_int, c_uint, c_void_p
from pathlib import Path

import numpy as np

from tests.cuda.toolchain import ROOT, cmake_build, run
from tests.support import abi

LIBRARY = "libln_layers_emulated.so"
STREAM = 0x5EED0
CUBLAS_BYTES = 32 << 20  # at the start of a sequence's workspace


class Settings(ctypes.Structure):
    """See emulator/settings.h."""

    _fields_ = (
        *((name, c_int) for name in ("order", "multiprocessors", "max_shared_bytes")),
        *((name, c_int) for name in ("architecture", "cooperative")),
        ("failing_launch", c_int),
        ("last_blocks", c_uint),
        *((name, c_int) for name in ("capturing", "cooperative_cost", "crowded")),
        *((name, c_int) for name in ("launches", "cooperative_launches")),
        *((name, c_uint) for name in ("blocks", "threads")),
        *((name, c_int) for name in ("waits", "microseconds")),
        ("stream", c_void_p),
    )


class CublasState(ctypes.Structure):
    """See emulator/cublas.cc."""

    _fields_ = (("device", c_void_p), ("stream", c_void_p), ("handles", c_int), ("products", c_int))


class EmulatedLibrary(abi.Library):
    def __init__(self, path):
        super().__init__(path, runtime=abi.Runtime(stream=STREAM))
        self.settings = Settings.in_dll(self.c, "emulator_settings")
        self.settings.stream = STREAM
        self.c.emulator_device.restype = ctypes.POINTER(c_int)
        self.c.ln_recurrence_report.restype = ctypes.c_char_p
        self.c.emulator_try_launch.restype = ctypes.c_char_p

    def call(self, name, problem, tensors):
        """As the base class, but quicker: it leaves alone the part that is only for cuBLAS."""
        runtime = abi.Runtime.from_buffer_copy(self.runtime)
        runtime.workspace_bytes = self.workspace_bytes(name, problem)
        workspace = np.empty(runtime.workspace_bytes, np.uint8)
        stepwise = name.startswith("sequence") and not problem.recurrence
        workspace[CUBLAS_BYTES if stepwise else 0 :] = 0xFF
        runtime.workspace = workspace.ctypes.data
        if status := self.enter(name, problem, tensors, runtime):
            raise abi.KernelError(f"status {status}: {self.c.ln_last_error().decode()}")
        return workspace

    def load_cublas(self, path):
        self.cublas = CublasState.in_dll(ctypes.CDLL(str(path)), "cublas_state")
        self.cublas.device = ctypes.cast(self.c.emulator_device, c_void_p)
        self.cublas.stream = ctypes.addressof(self.settings) + Settings.stream.offset


class CheckFailedError(AssertionError):
    """A check raised, or the emulator or a sanitizer ended the process."""


def build(folder):
    cmake_build(ROOT / "tests/cuda/emulator", folder, "-DCMAKE_CXX_COMPILER=g++")


def build_mutant(folder, scratch, source, edited, old, new, sanitize=True):
    """The library with `old` replaced by `new` in the file `edited`, as `source` sees it."""
    for package in ("ops", "cells"):
        shutil.copytree(ROOT / package, scratch / package)
    text = (scratch / edited).read_text()
    assert text.count(old) == 1, f"{edited} has {text.count(old)} copies of {old!r}"
    (scratch / edited).write_text(text.replace(old, new))
    (scratch / "cells/cuda/ptx.cuh").unlink()  # The emulator has its own.
    commands = json.loads((folder / "compile_commands.json").read_text())
    command = next(c["command"] for c in commands if c["file"].endswith(source))
    compiler, *flags = shlex.split(command)
    flags = flags[: flags.index("-o")]
    objects = (folder / "CMakeFiles/ln_layers_emulated.dir").rglob("*.o")
    others = [path for path in objects if path.stem != Path(source).name]
    quick = ["-O0", "-g0", "-w", *([] if sanitize else ["-fno-sanitize=all"])]
    run([compiler, f"-I{scratch}", *flags, *quick, "-c", scratch / source, "-o", scratch / "m.o"])
    # The mutant comes first, so that the linker keeps its copies of inline functions.
    run([compiler, *flags, "-shared", "-xnone", scratch / "m.o", *others, "-o", scratch / LIBRARY])
    return scratch / LIBRARY


class Emulator:
    def __init__(self, folder, library=None, cublas=True):
        self.arguments = [library or folder / LIBRARY]
        if cublas:
            self.arguments.append(folder / "cublas/libcublas.so.12")
        self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process:
            self.process.communicate()
            self.errors.close()
            self.process = None

    def _start(self):
        # ASan needs the C++ library early too, to intercept exceptions.
        names = ("libasan.so", "libstdc++.so")
        preload = " ".join(run(["g++", f"-print-file-name={name}"]).strip() for name in names)
        options = {"LD_PRELOAD": preload, "ASAN_OPTIONS": "detect_leaks=0"}
        self.errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-m", __name__, *self.arguments],
            cwd=ROOT,
            env={**os.environ, **options, "OPENBLAS_NUM_THREADS": "1", "NVIDIA_TF32_OVERRIDE": ""},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
        )

    def printed(self):
        """What the running process has written to stderr."""
        return os.pread(self.errors.fileno(), 2**20, 0).decode()

    def run(self, function, *arguments, **settings):
        """Returns function(library, *arguments), run with these fields of Settings changed."""
        if not self.process:
            self._start()
        pickle.dump((function, arguments, settings), self.process.stdin)
        self.process.stdin.flush()
        try:
            failure, result = pickle.load(self.process.stdout)
        except EOFError:
            status = self.process.wait()
            self.errors.seek(0)
            failure = f"the emulator exited with status {status}:\n{self.errors.read()}"
            self.__exit__()
        if failure:
            raise CheckFailedError(failure)
        return result


def serve(path, cublas=None):
    library = EmulatedLibrary(path)
    if cublas:
        library.load_cublas(cublas)
    defaults = bytes(library.settings)
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    with contextlib.suppress(EOFError):
        while True:
            function, arguments, settings = pickle.load(sys.stdin.buffer)
            ctypes.memmove(ctypes.addressof(library.settings), defaults, len(defaults))
            for name, value in settings.items():
                setattr(library.settings, name, value)
            try:
                reply = None, function(library, *arguments)
            except Exception:
                reply = traceback.format_exc(), None
            pickle.dump(reply, replies)
            replies.flush()


if __name__ == "__main__":
    serve(*sys.argv[1:])
