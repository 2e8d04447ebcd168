"""The pictures. Figures are made without pyplot, so no display is needed."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from .files import replacing
from .settings import Run


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=110)


def _smooth(values: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """Steps and values, averaged over up to 20 steps: the loss swings with a batch's length."""
    window = np.clip(len(values) // 20, 1, 20)
    means = np.convolve(values, np.ones(window) / window, "valid")
    return np.arange(len(means)) + (window + 1) / 2, means


def losses(run: Run, path: Path) -> None:
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    if run.losses:
        axes.plot(*_smooth(run.losses), label="training (sampled softmax)")
        axes.plot(*zip(*run.dev_losses, strict=True), "o-", label="dev")
        axes.legend()
    axes.set(xlabel="step", ylabel="cross-entropy per subword", ylim=(0, None))
    axes.grid(alpha=0.3)
    _save(figure, path)


def attention(source: list[str], target: list[str], weights: np.ndarray, path: Path) -> None:
    figure = Figure((2 + 0.35 * len(source), 1.5 + 0.35 * len(target)), layout="constrained")
    axes = figure.subplots()
    axes.imshow(weights, cmap="Blues", vmin=0, vmax=1)
    axes.xaxis.tick_top()
    axes.set_xticks(range(len(source)), source, rotation=90, parse_math=False)
    axes.set_yticks(range(len(target)), target, parse_math=False)
    _save(figure, path)


def stability(trials: Sequence[Mapping], unigram: float, path: Path) -> None:
    """A row for each cell, a column for each setting, and a line for each run."""
    cells, settings, contenders = (
        list(dict.fromkeys(trial[key] for trial in trials))
        for key in ("cell", "setting", "contender")
    )
    figure = Figure((2.5 * len(settings), 1 + 2.6 * len(cells)), layout="constrained")
    grid = figure.subplots(len(cells), len(settings), sharex=True, sharey=True, squeeze=False)
    for trial in trials:
        axes = grid[cells.index(trial["cell"]), settings.index(trial["setting"])]
        axes.plot(*_smooth(trial["losses"]), f"C{contenders.index(trial['contender'])}")
    _save(figure, path)


def padding(steps: Sequence[int], norms: Mapping[str, Sequence[float]], path: Path) -> None:
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for name, values in norms.items():
        [line] = axes.semilogy(steps, values, ".-", label=name)
        if not (finite := np.isfinite(values)).all():
            first = steps[int(finite.argmin())]
            axes.axvline(first, color=line.get_color(), linestyle=":")
            line.set_label(f"{name}: overflows at {first}")
    axes.set_xscale("symlog", linthresh=1)
    axes.set(xlabel="leading all-zero steps", ylabel="gradient norm", xlim=(0, steps[-1]))
    axes.grid(alpha=0.3)
    axes.legend()
    _save(figure, path)
