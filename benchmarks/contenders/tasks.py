"""Generated series, [rows, length, features], each with its targets."""

import numpy as np
from numpy.random import Generator

Batch = tuple[np.ndarray, np.ndarray]


def adding(rng: Generator, rows: int, length: int = 100) -> Batch:
    """The sum of two marked values, one in each half (Hochreiter and Schmidhuber, 1997)."""
    values, half = rng.random((rows, length)), length // 2
    marks = np.eye(half)[rng.integers(half, size=(rows, 2))].reshape(rows, length)
    return np.stack([values, marks], 2), (values * marks).sum(1)[:, None] - 1


def first_symbol(rng: Generator, rows: int, length: int = 40) -> Batch:
    """Which of eight symbols came before a run of eight others."""
    symbols = rng.integers(8, 16, (rows, length))
    symbols[:, 0] -= 8
    return np.eye(16)[symbols], np.eye(8)[symbols[:, 0]]


def total(rng: Generator, rows: int, length: int = 100) -> Batch:
    """The sum of the whole series."""
    series = rng.standard_normal((rows, length, 1))
    return series, series.sum(1) / np.sqrt(length)


def rare_event(rng: Generator, rows: int, length: int = 200) -> Batch:
    """Whether the first of eight noisy sensors ever spiked."""
    spiked, series = rng.random((rows, 1)) < 0.5, rng.standard_normal((rows, length, 8))
    series[..., 0] += 8 * spiked * np.eye(length)[rng.integers(length, size=rows)]
    return series, spiked - 0.5


def _wander(rng: Generator, rows: int, length: int, features: int, keep: float) -> np.ndarray:
    """An autoregressive series of variance 1."""
    series = rng.standard_normal((length, rows, features))
    for t in range(1, length):
        series[t] = keep * series[t - 1] + np.sqrt(1 - keep**2) * series[t]
    return series.swapaxes(0, 1)


def next_value(rng: Generator, rows: int, features: int) -> Batch:
    series = _wander(rng, rows, 25, features, 0.95)
    return series[:, :24], series[:, 24, :1]


def shared_level(rng: Generator, rows: int, features: int) -> Batch:
    """The level that positive sensors all follow."""
    level, gains = rng.uniform(1, 5, (rows, 1)), rng.uniform(0.5, 1.5, features)
    return level[:, None] * gains * rng.normal(1, 0.1, (rows, 24, features)), level - 3


def loudness(rng: Generator, rows: int, features: int) -> Batch:
    """The logarithm of the noise's size."""
    size = rng.normal(0, 0.5, (rows, 1))
    return rng.normal(0, np.exp(size)[:, None], (rows, 24, features)), size


def sensors(rng: Generator, rows: int, length: int) -> Batch:
    """At each step, a wandering level that four noisy sensors read, with gains and offsets."""
    level = _wander(rng, rows, length, 1, 0.98)
    readings = level * [1, 0.5, -1, 2] + [3, 0, 1, -2]
    return rng.normal(readings, 2), level


def draw(task: str, rng: Generator, rows: int, **sizes: int) -> Batch:
    x, y = globals()[task](rng, rows, **sizes)
    return x.astype("float32"), y.astype("float32")
