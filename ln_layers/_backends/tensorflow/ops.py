"""TensorFlow's stock ops."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from ln_layers._backends.tensorflow import context
from ln_layers._spec.types import GUARD_IS_FIRST_ORDER, INT8_HAS_NO_GRADIENT
from ln_layers._standard import exporting
from ln_layers._standard.exporting import is_exporting as is_exporting

concat, cumsum, maximum, abs, round = tf.concat, tf.cumsum, tf.maximum, tf.abs, tf.round
reshape, transpose, stop_gradient = tf.reshape, tf.transpose, tf.stop_gradient
rsqrt, sigmoid, tanh, at_least = tf.math.rsqrt, tf.sigmoid, tf.tanh, tf.maximum
add_n, broadcast_to, sum, clip = tf.add_n, tf.broadcast_to, tf.reduce_sum, tf.clip_by_value


def convert(value: Any, dtype: str | None = None, like: Any = None) -> tf.Tensor:
    return value if isinstance(value, tf.Tensor) else tf.convert_to_tensor(value, dtype)


def dtype(x: tf.Tensor) -> str:
    return str(x.dtype.name)


def shape(x: tf.Tensor) -> tuple[int | None, ...] | None:
    """As much as is known before a graph runs."""
    known = x.shape
    return None if known.rank is None else tuple(known)


def size(x: tf.Tensor, axis: int) -> Any:
    """An int if it is known, and otherwise a tensor."""
    known = x.shape[axis]
    return tf.shape(x)[axis] if known is None else known


def assert_shape(x: tf.Tensor, sizes: Sequence[Any], message: str) -> tf.Tensor:
    """Checks at run time what could not be checked before."""
    if x.shape.is_fully_defined() and all(isinstance(n, int) for n in sizes):
        return x
    with tf.control_dependencies([tf.debugging.assert_equal(tf.shape(x), sizes, message)]):
        return tf.reshape(x, sizes)


def checked(x: tf.Tensor, condition: tf.Tensor, message: str) -> tf.Tensor:
    if context.under_xla() or (tf.executing_eagerly() and not condition):  # XLA drops assertions.
        raise ValueError(message)
    with tf.control_dependencies([tf.debugging.Assert(condition, [message])]):
        return tf.identity(x)


def add_alike(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """Without broadcasting, as in the native op."""
    return x + tf.reshape(y, tf.shape(x))


def cast(x: tf.Tensor, dtype: str) -> tf.Tensor:
    return x if x.dtype.name == dtype else tf.cast(x, dtype)


def zeros(shape: Sequence[Any], dtype: str, like: Any) -> tf.Tensor:
    return tf.zeros(shape, dtype)


def where(condition: tf.Tensor, x: tf.Tensor, otherwise: Any) -> tf.Tensor:
    return tf.where(condition, x, convert(otherwise, x.dtype))


def matmul(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """As one product of matrices, which converters and quantisers know."""
    if a.shape.rank != 3:
        return tf.matmul(a, b)
    rows = tf.matmul(tf.reshape(a, [-1, size(b, 0)]), b)
    return tf.reshape(rows, [size(a, 0), size(a, 1), size(b, 1)])


def transposed_matmul(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    return tf.matmul(a, b, transpose_a=True)


def split(x: tf.Tensor, parts: int) -> list[tf.Tensor]:
    return list(tf.split(x, parts, axis=-1))


def flip(x: tf.Tensor, axis: int) -> tf.Tensor:
    return tf.reverse(x, [axis])


def mean(x: tf.Tensor, axes: Sequence[int]) -> tf.Tensor:
    return tf.reduce_mean(x, axes, keepdims=True)


def amin(x: tf.Tensor, axes: Sequence[int]) -> tf.Tensor:
    return tf.reduce_min(x, axes, keepdims=True)


def amax(x: tf.Tensor, axes: Sequence[int]) -> tf.Tensor:
    return tf.reduce_max(x, axes, keepdims=True)


def layer_norm(x: tf.Tensor, gamma: Any, beta: Any, epsilon: float) -> tf.Tensor:
    if is_exporting() and (x.shape.rank or 0) > 2:  # tf2onnx would make the means a pooling.
        rows = layer_norm(tf.reshape(x, [-1, size(x, -1)]), gamma, beta, epsilon)
        return tf.reshape(rows, [size(x, axis) for axis in range(x.shape.rank)], exporting.RESHAPE)
    y = x - mean(x, [-1])
    if is_exporting():
        # ONNX Runtime replaces just these ops by its own norm, and only if they end with a beta.
        # A zero one would be optimised away first.
        y = y / tf.sqrt(mean(y**2, [-1]) + epsilon)
        if beta is None and gamma is not None:
            beta = tf.constant(1e-30, x.dtype, gamma.shape)
    else:
        y = y * rsqrt(mean(tf.square(y), [-1]) + epsilon)
    y = y if gamma is None else y * gamma
    return y if beta is None else y + beta


def missing_steps(x: tf.Tensor, axis: int) -> tf.Tensor | None:
    return None if x.shape[axis] is not None else tf.cast(size(x, axis) == 0, "int32")


def scan(
    body: Callable, carry: list[tf.Tensor], timed: dict[str, tf.Tensor], outputs: int, _: Any
) -> tuple:
    """ONNX and LiteRT convert only this form of loop."""
    steps, likes = size(timed["xw"], 0), carry[:outputs]
    arrays = {
        name: tf.TensorArray(value.dtype, steps, element_shape=value.shape[1:]).unstack(value)
        for name, value in timed.items()
    }

    def step(t: tf.Tensor, histories: list[tf.TensorArray], old: list[tf.Tensor]) -> tuple:
        new, given = body(old, {name: array.read(t) for name, array in arrays.items()})
        for after, before in zip(new, old, strict=True):
            after.set_shape(before.shape)
        return t + 1, [h.write(t, y) for h, y in zip(histories, given, strict=True)], new

    empty = [tf.TensorArray(like.dtype, steps, element_shape=like.shape) for like in likes]
    _, histories, last = tf.while_loop(
        lambda t, *_: t < steps,
        step,
        (tf.constant(0), empty, carry),
        maximum_iterations=steps,  # XLA needs it to differentiate the loop.
        name=exporting.LOOP if is_exporting() else None,
    )
    stacked = [_stacked(history, like) for history, like in zip(histories, likes, strict=True)]
    for whole, like in zip(stacked, likes, strict=True):
        whole.set_shape([timed["xw"].shape[0], *like.shape])
    return last, stacked


def _stacked(history: tf.TensorArray, like: tf.Tensor) -> tf.Tensor:
    if like.shape.is_fully_defined() or is_exporting() or history.flow.dtype != tf.variant:
        return history.stack()
    # After no steps, `stack` would not know the size of the batch.
    return tf.raw_ops.TensorListStack(
        input_handle=history.flow, element_shape=tf.shape(like), element_dtype=like.dtype
    )


def alter_gradients(
    tensors: list[tf.Tensor], backward: Callable, first_order_only: bool
) -> list[tf.Tensor]:
    @tf.custom_gradient
    def identity(*given: tf.Tensor) -> tuple[list[tf.Tensor], Callable]:
        def gradient(*upstream: Any) -> list[tf.Tensor]:
            altered = backward([tf.convert_to_tensor(u) for u in upstream], given[0])
            if not first_order_only:
                return list(altered)
            return [
                tf.raw_ops.PreventGradient(input=g, message=GUARD_IS_FIRST_ORDER) for g in altered
            ]

        return [tf.identity(t) for t in given], gradient

    return list(identity(*tensors))


def inference_only(run: Callable, inputs: Any) -> list[tf.Tensor]:
    if is_exporting() or not may_differentiate():
        return list(run(inputs))
    return [tf.raw_ops.PreventGradient(input=y, message=INT8_HAS_NO_GRADIENT) for y in run(inputs)]


def may_differentiate() -> bool:
    """A function may be differentiated long after it was traced."""
    return not tf.executing_eagerly() or context.could_be_recorded()


def uniform(shape: Sequence[Any], seed: tf.Tensor, stream: int, like: tf.Tensor) -> tf.Tensor:
    return tf.random.stateless_uniform(shape, seed + tf.constant([0, stream << 28], seed.dtype))


def repeatable(draw: Callable[[None], Any]) -> Any:
    return draw(None)


def is_fixed_in_a_loop(value: tf.Tensor) -> bool:
    return False  # A loop's body can advance a variable.
