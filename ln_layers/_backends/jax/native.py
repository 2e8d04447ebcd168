"""The kernels on JAX, and where they can run."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from ln_layers._backends.jax import derivatives, explicit, ffi, manual, ops, switches
from ln_layers._backends.jax.devices import device as device
from ln_layers._native import calls
from ln_layers._native.calls import Call, Tensors
from ln_layers._native.libraries import UnavailableError, libraries
from ln_layers._spec.backend import Device

CPU = Device("cpu", None)
LOOP = {"cpu": "layer", "cuda": "sequence"}
_lock = threading.Lock()


def _apply(call: Call, tensors: Tensors) -> Tensors:
    if explicit.is_split(tensors):
        return explicit.by_batch(_apply, call, tensors)
    message = call.refusal()

    def run(kernel: Any, given: Tensors) -> Tensors:
        return dict(manual.varying(ffi.run(kernel, derivatives.forbid(given, message)), given))

    def forward(inputs: Tensors) -> tuple[Tensors, Tensors]:
        outputs = run(call.forward(save=True), inputs)
        return {name: outputs[name] for name in call.outputs}, call.kept(inputs, outputs)

    return derivatives.reverse_only(
        functools.partial(run, call.forward(save=False)),
        forward,
        functools.partial(call.backward, ops, run),
        message,
        calls.NO_GRADIENT,
    )(manual.varying(tensors, tensors))


norm, step = functools.partial(calls.norm, _apply), functools.partial(calls.step, _apply)
sequence = layer = functools.partial(calls.over_time, _apply)


@functools.cache
def _handlers() -> tuple[str | None, str | None]:
    """Their file, or why there is none."""
    try:
        return (None, libraries.obstacle) if libraries.obstacle else (ffi.register(), None)
    except UnavailableError as error:
        return None, str(error)


def obstacle() -> str | None:
    with _lock:
        return _handlers()[1]


def allows_tf32() -> bool:
    return bool(switches.fields()["allow_tf32"])


def without_tf32() -> Any:
    return jax.default_matmul_precision("highest")


def evaluate(
    function: Callable, arrays: Sequence[np.ndarray], dtypes: Sequence[str], on: Device
) -> list[np.ndarray]:
    def both(*inputs: jax.Array) -> list[jax.Array]:
        y, backward = jax.vjp(function, *inputs)
        return [y, *backward(y * y)]

    with jax.enable_x64("float64" in dtypes), jax.default_device(on.name or "cpu"):
        inputs = map(jax.numpy.asarray, arrays, dtypes)
        return [np.asarray(result) for result in jax.jit(both)(*inputs)]


def can_run(has_kernel: Callable, xp: Any, use: Any, x: jax.Array) -> bool:
    # A custom call needs its sizes. Keras' shape inference and `jax.export` leave some open.
    known = not any(map(jax.export.is_symbolic_dim, x.shape))
    return known and bool(has_kernel(xp, use, x.dtype.name, device(x)))


def can_compile(*_: Any) -> bool:
    return True


def details(*_: Any) -> dict[str, Any]:
    return {"jax": jax.__version__, "adapter": _handlers()[0], "xla_problem": obstacle()}
