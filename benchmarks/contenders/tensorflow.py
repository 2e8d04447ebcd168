"""ln-layers and Keras, on TensorFlow."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from benchmarks.contenders import data, layers, models

Run = Callable[[], list]

tf.get_logger().setLevel("ERROR")  # It takes each case's new function for a retracing.


def runner(forward: Callable, weights: list, x: Any, dy: Any, xla: bool) -> Run:
    """Returns y, and given `dy` also the gradients of x and of every weight."""

    @tf.function(jit_compile=xla, autograph=False)
    def run(x: tf.Tensor, dy: tf.Tensor | None) -> list:
        if dy is None:
            return [forward(x)]
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = forward(x)
        return [y, *tape.gradient(y, [x, *weights], dy)]

    return lambda: run(x, dy)


def tensor(seed: int, shape: tuple, dtype: str = "float32") -> tf.Tensor:
    return tf.cast(tf.constant(data.normal(seed, *shape)), dtype)


def norm(layer: str, shape: tuple, xla: bool = False, axis: int = -1) -> Run:
    made = layers.layer_class(layer)(axis=axis, epsilon=data.EPSILON)
    made.build(shape)
    made.set_weights(data.norm_weights(shape[axis]))
    return runner(made, made.weights, tensor(0, shape), tensor(1, shape), xla)


def rnn(
    layer: str,
    cell: str,
    shape: tuple,
    backward: bool = True,
    xla: bool = False,
    padded: bool = False,
    dtype: str = "float32",
    **options: Any,
) -> Run:
    policy = {} if dtype == "float32" else {"dtype": f"mixed_{dtype}"}
    made = layers.rnn(layer, cell, shape, **options, **policy)
    flags = {"mask": tf.constant(data.half_mask(*shape[:2]))} if padded else {}
    x = tensor(0, (*shape[:2], options.get("features", shape[2])), dtype)
    dy = tensor(1, made.compute_output_shape(x.shape), dtype) if backward else None
    run = runner(lambda x: made(x, training=backward, **flags), made.trainable_weights, x, dy, xla)
    # Libraries lay out their weights differently, so only y and dx are compared.
    return lambda: run()[:2]


def training(model: str, fused: bool, xla: bool, **options: Any) -> Run:
    """One step of Keras' own training, with Adam."""
    keras.utils.set_random_seed(0)
    made, loss, arrays = getattr(models, model)(fused, **options)
    made.compile("adam", loss, jit_compile=False)
    if fused and xla and not all(layer.supports_jit for layer in made.layers):
        raise SystemExit("Our kernels cannot run under XLA here, so this would time standard ops")
    batch = tuple(map(tf.constant, arrays))
    step = tf.function(made.train_step, jit_compile=xla)
    return lambda: [step(batch)["loss"].numpy()]
