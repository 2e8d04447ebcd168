"""Peak memory, and growth over many calls."""

import math
from collections.abc import Iterator

from benchmarks.harness import Contender, Harness
from benchmarks.report import Table, label
from benchmarks.suites.norms import HUNDRED_MILLION, our_norm
from benchmarks.suites.rnns import RNN_SHAPES, RNNS

MEBIBYTE = 2**20


LENGTHS = {
    "63 rows of 20 steps, and one of 2,000": [20] * 63 + [2000],
    "64 rows of 10 to 640 steps": list(range(10, 641, 10)),
    "64 rows of 300 steps": [300] * 64,
    "rows of 2,048, 1,024 and so on, each twice as many": [
        2048 >> k for k in range(8) for _ in range(2**k)
    ],
}


def peaks(harness: Harness) -> Iterator[Table]:
    """The recurrent layers', for each unit of work."""
    shape = 32, 1000, 128
    cases = {
        "training": {},
        "training under XLA": {"xla": True},
        "training, half masked": {"padded": True},
        "inference": {"backward": False},
    }
    rows, ours = {}, Contender("ln-layers", "rnn", {"layer": "LayerNorm{}"})
    for name, case in cases.items():
        measured = harness.memory(ours, cell="lstm", shape=shape, **case)
        rows[name] = {key: measured[key] / 4 / math.prod(shape) for key in ("peak", "results")}
    yield Table(f"The LSTM at {label(shape)}", "floats for each unit, step and row", rows, {})

    sides = {
        n: Contender("torch-modules", "packed", {"ours": n == "ours"}) for n in ("ours", "nn.LSTM")
    }
    rows = {
        name: {
            n: harness.memory(c, lengths=lengths, units=128)["peak"] / MEBIBYTE
            for n, c in sides.items()
        }
        for name, lengths in LENGTHS.items()
    }
    ratios = {"ours / nn.LSTM": (["ours"], ["nn.LSTM"])}
    yield Table("Packed input at 128 units, training", "MiB", rows, ratios, mean=False)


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
