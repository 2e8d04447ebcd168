"""The native ops on TensorFlow, and where they can run."""

import contextlib
import functools
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ln_layers import _private
from ln_layers._backends.tensorflow import adapters
from ln_layers._backends.tensorflow.calls import run
from ln_layers._backends.tensorflow.context import could_be_recorded, under_xla
from ln_layers._backends.tensorflow.devices import CPU as CPU
from ln_layers._backends.tensorflow.devices import device as device
from ln_layers._backends.tensorflow.loading import kernels
from ln_layers._native import calls, checks
from ln_layers._native.calls import Call, Tensors
from ln_layers._native.libraries import libraries, library_file
from ln_layers._spec.backend import Device

LOOP = {"cpu": "layer", "cuda": "sequence"}


def _apply(call: Call, tensors: Tensors, training: bool = False) -> Tensors:
    """If nothing is saved, a gradient first runs the op again."""
    # Outside XLA a norm's statistics cost next to nothing, unlike its sum with a residual.
    save = training or (call.saved == ("stats",) and not under_xla()) or could_be_recorded()
    return run(call.forward(save), tensors)


norm, step = functools.partial(calls.norm, _apply), functools.partial(calls.step, _apply)


def layer(inputs: Any, cell: Any, options: Any, training: bool) -> tuple:
    apply = functools.partial(_apply, training=training)
    return calls.over_time(apply, inputs, cell, options, training)


sequence = layer


def obstacle() -> str | None:
    return kernels.obstacle


allows_tf32 = tf.config.experimental.tensor_float_32_execution_enabled


@contextlib.contextmanager
def without_tf32() -> Iterator[None]:
    before = allows_tf32()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)


def evaluate(
    function: Callable, arrays: Sequence[np.ndarray], dtypes: Sequence[str], on: Device
) -> list[np.ndarray]:
    def both(*inputs: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            y = function(*inputs)
        return [y, *tape.gradient(y, inputs, y * y, unconnected_gradients="zero")]

    # Eager execution may be off for the whole program.
    with _private.optional("eager_mode", contextlib.nullcontext)(), tf.device(on.name):
        inputs = [tf.cast(array, dtype) for array, dtype in zip(arrays, dtypes, strict=True)]
        # A concrete function is compiled even under `tf.config.run_functions_eagerly`.
        compiled = tf.function(both, jit_compile=True, autograph=False)
        chosen = compiled.get_concrete_function(*inputs) if on.compiled else both
        return [result.numpy() for result in chosen(*inputs)]


def _xla_obstacle(xp: Any, use: checks.Use, dtype: str, on: Device) -> str | None:
    if obstacle := kernels.xla_obstacle or checks.obstacle(
        xp, checks.Use("norm"), "float32", CPU._replace(compiled=True)
    ):
        return obstacle
    if on.kind == "cuda" and (
        obstacle := checks.obstacle(xp, use, dtype, on._replace(compiled=True))
    ):
        return f"{obstacle}. Pass jit_compile=False to run them outside XLA"
    return None


def _xla_accepts(xp: Any, use: checks.Use, dtype: str, on: Device) -> bool:
    """The XLA kernels are optional, so their absence never raises, even under `require`."""
    obstacle = _xla_obstacle(xp, use, dtype, on)
    if obstacle and adapters.XLA_WANTED and libraries.is_news(obstacle):
        warnings.warn(
            f"ln-layers cannot run its kernels under XLA: {obstacle}. Keras models run without "
            "XLA, and other compiled functions use standard ops. Set LN_LAYERS_XLA=off to "
            "silence this.",
            RuntimeWarning,
            stacklevel=2,
        )
    return obstacle is None


def _has_adapter(on: Device) -> bool:
    if on.kind != "cuda" or libraries.cuda_obstacle or not (obstacle := adapters.gpu.obstacle()):
        return True
    libraries.fall_back("TensorFlow", "its GPU kernels", obstacle)
    return False


def can_run(has_kernel: Callable, xp: Any, use: checks.Use, x: tf.Tensor) -> bool:
    if kernels.obstacle:  # The import has warned of it.
        return False
    on, dtype = device(x), x.dtype.name
    if not (_has_adapter(on) and has_kernel(xp, use, dtype, on)):
        return False
    # This misses a function that was first traced outside XLA, which is why the ops have XLA
    # kernels at all. It only softens their absence.
    return not under_xla() or _xla_accepts(xp, use, dtype, on)


def can_compile(has_kernel: Callable, xp: Any, use: checks.Use, dtype: str) -> bool:
    if kernels.obstacle or not (
        _has_adapter(on := device(None)) and has_kernel(xp, use, dtype, on)
    ):
        return True
    # Like Keras' cuDNN layers, the sequence layers stay out of XLA on a GPU.
    return (use.part, on.kind) != ("sequence", "cuda") and _xla_accepts(xp, use, dtype, on)


def details(xp: Any, on: Device) -> dict[str, Any]:
    # Only whoever names a cache wants it filled, as for an image that will have no compiler.
    build = bool(os.environ.get("LN_LAYERS_CACHE")) and not kernels.obstacle
    if build and not libraries.cuda_obstacle:
        adapters.gpu.obstacle()
    is_pending = not (kernels.obstacle or adapters.xla.obstacle(build) or adapters.xla.path)
    return {
        "tensorflow": tf.__version__,
        "adapter": None if kernels.obstacle else str(library_file("tensorflow")),
        "xla_adapter": adapters.xla.path and str(adapters.xla.path),
        "cuda_problem": adapters.gpu.failure,
        "xla_problem": None if is_pending else _xla_obstacle(xp, checks.Use("norm"), "float32", on),
    }
