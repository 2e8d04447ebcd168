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


def stability(
    sweeps: Sequence[Mapping], rates: Sequence[float], unigram: float, path: Path
) -> None:
    """A heat map for each cell and contender. Anything worse than `unigram` has its colour."""
    cells, contenders = (
        list(dict.fromkeys(s[key] for s in sweeps)) for key in ("cell", "contender")
    )
    figure = Figure((2 + 3 * len(contenders), 0.6 + 2.2 * len(cells)), layout="constrained")
    maps = figure.subplots(len(cells), len(contenders), sharex=True, sharey=True, squeeze=False)
    best = min(unigram - 0.1, *(min(s["means"]) for s in sweeps))
    for (row, column), axes in np.ndenumerate(maps):
        own = [s for s in sweeps if (s["cell"], s["contender"]) == (cells[row], contenders[column])]
        own.sort(key=lambda s: s["depth"])
        means = np.array([s["means"] for s in own])
        shown = np.minimum(means, unigram)
        image = axes.imshow(shown, "viridis_r", aspect="auto", vmin=best, vmax=unigram)
        for (y, x), mean in np.ndenumerate(means):
            colour = "white" if mean > (best + unigram) / 2 else "black"
            axes.text(x, y, f"{mean:.2f}", ha="center", va="center", color=colour)
        axes.set_xticks(range(len(rates)), [f"{rate:g}" for rate in rates])
        axes.set_yticks(range(len(own)), [s["depth"] for s in own])
        axes.set_title(f"{cells[row]}: {contenders[column]}")
    figure.supxlabel("learning rate")
    figure.supylabel("layers")
    figure.colorbar(image, ax=maps, label="dev loss, nats a subword")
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
