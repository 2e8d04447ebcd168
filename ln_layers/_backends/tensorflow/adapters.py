"""The C++ adapters for a GPU and for XLA. Each is compiled only when something needs it."""

import ctypes
import functools
import sys
import threading
from collections.abc import Callable
from pathlib import Path

import tensorflow as tf

from ln_layers._native import compiler
from ln_layers._native.libraries import UnavailableError, connect, setting

_RELEASE = tuple(map(int, tf.__version__.split(".")[:2]))
XLA_WANTED = setting("LN_LAYERS_XLA", "auto", "off") == "auto"


def _describe(purpose: str, source: str, *links: str, includes: tuple = ()) -> compiler.Adapter:
    flags, external = tf.sysconfig.get_compile_flags(), Path(tf.sysconfig.get_include(), "external")
    # tensorflow and tensorflow-cpu share a version, but not their libraries' sizes.
    files = sorted(Path(tf.sysconfig.get_lib()).glob("libtensorflow_*.so*"))
    build = tf.version.GIT_VERSION, [path.stat().st_size for path in files]
    return compiler.Adapter(
        name=f"{purpose.lower()}-tf{tf.__version__}",
        purpose=purpose,
        framework=f"TensorFlow {tf.__version__}",
        build=repr((build, [flag for flag in flags if not flag.startswith("-I")])),
        source=source,
        flags=(
            *flags,
            "-DLN_TENSORFLOW_{}_{}".format(*_RELEASE),
            *(f"-I{external / folder}" for folder in includes),
        ),
        links=("libtensorflow_framework.so.2", *links),
    )


def _for_a_gpu() -> compiler.Adapter:
    return _describe("GPU", "ops/tensorflow/adapter_gpu.cc")


def _for_xla() -> compiler.Adapter:
    if not XLA_WANTED:
        raise UnavailableError("LN_LAYERS_XLA is 'off'")
    if sys.platform != "linux":
        raise UnavailableError(f"their adapter is for Linux only, and this is {sys.platform}")
    if _RELEASE < (2, 22):
        raise UnavailableError(f"this is TensorFlow {tf.__version__}. Upgrade it to 2.22")
    llvm = "llvm-project/llvm/include", "llvm-project/mlir/include"
    includes = "highwayhash", "farmhash_archive/src", *llvm
    source = "cells/tensorflow/adapter_xla.cc"
    return _describe("XLA", source, "libtensorflow_cc.so.2", includes=includes)


class OnDemand:
    """`path` and `address`, that of its table of functions, are None until it is loaded."""

    def __init__(self, describe: Callable[[], compiler.Adapter]) -> None:
        self.describe = functools.cache(describe)
        self.path: Path | None = None
        self.address: int | None = None
        self.failure: str | None = None
        self._lock = threading.Lock()

    def obstacle(self, build: bool = True) -> str | None:
        """Loads it, or says why not. Without `build`, None may mean that it has yet to compile."""
        with self._lock:
            if not self.path and not self.failure:
                try:
                    self._load(self.describe(), build)
                except UnavailableError as error:
                    self.failure = str(error)
        return self.failure

    def _load(self, adapter: compiler.Adapter, build: bool) -> None:
        if not (path := compiler.find(adapter)):
            compiler.check_buildable(adapter)
            if not build:
                return
        library, path = compiler.load(adapter, path or compiler.build(adapter))
        if adapter.purpose == "XLA":  # Its handlers call the kernels themselves.
            connect(library)
        self.address = ctypes.addressof(ctypes.c_char.in_dll(library, "ln_adapter"))
        self.path = path

    def is_ruled_out(self) -> bool:
        """Whatever the compiler and the cache are."""
        try:
            self.describe()
        except UnavailableError:
            return True
        return False


gpu, xla = OnDemand(_for_a_gpu), OnDemand(_for_xla)
