"""The one place that chooses between native and standard ops."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from ln_layers._native import checks
from ln_layers._native.checks import Use
from ln_layers._native.libraries import libraries
from ln_layers._spec.backend import Backend, Device
from ln_layers._spec.types import Tensor
from ln_layers._standard import exporting

_lock = threading.Lock()
_standard_scopes = 0


@contextlib.contextmanager
def standard_ops() -> Iterator[None]:
    """Within this, whatever is run or newly traced uses only the backend's stock ops.

    It applies to the whole process, because the threads of a distribution strategy inherit nothing.
    A function that `tf.function` or `jax.jit` traced earlier keeps the ops that it has.

    >>> with ln_layers.standard_ops():
    ...     keras.ops.convert_to_numpy(ln_layers.rms_norm([[-2.0, 2.0]], epsilon=0.0))
    array([[-1.,  1.]], dtype=float32)
    """
    global _standard_scopes
    with _lock:
        _standard_scopes += 1
    try:
        yield
    finally:
        with _lock:
            _standard_scopes -= 1


def is_standard() -> bool:
    return bool(_standard_scopes) or exporting.is_exporting()


def cuda_obstacle(xp: Backend, use: Use, dtype: str, on: Device) -> str | None:
    """Why this kernel must not run on this GPU, and the cure."""
    if libraries.cuda_obstacle:
        return libraries.cuda_obstacle
    if not (obstacle := checks.obstacle(xp, use, dtype, on)):
        return None
    if "cublas" in obstacle.lower():
        return (
            f"{obstacle}. The sequence layers need the cuBLAS that {xp.NAME}'s CUDA build installs"
        )
    return (
        f"{obstacle}. They were built for {libraries.cuda_architectures}. Update the NVIDIA "
        "driver, or reinstall ln-layers with an nvcc that suits this driver and card"
    )


def cpu_obstacle(xp: Backend, use: Use, dtype: str) -> str | None:
    """Why this kernel must not run on this machine's CPU."""
    if checks.CPU_IS_TRUSTED:
        return None
    dtype = "float32" if use.part == "int8" else dtype
    if obstacle := checks.obstacle(xp, use.on_cpu(), dtype, xp.native.CPU):
        return f"{obstacle}. Please report this, with the output of `python -m ln_layers`"
    return None


def has_kernel(xp: Backend, use: Use, dtype: str, on: Device) -> bool:
    """Warns, or under `require` raises, where one was to be expected."""
    if on.kind not in ("cpu", "cuda"):
        return False
    if obstacle := xp.native.obstacle():
        libraries.fall_back(xp.NAME, "its native kernels", obstacle)
    elif on.kind == "cuda" and (obstacle := cuda_obstacle(xp, use, dtype, on)):
        libraries.fall_back(xp.NAME, "its GPU kernels", obstacle)
    elif on.kind == "cpu" and (obstacle := cpu_obstacle(xp, use, dtype)):
        libraries.fall_back(xp.NAME, "its CPU kernels", obstacle)
    elif on.kind == "cpu" and (dtype == "bfloat16" or use.part == "int8"):
        libraries.check_products("int8" if use.part == "int8" else dtype)
    return obstacle is None


def use_native(xp: Backend, x: Tensor, describe: Callable[[], Use]) -> bool:
    """Only a first-use check needs the description, whose sizes a compiler would have to fix."""
    if is_standard():
        return False
    is_checked = not checks.CPU_IS_TRUSTED or xp.native.device(x).kind == "cuda"
    return xp.native.can_run(has_kernel, xp, describe() if is_checked else Use("norm"), x)


def use_native_int8(xp: Backend, x: Tensor) -> bool:
    """Only a CPU has kernels for 8 bits, and no export keeps them."""
    if xp.is_exporting() or xp.native.device(x).kind != "cpu":
        return False
    return xp.native.can_run(has_kernel, xp, Use("int8"), x)


def supports_jit(xp: Backend, part: str, dtype: str) -> bool:
    """Whether Keras may compile a model that holds a layer on this kernel."""
    return is_standard() or xp.native.can_compile(has_kernel, xp, Use(part), dtype)
