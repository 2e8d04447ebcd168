"""The first-use check of a layer op that was traced for a CPU, and has landed on a card.

A graph's device is open until it runs, when no Python of ours does. So the op calls back.
"""

import ctypes
import re
from typing import Any

from ln_layers._backends.tensorflow.loading import kernels, lasting
from ln_layers._native import abi, choice
from ln_layers._native.checks import Use
from ln_layers._spec.backend import Backend, Device

_Callback = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.POINTER(abi.CellProblem), ctypes.c_char_p)
_kept: list[Any] = []  # what the ops have pointers to


def _fault(xp: Backend, problem: Any, device: str) -> str | None:
    # XLA names no card while it compiles.
    card = re.search(r"/device:GPU:\d+", device)
    on = Device("cuda", card[0] if card else "/device:GPU:0")
    use = Use.of_layer({name: getattr(problem, name) for name, _ in problem._fields_})
    if obstacle := choice.cuda_obstacle(xp, use, abi.DTYPES[problem.dtype], on):
        return (
            f"this graph was traced for a CPU, and its layer cannot run on {on.name}: {obstacle}. "
            "Trace it again for the GPU, or run it inside `with tf.device('/CPU:0'):`"
        )
    return None


def watch(xp: Any, gpu: bool) -> None:
    @_Callback
    def check(problem: ctypes.Array, device: bytes) -> int | None:
        try:
            fault = _fault(xp, problem[0], device.decode())
        except BaseException as error:  # ctypes would print it, and return anything.
            fault = f"the first-use check of ln-layers' layer did not finish: {error!r}"
        return lasting(fault)

    _kept.append(check)
    if kernels.library:
        kernels.library.ln_adapter_use_check(gpu, check)
