"""Forecasts seasonal demand from three raw features, beside Keras' LSTM.

python -m examples.forecast    # needs matplotlib
"""

from pathlib import Path

import keras
import numpy as np
from matplotlib.figure import Figure

import ln_layers

WINDOW, PERIOD = 24, 12


def demand(count: int, steps: int, rng: np.random.Generator) -> np.ndarray:
    """Three products' sales in shops of many sizes: [count, steps, 3]."""
    angle = 2 * np.pi * (np.arange(steps)[:, None] / PERIOD + rng.random((count, 1, 3)))
    level = rng.uniform(1, 5, (count, 1, 1)) * rng.uniform(0.8, 1.2, (count, 1, 3))
    values = level * (1 + 0.4 * np.sin(angle)) + rng.normal(0, 0.1, (count, steps, 3))
    return values.astype("float32")


def fitted(layer: keras.Layer, series: np.ndarray, steps: int) -> keras.Model:
    """A model that predicts the first feature's last value from the steps before."""
    x, y = series[:, :-1], series[:, -1, 0]
    model = keras.Sequential([keras.Input(x.shape[1:]), layer, keras.layers.Dense(1)])
    rate = keras.optimizers.schedules.CosineDecay(0.01, steps)
    model.compile(keras.optimizers.Adam(rate), "mse", steps_per_execution=20)
    model.fit(x, y, batch_size=64, epochs=steps * 64 // len(x), verbose=0)
    return model


def main(steps: int = 1000, plot: Path = Path("runs/forecast.png")) -> None:
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    train, test = demand(2560, WINDOW + 1, rng), demand(64, 3 * WINDOW, rng)
    starts = range(2 * WINDOW)
    windows = np.stack([test[:, start : start + WINDOW] for start in starts], 1)
    actual = test[:, WINDOW:, 0]

    figure = Figure(figsize=(8, 3.5), layout="constrained")
    axes = figure.add_subplot(xlabel="step", ylabel="demand", title="One step ahead, held out")
    axes.plot(actual[0], "k.", label="actual")
    for make in (keras.layers.LSTM, ln_layers.LayerNormLSTM):
        model = fitted(make(32), train, steps)
        forecast = model.predict(windows.reshape(-1, WINDOW, 3), 1024, verbose=0)
        forecast = forecast.reshape(actual.shape)
        axes.plot(forecast[0], label=make.__name__)
        error = np.mean((forecast - actual) ** 2) / actual.var()
        print(f"{make.__name__}: squared error over the variance {error:.4f}")
    axes.legend(loc="upper right")
    plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(plot, dpi=100)
    print(f"Plotted in {plot}")


if __name__ == "__main__":
    main()
