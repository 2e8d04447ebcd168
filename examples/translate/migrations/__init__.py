"""What reading a model folder of an earlier format takes. `network.py` has format 1's network."""

from collections.abc import Collection
from typing import Any

import numpy as np

from ..settings import Run


def description(stored: dict[str, Any]) -> dict[str, Any]:
    """The contents of model.json, with today's keys."""
    if stored["format"] == 1:
        stored = stored | {"layout": 1}
    return stored | {"offset": False} if stored["format"] in (1, 2) else stored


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
