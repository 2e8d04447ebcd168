"""Two experiments: seq2seq training over a grid, and a new layer's gradient after padding."""

import itertools
import json
import math
import multiprocessing
import os
import re
import statistics
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from tqdm import tqdm

from . import grid, plots
from .corpus import Pair
from .files import replacing
from .messages import UserError
from .vocabulary import END, PAD, Vocabulary


def compare(train: Sequence[Pair], dev: Sequence[Pair], steps: int, out: Path) -> None:
    """Runs both experiments, prints a table, and writes the plots and their numbers to `out`."""
    vocabulary = Vocabulary.learn(train, grid.SUBWORDS)
    train_ids, dev_ids = _ids(vocabulary, train), _ids(vocabulary, dev)[: grid.DEV_PAIRS]
    # The slowest first, so that the workers end together.
    networks: list[tuple] = list(itertools.product(grid.DEPTHS[::-1], grid.CONTENDERS, grid.CELLS))
    plan: tuple = grid.RATES, grid.SEEDS, steps, train_ids, dev_ids
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(min(os.cpu_count() or 1, 4), context, _use_one_thread) as pool:
        started = [pool.submit(_sweep, *network, *plan) for network in networks]
        padding = pool.submit(_padding, grid.CELLS, grid.PADDINGS)
        sweeps = [future.result() for future in tqdm(started, unit="network")]
    unigram = unigram_loss(train_ids[:, 1], dev_ids[:, 1])
    results = {"steps": steps, "rates": grid.RATES, "sweeps": sweeps, "unigram_loss": unigram}
    results |= {"paddings": grid.PADDINGS, "gradient_norms": padding.result()}
    with replacing(out / "stability.json") as file:
        # JSON has no NaN or Infinity, so they are written as null.
        file.write(re.sub("NaN|Infinity", "null", json.dumps(results)).encode())
    plots.stability(sweeps, grid.RATES, unigram, out / "stability.png")
    plots.padding(grid.PADDINGS, padding.result(), out / "padding.png")

    print(f"Best rate, and its dev loss after {steps} and {grid.LONGER * steps} steps.")
    print(f"Subword frequencies alone give {unigram:.2f} nats.\n\n{table(sweeps)}\n")
    print(f"Plots: {out / 'stability.png'} and {out / 'padding.png'}")


def _ids(vocabulary: Vocabulary, pairs: Sequence[Pair]) -> np.ndarray:
    """[pairs, 2, time], of those that fit."""
    kept = [e for e in vocabulary.examples(pairs, "stability") if max(map(len, e)) < grid.LENGTH]
    if not kept:
        raise UserError(f"--train has too few pairs of under {grid.LENGTH} subwords a side")
    rows = [[[*ids, END, *[PAD] * (grid.LENGTH - 1 - len(ids))] for ids in pair] for pair in kept]
    return np.array(rows, np.int32)


def _use_one_thread() -> None:
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1")


def mean_loss(losses: Sequence[float]) -> float:
    """Over seeds. One that ended in NaN makes it infinite."""
    return statistics.fmean(losses) if all(map(math.isfinite, losses)) else math.inf


def _sweep(
    depth: int,
    contender: str,
    cell: str,
    rates: Sequence[float],
    seeds: Sequence[int],
    steps: int,
    train: np.ndarray,
    dev: np.ndarray,
) -> dict:
    """One network's dev loss for each rate and seed, and for its best rate after a longer run."""
    from .stress import Runs

    runs = Runs(cell, contender, depth, train=train, dev=dev)
    losses = [[runs.dev_loss(rate, seed, steps) for seed in seeds] for rate in rates]
    means = list(map(mean_loss, losses))
    best = rates[int(np.argmin(means))]
    longer = [runs.dev_loss(best, seed, grid.LONGER * steps) for seed in seeds]
    labels = {"cell": cell, "contender": contender, "depth": depth}
    return labels | {"losses": losses, "means": means, "best_rate": best, "longer": longer}


def _padding(cells: Sequence[str], paddings: Sequence[int]) -> dict[str, list[float]]:
    from .stress import ADDONS, gradient_norms_after_padding

    return {
        f"{cell}, {start}": gradient_norms_after_padding(cell, options, paddings)
        for cell in cells
        for start, options in (("Addons' values", ADDONS), ("defaults", {}))
    }


def unigram_loss(train: np.ndarray, dev: np.ndarray) -> float:
    """The loss of a model that knows each subword's frequency, and so uses no context."""
    counts = np.bincount(train[train != PAD], minlength=dev.max() + 1) + 1
    return float(-np.log(counts / counts.sum())[dev[dev != PAD]].mean())


def table(sweeps: Sequence[dict]) -> str:
    """In Markdown."""
    rows: dict[tuple, list[str]] = {}
    for s in sorted(sweeps, key=lambda s: (grid.CELLS.index(s["cell"]), s["depth"])):
        text = f"{s['best_rate']:g}: {min(s['means']):.2f}, {mean_loss(s['longer']):.2f}"
        rows.setdefault((s["cell"], s["depth"]), []).append(text)
    lines = [["Layers", *grid.CONTENDERS], ["---", *["--:"] * len(grid.CONTENDERS)]]
    lines += [[f"{cell}, {depth}", *row] for (cell, depth), row in rows.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
