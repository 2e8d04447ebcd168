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
    """A seeded stream, repeated: 1e8 numbers are slow to draw, and too many for all to keep."""
    return np.resize(_stream(seed)[: math.prod(shape)], shape)


def half_mask(batch: int, steps: int) -> np.ndarray:
    """Right padding, with lengths spread evenly up to `steps`, in random order."""
    lengths = np.round((np.random.default_rng(7).permutation(batch) + 0.5) * steps / batch)
    return np.arange(steps) < lengths[:, None]


def norm_weights(width: int) -> list[np.ndarray]:
    return [1 + 0.1 * normal(2, width), 0.1 * normal(3, width)]


def rnn_weights(cell: str, units: int, normed: bool) -> list[np.ndarray]:
    """In Keras' order. The input is as wide as the state."""
    gates = (4 if cell == "lstm" else 3) * units
    kernels = [normal(seed, units, gates) / np.float32(math.sqrt(units)) for seed in (4, 5)]
    bias = 0.1 * (normal(6, gates) if cell == "lstm" else normal(6, 2, gates))
    if not normed:
        return [*kernels, bias]
    gamma, beta = norm_weights(gates)
    if cell == "gru":
        return [*kernels, bias, gamma, 0.1 * gamma]
    return [*kernels, bias, gamma, beta, 0.1 * gamma, beta, *norm_weights(units)]
