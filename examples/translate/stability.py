"""Two experiments: training in hard settings, and an untrained layer's gradient after padding."""

import itertools
import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tqdm import tqdm

from . import plots, stress
from .corpus import Pair
from .files import replacing

SEEDS = (0, 1, 2)
PADDINGS = (0, 1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 100, 300, 1000)


def compare(train: Sequence[Pair], dev: Sequence[Pair], steps: int, out: Path) -> None:
    """Runs both experiments, prints a table, and writes the plots and their numbers to `out`."""
    train_text, dev_text = _text(train), _text(dev)
    total = len(stress.CELLS) * len(stress.SETTINGS) * len(stress.CONTENDERS) * len(SEEDS)
    trials = list(tqdm(_trials(train_text, dev_text, steps), total=total, unit="run"))
    unigram = unigram_loss(train_text, dev_text)
    padding = {
        f"{cell}, {start} initialisation": gradient_norms_after_padding(layer, options)
        for cell, (_, layer) in stress.CELLS.items()
        for start, options in (("usual", stress.ADDONS), ("default", stress.PLAIN))
    }
    with replacing(out / "stability.json") as file:
        results = {
            "trials": trials,
            "unigram_loss": unigram,
            "paddings": PADDINGS,
            "gradient_norms": padding,
        }
        # JSON has no NaN or Infinity, so they are written as null.
        file.write(re.sub("NaN|Infinity", "null", json.dumps(results)).encode())
    plots.stability(trials, unigram, out / "stability.png")
    plots.padding(PADDINGS, padding, out / "padding.png")

    print(f"Dev loss in nats a byte after {steps} steps, as a mean over seeds {SEEDS}.")
    print(f"Byte frequencies alone give {unigram:.2f}.\n\n{table(trials)}\n")
    print(f"Plots: {out / 'stability.png'} and {out / 'padding.png'}")


def _text(pairs: Sequence[Pair]) -> np.ndarray:
    return np.frombuffer("".join(f"{p.source}\t{p.target}\n" for p in pairs).encode(), np.uint8)


def _trials(train: np.ndarray, dev: np.ndarray, steps: int) -> Iterator[dict]:
    for cell, name, contender in itertools.product(
        stress.CELLS, stress.SETTINGS, stress.CONTENDERS
    ):
        setting = stress.SETTINGS[name]
        norm = "none" if stress.CONTENDERS[contender] is None else "fused"
        labels = {"cell": cell, "setting": name, "contender": contender, "norm": norm}
        for run in stress.runs(setting, cell, contender, train, dev, SEEDS, steps):
            yield {**labels, "rate": setting.rate, **run}


def unigram_loss(train: np.ndarray, dev: np.ndarray) -> float:
    """The loss of a model that knows each byte's frequency, and so uses no context."""
    counts = np.bincount(train, minlength=stress.BYTES) + 1
    return float(-np.log(counts / counts.sum())[dev].mean())


def table(trials: Sequence[dict]) -> str:
    """In Markdown: the mean dev loss of the runs that did not diverge, and how many did."""

    def summary(runs: list[dict]) -> str:
        kept = [run["dev_loss"] for run in runs if not run["diverged"]]
        parts = [f"{np.mean(kept):.2f}"] if kept else []
        if lost := len(runs) - len(kept):
            parts.append(f"{lost} diverged")
        return ", ".join(parts)

    rows = [["", *stress.CONTENDERS], ["---", *["--:"] * len(stress.CONTENDERS)]]
    for label, row in itertools.groupby(trials, lambda t: f"{t['cell']}, {t['setting']}"):
        columns = itertools.groupby(row, lambda t: t["contender"])
        rows.append([label, *(summary(list(runs)) for _, runs in columns)])
    return "\n".join(f"| {' | '.join(f'{text:<16}' for text in row)} |" for row in rows)


def gradient_norms_after_padding(layer_class: type, options: dict) -> list[float]:
    """At initialisation, of mean(h²) after some unmasked all-zero steps and ten random ones."""
    keras.utils.set_random_seed(0)
    layer = layer_class(stress.UNITS, **options)
    inputs = tf.random.normal([8, 10, stress.UNITS])
    norms = []
    for padding in PADDINGS:
        with tf.GradientTape() as tape:
            h = layer(tf.pad(inputs, [[0, 0], [padding, 0], [0, 0]]), training=True)
            loss = tf.reduce_mean(h**2)
        gradients = tape.gradient(loss, layer.trainable_weights)
        # Squares are summed in float64, so that only the gradient itself can overflow.
        norms.append(math.sqrt(sum(np.square(g, dtype=np.float64).sum() for g in gradients)))
    return norms
