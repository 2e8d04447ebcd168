"""Held-out forecast errors with a few raw features, beside Keras' layers.

python -m benchmarks.forecasts
"""

import keras
import numpy as np

import ln_layers
from benchmarks.report import Table
from examples.forecast import WINDOW, demand, fitted

SEEDS, UNITS, TRAIN, TEST = range(3), 32, 2560, 4000


def autoregressive(features: int, rng: np.random.Generator) -> np.ndarray:
    """AR(1) series of variance 1."""
    series = rng.standard_normal((TRAIN + TEST, WINDOW + 1, features), np.float32)
    for t in range(WINDOW):
        series[:, t + 1] = 0.95 * series[:, t] + (1 - 0.95**2) ** 0.5 * series[:, t + 1]
    return series


def error(task: str, features: int, updates: int, make: type, **options: bool) -> float:
    """Squared, over the variance, as a mean over the seeds."""
    errors = []
    for seed in SEEDS:
        keras.utils.set_random_seed(seed)
        rng = np.random.default_rng(seed)
        seasonal = task == "seasonal"
        series = (
            demand(TRAIN + TEST, WINDOW + 1, rng) if seasonal else autoregressive(features, rng)
        )
        model = fitted(make(UNITS, **options), series[:TRAIN], updates)
        x, y = series[TRAIN:, :-1], series[TRAIN:, -1, 0]
        errors.append(np.mean((model.predict_on_batch(x)[:, 0] - y) ** 2) / y.var())
    return float(np.mean(errors))


def main() -> None:
    cases = [("AR(1)", n, cell, 600) for cell in ("LSTM", "GRU") for n in (1, 3, 8)]
    cases += [("seasonal", 3, "LSTM", updates) for updates in (600, 2400)]
    rows = {}
    for task, features, cell, updates in cases:
        ours = getattr(ln_layers, f"LayerNorm{cell}")
        rows[f"{task}, {features}, {cell}, {updates}"] = {
            "Keras": error(task, features, updates, getattr(keras.layers, cell)),
            "no offset": error(task, features, updates, ours, input_offset=False),
            "offset": error(task, features, updates, ours, input_offset=True),
        }
    ratios = {"offset / Keras": (["offset"], ["Keras"])}
    print(Table("Task, features, cell, updates", "", rows, ratios, mean=False).markdown())


if __name__ == "__main__":
    main()
