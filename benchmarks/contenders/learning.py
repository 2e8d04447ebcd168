"""Trains small models with default arguments, and returns their held-out errors.

All series are generated. Each function runs in a process with one thread.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import ln_layers
from benchmarks.contenders import tasks

Layer = tuple[str, dict[str, Any]]  # a class of Keras or of ours, by name, and its options
Batch = tuple[np.ndarray, np.ndarray]
_WINDOW = 30


def _layer(layer: Layer, units: int, **options: Any) -> keras.Layer:
    name, own = layer
    return getattr(ln_layers if name.startswith("LayerNorm") else keras.layers, name)(
        units, **own, **options
    )


def _adam(rate: float, steps: int, floor: float, **options: Any) -> keras.Optimizer:
    schedule = keras.optimizers.schedules.CosineDecay(rate, steps, floor)
    return keras.optimizers.Adam(schedule, **options)


def _train(
    model: keras.Model,
    loss: Callable,
    optimizer: keras.Optimizer,
    batch: Callable[[], Batch],
    steps: int,
) -> None:
    # XLA is faster with Keras' loops, and much slower with the gradient of an embedding.
    @tf.function(jit_compile=loss is not _nats, autograph=False)
    def step(x: tf.Tensor, y: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            value = tf.reduce_mean(loss(y, model(x, training=True)))
        gradients = map(tf.convert_to_tensor, tape.gradient(value, model.trainable_weights))
        optimizer.apply(list(gradients), model.trainable_weights)

    optimizer.build(model.trainable_weights)
    for _ in range(steps):
        step(*batch())


def _predict(model: keras.Model, x: np.ndarray) -> np.ndarray:
    return tf.function(model, autograph=False)(x).numpy()


def _regressor(layer: Layer, seed: int, x: np.ndarray, y: np.ndarray, **options: Any) -> Any:
    keras.utils.set_random_seed(seed)
    rnn, head = _layer(layer, 32, **options), keras.layers.Dense(y.shape[-1])
    return keras.Sequential([keras.Input([None, x.shape[2]]), rnn, head])


def _unexplained(model: keras.Model, x: np.ndarray, y: np.ndarray) -> float:
    """The squared error over the variance, so 1 is no learning."""
    return float(np.mean((_predict(model, x) - y) ** 2) / y.var())


def memory(layer: Layer, seed: int, task: str, steps: int = 1500, **sizes: int) -> float:
    draw: Callable = functools.partial(tasks.draw, task, np.random.default_rng(seed), **sizes)
    held_out = draw(1000)
    model, optimizer = (
        _regressor(layer, seed, *held_out),
        _adam(3e-3, steps, 0.1, global_clipnorm=1),
    )
    _train(model, tf.math.squared_difference, optimizer, lambda: draw(32), steps)
    return _unexplained(model, *held_out)


def regression(layer: Layer, seed: int, task: str, features: int) -> float:
    rng, kept = np.random.default_rng(seed), 2560
    x, y = tasks.draw(task, rng, 3000, features=features)

    def batch() -> Batch:
        rows = rng.integers(kept, size=64)
        return x[rows], y[rows]

    model = _regressor(layer, seed, x, y)
    _train(model, tf.math.squared_difference, _adam(3e-3, 600, 0), batch, 600)
    return _unexplained(model, x[kept:], y[kept:])


def sensor_stream(layer: Layer, seed: int, steps: int = 1500, length: int = 50) -> list[float]:
    """Trains on `length` steps. Gives the error late in streams 100 times as long, and on the same
    readings with the state cleared every `length` steps.
    """
    draw = functools.partial(tasks.draw, "sensors", np.random.default_rng(seed))
    x, y = draw(32, length=100 * length)
    model = _regressor(layer, seed, x, y, return_sequences=True)
    batch = functools.partial(draw, 32, length=length)
    _train(model, tf.math.squared_difference, _adam(3e-3, steps, 0.1), batch, steps)
    late_x, late_y = (a[:, 20 * length :] for a in (x, y))
    streamed = np.mean((_predict(model, x)[:, 20 * length :] - late_y) ** 2) / late_y.var()
    windows = (a.reshape(-1, length, a.shape[2]) for a in (late_x, late_y))
    return [float(streamed), _unexplained(model, *windows)]


def _windows(text: np.ndarray, starts: np.ndarray, length: int = _WINDOW) -> Batch:
    both = text[starts[:, None] + np.arange(length + 1)]
    return both[:, :-1], both[:, 1:]


def _bytes(corpus: Path, name: str) -> np.ndarray:
    return np.fromfile(corpus / name, np.uint8).astype("int32")


def _nats(y: Any, logits: Any) -> tf.Tensor:
    return tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits)


def _byte_model(layer: Layer, seed: int, depth: int) -> Any:
    keras.utils.set_random_seed(seed)
    stack = [_layer(layer, 64, return_sequences=True) for _ in range(depth)]
    first = keras.Input([None], dtype="int32"), keras.layers.Embedding(256, 64)
    return keras.Sequential([*first, *stack, keras.layers.Dense(256)])


def _sampler(text: np.ndarray, seed: int) -> Callable[[], Batch]:
    rng = np.random.default_rng(seed)
    return lambda: _windows(text, rng.integers(len(text) - _WINDOW - 1, size=16))


def text(layer: Layer, seed: int, corpus: Path, depth: int) -> float:
    """Nats a byte, with no skip connections."""
    model, dev = _byte_model(layer, seed, depth), _bytes(corpus, "dev.tsv")
    batch = _sampler(_bytes(corpus, "train.tsv"), seed)
    _train(model, _nats, keras.optimizers.Adam(2e-3), batch, 800)
    x, y = _windows(dev, np.arange(0, len(dev) - _WINDOW - 1, 400))
    return float(np.mean(_nats(y, _predict(model, x))))


def text_stream(layer: Layer, seed: int, corpus: Path) -> list[float]:
    """Nats a byte late in streams of 5,000, and on the same bytes in windows of 100."""
    model, batch = _byte_model(layer, seed, 2), _sampler(_bytes(corpus, "train.tsv"), seed)
    _train(model, _nats, _adam(3e-3, 2000, 0.1), batch, 2000)
    x, y = _windows(_bytes(corpus, "dev.tsv"), 5000 * np.arange(16), 5000)
    short_x, short_y = (a[:, 1000:].reshape(-1, 100) for a in (x, y))
    losses = _nats(y, _predict(model, x))[:, 1000:], _nats(short_y, _predict(model, short_x))
    return [float(np.mean(loss)) for loss in losses]


def _before_and_after_quantizing(model: keras.Model, score: Callable[[], list]) -> list:
    before = score()
    for layer in model.layers:
        if isinstance(layer, keras.layers.RNN):
            layer.quantize("int8")
    return list(zip(before, score(), strict=True))


def int8_text(layer: Layer, corpus: Path) -> list:
    """Nats a byte in float32 and in 8 bits: in windows of 100, and in streams of 10,000."""
    model, batch = _byte_model(layer, 0, 2), _sampler(_bytes(corpus, "train.tsv"), 0)
    _train(model, _nats, _adam(3e-3, 2000, 0.1), batch, 2000)
    x, y = _windows(_bytes(corpus, "dev.tsv"), 10_000 * np.arange(10), 10_000)
    cuts = [(x.reshape(-1, length), y.reshape(-1, length)) for length in (100, 10_000)]
    return _before_and_after_quantizing(
        model, lambda: [float(np.mean(_nats(y, _predict(model, x)))) for x, y in cuts]
    )


def int8_raw(layer: Layer, features: int) -> list:
    """The error in float32 and in 8 bits, where every second feature is 1,000 times as large.

    The target follows a small one. Training is on even features, and the kernel is then rescaled.
    """
    rng, sizes = np.random.default_rng(0), np.resize([1, 1000], features).astype("float32")
    draw = functools.partial(tasks.draw, "next_value", rng, features=features)
    x, y = draw(1000)
    model = _regressor(layer, 0, x, y)
    _train(model, tf.math.squared_difference, _adam(3e-3, 600, 0), lambda: draw(64), 600)
    kernel = model.layers[0].cell.kernel
    kernel.assign(kernel / sizes[:, None])
    return _before_and_after_quantizing(model, lambda: [_unexplained(model, x * sizes, y)])
