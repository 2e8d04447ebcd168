"""Dropout, DropConnect and zoneout, as tensors that native and standard ops both take."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ln_layers._functions import arguments
from ln_layers._spec.backend import Backend
from ln_layers._spec.types import Tensor

Uniform = Callable[[list], Tensor]  # draws a tensor of this shape from [0, 1)


class Noise(NamedTuple):
    dropout: Tensor = None  # [batch, features]
    recurrent_dropout: Tensor = None  # [batch, units]
    dropconnect: Tensor = None  # like the recurrent kernel
    zoneout: Tensor = None  # how much of the old h each unit keeps: a scalar, or like the output


def is_static(training: Any) -> bool:
    return training is None or isinstance(training, bool | int | np.generic)


def in_training(
    xp: Backend, training: Any, like: Tensor, draw: Callable[[], Tensor], otherwise: float
) -> Tensor:
    """`draw()` in the dtype of `like`, or outside training, None.

    If `training` is a tensor, the result holds `otherwise` wherever that is false.
    """
    if is_static(training):
        return xp.cast(draw(), xp.dtype(like)) if training else None
    flag = xp.cast(arguments.tensor(xp, training, like), "bool")
    arguments.check_shape(xp, "training", flag, ())
    return xp.where(flag, xp.cast(draw(), xp.dtype(like)), otherwise)


def drop_mask(xp: Backend, rate: float, shape: list[int], uniform: Uniform) -> Tensor:
    return xp.cast(uniform(shape) >= rate, "float32") / (1 - rate)


def zoneout_weights(
    xp: Backend, rate: float, training: Any, x: Tensor, units: int, uniform: Uniform
) -> Tensor:
    if not rate:
        return None
    shape = [*(xp.size(x, a) for a in range(len(xp.shape(x)) - 1)), units]
    drawn = in_training(xp, training, x, lambda: uniform(shape) < rate, rate)
    return xp.convert(rate, xp.dtype(x), x) if drawn is None else drawn
