"""ln-layers, Keras and Sonnet."""

import importlib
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


def _norm_layer(layer: str, shape: tuple, axis: int, dtype: str) -> Any:
    if layer != "sonnet":
        return layers.norm(layer, shape, axis, dtype)
    gamma, beta = (lambda *_, w=w: tf.constant(w) for w in data.norm_weights(shape[axis]))
    module = importlib.import_module("sonnet").LayerNorm(-1, True, True, data.EPSILON, gamma, beta)
    module(tf.zeros([1, shape[-1]]))
    return module


def norm(
    layer: str,
    shape: tuple,
    backward: bool,
    chain: int = 1,
    xla: bool = False,
    eager: bool = False,
    axis: int = -1,
    dtype: str = "float32",
) -> Run:
    module = _norm_layer(layer, shape, axis, dtype)
    weights = [module.scale, module.offset] if layer == "sonnet" else module.weights

    def forward(x: tf.Tensor) -> tf.Tensor:
        for _ in range(chain):
            x = module(x)
        return x

    x = tensor(0, shape, dtype)
    if eager:
        return lambda: [forward(x)]
    return runner(forward, weights, x, tensor(1, shape, dtype) if backward else None, xla)


def add_norm(layer: str, shape: tuple) -> Run:
    module, add = _norm_layer(layer, shape, -1, "float32"), keras.layers.Add()

    def forward(pair: list) -> tf.Tensor:
        return module(pair if layer == "FusedAddLayerNorm" else add(pair))

    return runner(forward, [], [tensor(0, shape), tensor(1, shape)], None, xla=False)


def rnn(
    layer: str,
    cell: str,
    shape: tuple,
    backward: bool = True,
    xla: bool = False,
    reset: bool = False,
    padded: bool = False,
    dtype: str = "float32",
    **options: Any,
) -> Run:
    policy = {} if dtype == "float32" else {"dtype": f"mixed_{dtype}"}
    made = layers.rnn(layer, cell, shape, **options, **policy)
    # About one step in 20.
    flags = {"reset": tensor(2, shape[:2]) > 1.645} if reset else {}
    if padded:
        flags["mask"] = tf.constant(data.half_mask(*shape[:2]))
    x = tensor(0, (*shape[:2], options.get("features", shape[2])), dtype)
    dy = tensor(1, made.compute_output_shape(x.shape), dtype) if backward else None
    run = runner(lambda x: made(x, training=backward, **flags), made.trainable_weights, x, dy, xla)
    # Libraries lay out their weights differently, so only y and dx are compared.
    return lambda: run()[:2]


def training(model: str, fused: bool, xla: bool, **sizes: int) -> Run:
    """One step of Keras' own training, with Adam."""
    keras.utils.set_random_seed(0)
    made, loss, arrays = getattr(models, model)(fused, **sizes)
    made.compile("adam", loss, jit_compile=False)
    batch = tuple(map(tf.constant, arrays))
    step = tf.function(made.train_step, jit_compile=xla)
    return lambda: [step(batch)["loss"].numpy()]
