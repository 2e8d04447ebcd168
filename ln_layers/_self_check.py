"""Compares each kind of layer's output and gradients with float64 standard ops."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

import ln_layers
from ln_layers._spec.backend import Backend

_SHAPE = 3, 4, 21


def _error(xp: Backend, call: Callable, shapes: list) -> float:
    """The largest relative one of `call(dtype, x, *weights)`."""
    rng, on = np.random.default_rng(0), xp.native.device(None)
    arrays = [rng.normal(0, 0.5, tuple(shape)).astype("float32") for shape in (_SHAPE, *shapes)]

    def results(dtype: str) -> list[np.ndarray]:
        return xp.native.evaluate(lambda *a: call(dtype, *a), arrays, [dtype] * len(arrays), on)

    with ln_layers.standard_ops():
        expected = results("float64")
    with xp.native.without_tf32():
        pairs = zip(results("float32"), expected, strict=True)
    return float(np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in pairs]))


def _keras_error(xp: Backend, layer: Any) -> float:
    def call(dtype: str, x: Any, *weights: Any) -> Any:
        model = type(layer).from_config({**layer.get_config(), "dtype": dtype})
        model.build(_SHAPE)  # Here, because JAX has float64 only within `evaluate`.
        return model.stateless_call(weights, model.non_trainable_variables, x)[0]

    layer.build(_SHAPE)
    return _error(xp, call, [weight.shape for weight in layer.trainable_weights])


def _torch_error(xp: Backend, module: Any) -> float:
    import torch

    def call(_: str, x: Any, *weights: Any) -> Any:
        named = dict(zip(dict(module.named_parameters()), weights, strict=True))
        return torch.func.functional_call(copy.deepcopy(module).to(x), named, x)[0]

    return _error(xp, call, [weight.shape for weight in module.parameters()])


def errors(xp: Backend, with_keras: bool) -> dict[str, float]:
    if not with_keras:
        modules = ln_layers.torch.LayerNormLSTM, ln_layers.torch.LayerNormGRU
        return {cls.__name__: _torch_error(xp, cls(_SHAPE[-1], 9)) for cls in modules}
    layers = [
        ln_layers.FusedLayerNorm(),
        ln_layers.FusedRMSNorm(),
        ln_layers.LayerNormLSTM(9),
        ln_layers.LayerNormGRU(9),
    ]
    return {type(layer).__name__: _keras_error(xp, layer) for layer in layers}
