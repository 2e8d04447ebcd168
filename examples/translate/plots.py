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
        if run.dev_losses:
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


def stability(trials: Sequence[Mapping], path: Path) -> None:
    """A column for each learning rate, and a line for each seed."""
    rates = sorted({trial["rate"] for trial in trials})
    figure = Figure((3 * len(rates), 5.5), layout="constrained")
    grid = figure.subplots(2, len(rates), sharex=True, sharey="row", squeeze=False)
    lines = {}
    for trial in trials:
        name, colour = ("no norm", "C1") if trial["norm"] == "none" else ("layer norm", "C0")
        top, bottom = grid[:, rates.index(trial["rate"])]
        top.set_title(f"learning rate {trial['rate']}")
        bottom.set_xlabel("step")
        for axes, key in ((top, "losses"), (bottom, "gradient_norms")):
            [lines[name]] = axes.semilogy(*_smooth(trial[key]), colour, linewidth=1)
            axes.grid(True, "both", alpha=0.2)
    grid[0, 0].set_ylabel("training loss")
    grid[0, 0].legend(lines.values(), lines.keys())
    grid[1, 0].set_ylabel("gradient norm before clipping")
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
