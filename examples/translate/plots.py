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


def stability(trials: Sequence[Mapping], unigram: float, path: Path) -> None:
    """A dot for each run. One that diverged is a cross on the top edge."""
    cells, settings, contenders, seeds = (
        list(dict.fromkeys(trial[key] for trial in trials))
        for key in ("cell", "setting", "contender", "seed")
    )
    figure = Figure((10, 6), layout="constrained")
    grid = figure.subplots(2, len(cells), sharex=True, sharey="row", squeeze=False)
    for trial in trials:
        n = contenders.index(trial["contender"])
        within = (n + 0.25 + 0.5 * (seeds.index(trial["seed"]) + 0.5) / len(seeds)) / len(
            contenders
        )
        x = settings.index(trial["setting"]) + 0.8 * (within - 0.5)
        values = trial["dev_loss"], max(trial["gradient_norms"])
        for axes, y in zip(grid[:, cells.index(trial["cell"])], values, strict=True):
            if trial["diverged"]:
                axes.plot(x, 1, f"xC{n}", transform=axes.get_xaxis_transform(), clip_on=False)
            else:
                axes.plot(x, y, f"oC{n}", markersize=5, alpha=0.8)
    for cell, (top, bottom) in zip(cells, grid.T, strict=True):
        lost = [trial["diverged"] for trial in trials if trial["cell"] == cell]
        top.set_title(f"{cell}: {sum(lost)} of {len(lost)} runs diverged")
        baseline = top.axhline(unigram, color="gray", linestyle=":")
        bottom.set_yscale("log")
        bottom.set_xticks(range(len(settings)), settings)
        bottom.set_xlim(-0.5, len(settings) - 0.5)
        for axes in (top, bottom):
            axes.grid(axis="y", alpha=0.3)
            for left in range(1, len(settings), 2):
                axes.axvspan(left - 0.5, left + 0.5, color="0.95", zorder=0)
    grid[0, 0].set_ylabel("dev loss, nats a byte")
    grid[1, 0].set_ylabel("largest gradient norm")
    dots = [grid[0, 0].plot([], f"oC{n}")[0] for n in range(len(contenders))]
    labels = [*contenders, "byte frequencies alone"]
    figure.legend([*dots, baseline], labels, loc="outside lower center", ncols=len(labels))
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
    figure.legend(loc="outside lower center", ncols=2, fontsize="small")
    _save(figure, path)
