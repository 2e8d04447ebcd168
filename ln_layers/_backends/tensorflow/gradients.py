"""What the native ops' wrappers and gradient functions share."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ln_layers import _private
from ln_layers._backends.tensorflow.signatures import Named


def could_be_recorded() -> bool:
    """A guess that a gradient is coming: a wrong one costs time or memory, never the result."""
    return bool(_private.optional("could_possibly_record", lambda: True)())


def under_xla() -> bool:
    if tf.executing_eagerly():
        return False
    return _private.optional("get_enclosing_xla_context", lambda: None)() is not None


def register(op_type: str) -> Callable[[Callable], Callable]:
    """Registers a gradient function that runs on the forward op's device.

    A tape would use the device of its `gradient` call, which may be a GPU with no kernels.
    """

    def decorate(function: Callable) -> Callable:
        @tf.RegisterGradient(op_type)
        def placed(op: tf.Operation, *upstream: Any) -> Any:
            with tf.device(op.outputs[0].device):
                return function(op, *upstream)

        return function

    return decorate


@functools.lru_cache(maxsize=64)
def double_attributes(name: str, value: float) -> dict[str, float]:
    """Float attributes are single precision, so a second one holds what the first cannot."""
    high = float(np.float32(value))
    return {name: high, f"{name}_low": value - high}


def double_of(op: tf.Operation, name: str) -> float:
    # A graph op can report a float attribute as its shortest decimal, not its exact value.
    return sum(float(np.float32(op.get_attr(part))) for part in (name, f"{name}_low"))


def filled(gradients: Any, outputs: Any) -> Any:
    """Dense gradients, nested like the outputs, with zeros for those that nothing used."""
    return tf.nest.map_structure(
        lambda gradient, output: (
            tf.zeros_like(output) if gradient is None else tf.convert_to_tensor(gradient)
        ),
        gradients,
        outputs,
    )


def second_order(
    forward: Callable[[Named], tuple[Named, Named]],
    primals: Named,
    upstream: Named,
    cotangents: Named,
) -> Named:
    """Differentiates a native gradient op by rebuilding it from standard ops.

    Nothing that the forward op saved is used, since that depends on the primals too.

    Args:
        forward: Maps the primals to the forward op's outputs, named like `upstream`, and to any
            extra results that the gradient op returns beside its gradients.
        primals: The forward op's differentiable inputs.
        upstream: The gradients of its outputs.
        cotangents: Those of the gradient op's results that have one. The gradient of the primal
            `x` is named `dx`.

    Returns:
        The gradients of the primals and of the upstream gradients, under their names.
    """
    zero = tf.UnconnectedGradients.ZERO
    # One tensor may fill two roles, such as a zero h and c, and each role needs its own gradient.
    primals, upstream = tf.nest.map_structure(tf.identity, (primals, upstream))
    with tf.GradientTape(watch_accessed_variables=False) as outer:
        outer.watch([primals, upstream])
        with tf.GradientTape(watch_accessed_variables=False) as inner:
            inner.watch(primals)
            outputs, extras = forward(primals)
            outputs = tf.nest.map_structure(tf.identity, outputs)
        gradients = inner.gradient(outputs, primals, upstream, unconnected_gradients=zero)
        results = {**{f"d{name}": value for name, value in gradients.items()}, **extras}
        results = tf.nest.map_structure(tf.identity, {name: results[name] for name in cotangents})
    seeds = filled(cotangents, results)
    return dict(outer.gradient(results, {**primals, **upstream}, seeds, unconnected_gradients=zero))
