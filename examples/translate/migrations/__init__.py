"""What reading a model folder of an earlier format takes. `network.py` has format 1's network."""

from collections.abc import Collection
from typing import Any

import numpy as np

from ..settings import Run


def description(stored: dict[str, Any]) -> dict[str, Any]:
    """The contents of model.json, with today's keys."""
    before: dict[int, dict] = {2: {"layout": 1}, 3: {"offset": False}, 4: {"raw_carry": False}}
    for added_in, settings in before.items():
        stored = stored | settings if stored["format"] < added_in else stored
    return stored


def checkpoint(
    arrays: dict[str, np.ndarray], run: Run, weights: Collection[str], rotation: dict[str, Any]
) -> dict[str, np.ndarray]:
    """Format 1 kept only its last weights, and Adam's moments in the plain axes."""
    if not rotation.keys() & arrays.keys():
        arrays = arrays | {name: variable.numpy() for name, variable in rotation.items()}
    if run.dev_losses and not any(name.startswith("best.") for name in arrays):
        arrays = arrays | {f"best.{name}": arrays[name] for name in weights}
        run.best_step = run.step
    return arrays
