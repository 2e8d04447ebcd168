"""The random inputs, which are the same in every process."""

import functools
import math

import numpy as np

EPSILON = 1e-3
_PERIOD = 4_000_037  # A prime, so that repeats do not line up with rows.


@functools.cache
def _stream(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(_PERIOD, np.float32)


def normal(seed: int, *shape: int) -> np.ndarray:
    """A seeded stream, repeated: millions of numbers are slow to draw for every case."""
    return np.resize(_stream(seed)[: math.prod(shape)], shape)


def half_mask(batch: int, steps: int) -> np.ndarray:
    """Right padding, with lengths spread evenly up to `steps`, in random order."""
    lengths = np.round((np.random.default_rng(7).permutation(batch) + 0.5) * steps / batch)
    return np.arange(steps) < lengths[:, None]


def norm_weights(width: int) -> list[np.ndarray]:
    return [1 + 0.1 * normal(2, width), 0.1 * normal(3, width)]


def offset(gates: int) -> np.ndarray:
    return 0.2 * normal(7, gates)


def rnn_weight(name: str, shape: tuple, damped: bool = False) -> np.ndarray:
    """By its name in Keras. The gamma of h U is `damped`, as the layers start it."""
    kernels = {"kernel": 4, "recurrent_kernel": 5, "projection_kernel": 8}
    if name in kernels:
        return normal(kernels[name], *shape) / np.float32(math.sqrt(shape[0]))
    if name == "gamma":
        return norm_weights(*shape)[0] * np.float32(0.1 if damped else 1)
    return offset(*shape) if name == "offset" else 0.1 * normal(6, *shape)
