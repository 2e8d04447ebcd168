"""Reports which kernels are in use."""

import platform
import sys
from typing import Any

from ln_layers import _backends
from ln_layers._native import checks, choice
from ln_layers._native.libraries import libraries
from ln_layers._version import __version__


def _recurrence() -> str:
    if libraries.recurrence == "stepwise":
        return "stepwise, as LN_LAYERS_RECURRENCE says"
    if libraries.recurrence == "resident":
        return "resident where the weights fit, as LN_LAYERS_RECURRENCE says"
    trials = libraries.cuda.ln_recurrence_report().decode().strip()
    return trials or (
        "stepwise, until a trial at a layer's first use finds resident faster. The framework's "
        "determinism switch rules the trial out"
    )


def info() -> dict[str, Any]:
    """Versions, which kernels Keras' backend uses, and why not where it does not.

    In a program that uses `ln_layers.torch` and no Keras, the backend is PyTorch.

    This initialises the backend's devices, and checks the kernels on the current one.

    >>> sorted(info().keys() & {"native", "cuda", "xla"})
    ['cuda', 'native', 'xla']

    Returns:
        A dict. `native`, `cuda` and `xla` are booleans, and `native_problem`, `cuda_problem` and
        `xla_problem` give the reason for each that is false. `instruction_set` names the CPU code,
        and `recurrence` tells which loop runs sequences on the GPU. On TensorFlow, `xla_adapter` is
        None until XLA's first use compiles it, and until then `xla` says that nothing known is in
        the way. If `LN_LAYERS_CACHE` is set, this function compiles the adapters into it.
    """
    xp, with_keras = _backends.in_use()
    keras = sys.modules["keras"] if with_keras else None
    on, obstacle = xp.native.device(None), xp.native.obstacle()
    for part in "norm", "step", "layer", "int8":
        obstacle = obstacle or choice.cpu_obstacle(xp, checks.Use(part), "float32")
    cuda_obstacle = "the native kernels are not in use" if obstacle else libraries.cuda_obstacle
    if not cuda_obstacle and on.kind != "cuda":
        cuda_obstacle = f"{xp.NAME} sees no GPU, or is not set to use one"
    for part in "norm", "step", xp.native.LOOP["cuda"]:
        cuda_obstacle = cuda_obstacle or choice.cuda_obstacle(xp, checks.Use(part), "float32", on)
    details = xp.native.details(xp, xp.native.CPU if cuda_obstacle else on)
    adapter, xla_obstacle = details.pop("adapter"), details.pop("xla_problem")
    cuda_obstacle = details.pop("cuda_problem", None) or cuda_obstacle
    return {
        "ln_layers": __version__,
        "tensorflow": None,
        **details,
        "keras": keras and keras.__version__,
        "keras_backend": keras and keras.backend.backend(),
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "mode": libraries.mode,
        "native": obstacle is None,
        "native_problem": obstacle,
        "instruction_set": None if obstacle else libraries.instruction_set,
        "int8_instructions": None if obstacle else libraries.cpu.ln_int8_instructions().decode(),
        "adapter": adapter,
        "cuda": cuda_obstacle is None,
        "cuda_architectures": libraries.cuda_architectures,
        "cuda_problem": cuda_obstacle,
        "recurrence": None if cuda_obstacle else _recurrence(),
        "xla": xla_obstacle is None,
        "xla_problem": xla_obstacle,
    }
