"""Peak memory, and growth over many calls."""

import math
from collections.abc import Iterator

from benchmarks.harness import Harness
from benchmarks.report import Table, label
from benchmarks.suites.norms import HUNDRED_MILLION, our_norm
from benchmarks.suites.rnns import RNN_SHAPES, RNNS

MEBIBYTE = 2**20


def memory(harness: Harness) -> Iterator[Table]:
    rows = {}
    for shape in [(100000, 256), (8192, 4096), *HUNDRED_MILLION[:5]]:
        measured = harness.memory(our_norm(), shape=shape, backward=True)
        extra = max(measured["peak"] - measured["results"], 0)
        rows[label(shape)] = {"extra": extra / MEBIBYTE, "input": 4 * math.prod(shape) / MEBIBYTE}
    ratios = {"extra / input": (["extra"], ["input"])}
    yield Table(
        "Layer norm's peak memory beyond inputs and results", "MiB", rows, ratios, mean=False
    )

    rows = {
        f"{cell.upper()} {label(shape)}": {
            name: harness.memory(RNNS[name], cell=cell, shape=shape)["peak"] / MEBIBYTE
            for name in ("ln-layers", "Keras", "Keras XLA")
        }
        for cell in ("lstm", "gru")
        for shape in [*RNN_SHAPES, (32, 1000, 128)]
    }
    ratios = {f"ours / {name}": (["ln-layers"], [name]) for name in ("Keras", "Keras XLA")}
    yield Table("Peak training memory", "MiB", rows, ratios)

    ours, rows, growth = {"ours": RNNS["ln-layers"]}, {}, {}
    for cell in ("lstm", "gru"):
        cases = {f"{n} steps": {"cell": cell, "shape": (16, n, 128)} for n in (1000, 10000)}
        rows[f"{cell.upper()} ms"] = {k: harness.time(ours, **c)["ours"] for k, c in cases.items()}
        rows[f"{cell.upper()} MiB"] = {
            k: harness.memory(ours["ours"], 1, **c)["peak"] / MEBIBYTE for k, c in cases.items()
        }
        measured = harness.memory(ours["ours"], 1000, cell=cell, shape=(16, 50, 128))
        growth[cell.upper()] = {name: measured[name] / MEBIBYTE for name in ("peak", "growth")}
    ratios = {"ratio": (["10000 steps"], ["1000 steps"])}
    yield Table("Long sequences, batch 16, 128 units", "", rows, ratios, mean=False)
    yield Table("Memory over 1,000 training steps, 16×50×128", "MiB", growth, {})
