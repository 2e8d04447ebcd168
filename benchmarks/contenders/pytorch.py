"""PyTorch, in eager mode."""

from collections.abc import Callable

import numpy as np
import torch

from benchmarks.contenders import data


def runner(
    forward: Callable, weights: list, shape: tuple, backward: bool, width: int | None = None
) -> Callable[[], list]:
    """`width` is that of the output, if it is not the input's."""
    x = torch.tensor(data.normal(0, *shape), dtype=weights[0].dtype, requires_grad=backward)
    if not backward:
        return torch.inference_mode()(lambda: [forward(x)])
    dy = torch.tensor(data.normal(1, *shape[:-1], width or shape[-1]), dtype=x.dtype)

    def run() -> list:
        y = forward(x)
        return [y.detach(), *torch.autograd.grad(y, [x, *weights], dy)]

    return run


def _layer_norm(x: torch.Tensor, gamma: torch.Tensor, beta: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.layer_norm(x, x.shape[-1:], gamma, beta, data.EPSILON)


def norm(shape: tuple, function: Callable = _layer_norm) -> Callable[[], list]:
    weights = [torch.tensor(w, requires_grad=True) for w in data.norm_weights(shape[-1])]
    return runner(lambda x: function(x, *weights), weights, shape, True)


def rnn(
    cell: str,
    shape: tuple,
    backward: bool = True,
    dtype: str = "float32",
    projection_units: int = 0,
    features: int | None = None,
) -> Callable[[], list]:
    units, features = shape[-1], features or shape[-1]
    projection = {"proj_size": projection_units} if projection_units else {}
    layer = getattr(torch.nn, cell.upper())(features, units, batch_first=True, **projection)
    order = [0, 1, 2, 3] if cell == "lstm" else [1, 0, 2]  # Keras has z before r.
    gates, width = len(order) * units, projection_units or units
    bias = data.rnn_weight("bias", (gates,) if cell == "lstm" else (2, gates))
    values = [data.rnn_weight("kernel", (features, gates)).T]
    values += [data.rnn_weight("recurrent_kernel", (width, gates)).T]
    values += [bias, np.zeros_like(bias)] if cell == "lstm" else list(bias)
    for weight, value in zip(layer.parameters(), values, strict=False):
        parts = np.split(value, len(order))
        weight.data.copy_(torch.tensor(np.concatenate([parts[i] for i in order])))
    if projection_units:
        layer.weight_hr_l0.data.copy_(
            torch.tensor(data.rnn_weight("projection_kernel", (units, width)).T)
        )
    weights = list(layer.to(getattr(torch, dtype)).parameters())
    run = runner(lambda x: layer(x)[0], weights, (*shape[:2], features), backward, width)
    # NumPy has no bfloat16, so those results cannot be sampled.
    return lambda: run()[: 2 * (dtype == "float32")]
