"""Loads the adapter, compiling it against the running TensorFlow. No device is initialised."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import tensorflow as tf

from ln_layers._native import compiler, threads
from ln_layers._native.libraries import UnavailableError, libraries, setting

_RELEASE = tuple(map(int, tf.__version__.split(".")[:2]))


@functools.cache
def _adapter(name: str, *sources: str, includes: tuple = (), links: tuple = ()) -> compiler.Adapter:
    flags, external = tf.sysconfig.get_compile_flags(), Path(tf.sysconfig.get_include(), "external")
    # tensorflow and tensorflow-cpu share a version, but not their libraries' sizes.
    files = sorted(Path(tf.sysconfig.get_lib()).glob("libtensorflow_*.so*"))
    build = tf.version.GIT_VERSION, [path.stat().st_size for path in files]
    return compiler.Adapter(
        name=f"{name}-tf{tf.__version__}",
        framework=f"TensorFlow {tf.__version__}",
        supported="TensorFlow 2.19 to 2.22",
        duration="about half a minute",
        build=repr((build, [flag for flag in flags if not flag.startswith("-I")])),
        sources=sources,
        flags=(
            *flags,
            "-DLN_TENSORFLOW_{}_{}".format(*_RELEASE),
            *(f"-I{external / folder}" for folder in includes),
        ),
        links=("libtensorflow_framework.so.2", *links),
    )


def ops_adapter() -> compiler.Adapter:
    return _adapter("ops", "ops/tensorflow/norm_ops.cc", "cells/tensorflow/cell_ops.cc")


def xla_adapter() -> compiler.Adapter:
    llvm = "llvm-project/llvm/include", "llvm-project/mlir/include"
    return _adapter(
        "xla",
        "ops/tensorflow/norm_xla.cc",
        "cells/tensorflow/cell_xla.cc",
        includes=("highwayhash", "farmhash_archive/src", *llvm),
        links=("libtensorflow_cc.so.2",),
    )


@dataclasses.dataclass
class Kernels:
    """What was loaded. Each `*obstacle` is None if that part is there, and says why if not."""

    xla_wanted: bool
    ops: Any = None
    obstacle: str | None = None
    adapter_path: Path | None = None
    xla_path: Path | None = None
    xla_obstacle: str | None = "the native kernels are not in use"


def _load_adapter(adapter: compiler.Adapter, path: Path) -> tuple[Any, Path]:
    return compiler.load(adapter, path, tf.load_op_library, tf.errors.NotFoundError)


def _xla_library(wanted: bool, announce: bool) -> Path:
    if not wanted:
        raise UnavailableError("LN_LAYERS_XLA is 'off'")
    if _RELEASE < (2, 22):
        raise UnavailableError(f"this is TensorFlow {tf.__version__}. Upgrade it to 2.22")
    if path := compiler.find(xla_adapter()):
        return path
    # The library is optional, so do not spend that time failing at every import.
    if log := compiler.failed_before(xla_adapter()):
        raise UnavailableError(
            f"their adapter did not compile or load. Read {log}, then delete it to retry"
        )
    return compiler.build(xla_adapter(), announce)


def _load_into(kernels: Kernels) -> None:
    if libraries.obstacle:
        raise UnavailableError(libraries.obstacle)
    path = compiler.find(ops_adapter())
    # XLA ignores kernels registered after its first compilation, so this cannot wait for use.
    xla = threads.start(_xla_library, kernels.xla_wanted, path is not None)
    path = path or compiler.build(ops_adapter())
    kernels.ops, kernels.adapter_path = _load_adapter(ops_adapter(), path)
    try:
        _, kernels.xla_path = _load_adapter(xla_adapter(), xla())
        kernels.xla_obstacle = None
    except UnavailableError as error:
        kernels.xla_obstacle = str(error)


def _load() -> Kernels:
    kernels = Kernels(setting("LN_LAYERS_XLA", "auto", "off") == "auto")
    try:
        _load_into(kernels)
    except UnavailableError as error:
        kernels.obstacle = str(error)
        libraries.fall_back("TensorFlow", "its native kernels", kernels.obstacle)
    return kernels


kernels = _load()
