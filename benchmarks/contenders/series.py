"""Series to forecast, [time, features]: real ones, and generated ones that outgrow their start.

The real ones are not ours to ship. statsmodels holds those in the public domain:

    sunspots, elnino    the US National Oceanic and Atmospheric Administration
    co2                 Keeling and Whorf, Scripps Institution of Oceanography
    macrodata           the Federal Reserve Bank of St. Louis and the US Bureau of Labor Statistics
    elec_equip          Eurostat
    danish_data         Johansen and Juselius, 1990
    nile                Cobb, 1978

Beijing's air is from "Beijing PM2.5" by Song Xi Chen, UCI Machine Learning Repository,
doi:10.24432/C5JS49, CC BY 4.0 (Liang et al., Proc. R. Soc. A 471, 2015). The published figures
use its PM2.5, dew point, temperature, pressure and wind speed, in the first 26,000 rows with PM2.5.
"""

import importlib
from pathlib import Path

import numpy as np

_TIME = np.linspace(0, 1, 1000)[:, None]


def from_file(path: Path) -> np.ndarray:
    """A CSV file with a header. Columns that are not all numbers are dropped."""
    rows = np.genfromtxt(path, delimiter=",", skip_header=1, ndmin=2)
    rows = rows[:, ~np.isnan(rows).any(0)]
    if len(rows) < 200 or not rows.size:
        raise SystemExit(f"{path} must have 200 rows and a column of numbers, got {rows.shape}")
    return rows


def from_statsmodels(name: str) -> np.ndarray:
    frame = importlib.import_module(f"statsmodels.datasets.{name}").load_pandas().data
    dates = [column for column in frame if column.lower() in ("year", "quarter")]
    rows = frame.drop(columns=dates).interpolate().to_numpy("float64")
    return rows.reshape(-1, 1) if name == "elnino" else rows  # It has a column for each month.


def _waves(rng: np.random.Generator, periods: list[float]) -> np.ndarray:
    turns = np.arange(len(_TIME))[:, None] / periods + rng.random(len(periods))
    return np.sin(2 * np.pi * turns) + rng.normal(0, 0.2, turns.shape)


def generated(name: str) -> np.ndarray:
    rng = np.random.default_rng(0)
    return {
        "trend": lambda: 5 * _TIME + _waves(rng, [12]),
        "swings": lambda: np.exp(1.5 * _TIME) * _waves(rng, [7, 12, 30]),
        "drift": lambda: rng.normal(0.05, 1, (len(_TIME), 2)).cumsum(0),
        "compound": lambda: np.exp(_TIME * rng.uniform(0.5, 1, 8)) * (8 + _waves(rng, [12] * 8)),
    }[name]()
