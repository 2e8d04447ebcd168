"""The first-use check of a layer op that was traced for a CPU, and has landed on a card.

A graph's device is open until it runs, when no Python of ours does. So the op calls back.
"""

import ctypes
import re
from typing import Any

from ln_layers import _backends
from ln_layers._backends.tensorflow.loading import kernels
from ln_layers._native import abi, choice
from ln_layers._native.checks import Use
from ln_layers._spec.backend import Device

_messages: dict[str, ctypes.Array] = {}  # The op reads one after the callback has returned.


def _fault(problem: Any, device: str) -> str | None:
    # XLA names no card while it compiles.
    card = re.search(r"/device:GPU:\d+", device)
    on = Device("cuda", card[0] if card else "/device:GPU:0")
    fields = {name: getattr(problem, name) for name, _ in problem._fields_}
    xp, dtype = _backends.named("tensorflow"), abi.DTYPES[problem.dtype]
    if obstacle := choice.cuda_obstacle(xp, Use.of_layer(fields), dtype, on):
        return (
            f"this graph was traced for a CPU, and its layer cannot run on {on.name}: {obstacle}. "
            "Trace it again for the GPU, or run it inside `with tf.device('/CPU:0'):`"
        )
    return None


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.POINTER(abi.CellProblem), ctypes.c_char_p)
def _check(problem: ctypes.Array, device: bytes) -> int | None:
    try:
        fault = _fault(problem[0], device.decode())
    except BaseException as error:  # ctypes would print it, and return anything.
        fault = f"the first-use check of ln-layers' layer did not finish: {error!r}"
    if fault is None:
        return None
    return ctypes.addressof(
        _messages.setdefault(fault, ctypes.create_string_buffer(fault.encode()))
    )


def watch(gpu: bool) -> None:
    for path in filter(None, (kernels.adapter_path, kernels.xla_path)):
        ctypes.CDLL(str(path)).ln_adapter_use_check(gpu, _check)
