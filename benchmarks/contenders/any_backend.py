"""Keras layers on JAX or PyTorch, whichever KERAS_BACKEND names."""

import importlib
from collections.abc import Callable
from typing import Any

import keras

from benchmarks.contenders import data, layers

Run = Callable[[], list]


def _runner(layer: keras.Layer, shape: tuple) -> Run:
    """Returns y, and the gradients of x and of every weight."""
    framework = importlib.import_module(keras.backend.backend())
    x, dy = (keras.ops.convert_to_tensor(data.normal(seed, *shape)) for seed in (0, 1))
    weights = [weight.value for weight in layer.trainable_weights]

    def on_torch() -> list:
        y = layer(x.requires_grad_(), training=True)
        return [y.detach(), *framework.autograd.grad(y, [x, *weights], dy)]

    def call(x: Any, *values: Any) -> Any:
        return layer.stateless_call(values, layer.non_trainable_variables, x, training=True)[0]

    def on_jax(x: Any, dy: Any, *values: Any) -> list:
        y, backward = framework.vjp(call, x, *values)
        return [y, *backward(dy)]

    if framework.__name__ == "torch":
        return on_torch
    compiled = framework.jit(on_jax)
    return lambda: list(framework.block_until_ready(compiled(x, dy, *weights)))


def rnn(layer: str, cell: str, shape: tuple) -> Run:
    run = _runner(layers.rnn(layer, cell, shape), shape)
    return lambda: run()[:2]
