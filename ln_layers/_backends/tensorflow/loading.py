"""Loads the ops, which need only TensorFlow's C API. No device is initialised."""

import contextlib
import ctypes
import dataclasses
import functools
import os
import sys
from typing import Any

import tensorflow as tf

from ln_layers._backends.tensorflow import adapters
from ln_layers._native.libraries import UnavailableError, libraries, library_file, open_adapter


@dataclasses.dataclass
class Kernels:
    """What was loaded. Each `*obstacle` is None if that part is there, and says why if not."""

    ops: Any = None
    library: Any = None
    obstacle: str | None = None

    @property
    def xla_obstacle(self) -> str | None:
        """Asking may compile the adapter."""
        return "the native kernels are not in use" if self.obstacle else adapters.xla.obstacle()


@functools.cache
def _kept(message: str) -> ctypes.Array:
    return ctypes.create_string_buffer(message.encode(errors="replace"))


def lasting(message: str | None) -> int | None:
    """The address of a C string that a callback may return."""
    return ctypes.addressof(_kept(message)) if message else None


@ctypes.CFUNCTYPE(ctypes.c_int)
def _intra_op_threads() -> int:
    """As TensorFlow sizes its own pool."""
    chosen = tf.config.threading.get_intra_op_parallelism_threads()
    with contextlib.suppress(ValueError):
        chosen = chosen or int(os.environ.get("TF_NUM_INTRAOP_THREADS", ""))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(chosen or cores or 1, 1)


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.POINTER(ctypes.c_void_p))
def _load_adapter(xla: int, address: Any) -> int | None:
    """The kernels ask too, since no Python of ours runs for a graph that was traced earlier."""
    adapter = adapters.xla if xla else adapters.gpu
    try:
        obstacle = adapter.obstacle()
    except BaseException as error:  # ctypes would print it, and return anything.
        obstacle = f"their adapter was not loaded: {error!r}"
    address[0] = adapter.address
    if obstacle and xla:
        return lasting(
            f"ln-layers cannot run its kernels under XLA: {obstacle}. This graph already holds "
            "them. Run it without XLA, or trace it inside `with ln_layers.standard_ops():`"
        )
    return lasting(obstacle and f"ln-layers has no GPU kernels: {obstacle}")


def _device_types() -> list[str]:
    """Those that get kernels. One that cannot run fails with the reason.

    Without one, soft placement moves an op to the CPU, and automatic clustering leaves it out.
    """
    wanted = {
        "CPU": True,
        "GPU": sys.platform == "linux",  # Elsewhere it is a plug-in's, such as Apple's.
        "XLA_CPU_JIT": adapters.XLA_WANTED,
        "XLA_GPU_JIT": not adapters.xla.is_ruled_out(),
    }
    return [device for device, is_wanted in wanted.items() if is_wanted]


def _load() -> Kernels:
    if libraries.obstacle:
        raise UnavailableError(libraries.obstacle)
    # TensorFlow must be the first to open it. If that fails, the next line explains.
    try:
        ops = tf.load_op_library(str(library_file("tensorflow")))
    except tf.errors.OpError as error:
        open_adapter("tensorflow")
        raise UnavailableError(f"TensorFlow did not load their ops ({error.message})") from error
    library = open_adapter("tensorflow")
    library.ln_tensorflow_connect.restype = ctypes.c_char_p
    if missing := library.ln_tensorflow_connect(_intra_op_threads, _load_adapter):
        raise UnavailableError(
            f"{missing.decode()} was not found in TensorFlow {tf.__version__}. Upgrade ln-layers, "
            "or use TensorFlow 2.19 to 2.22"
        )
    for device in _device_types():
        library.ln_tensorflow_register_kernels(device.encode())
    return Kernels(ops, library)


def _load_or_fall_back() -> Kernels:
    try:
        return _load()
    except UnavailableError as error:
        libraries.fall_back("TensorFlow", "its native kernels", str(error))
        return Kernels(obstacle=str(error))


kernels = _load_or_fall_back()
