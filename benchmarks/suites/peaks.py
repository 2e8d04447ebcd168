"""The recurrent layers' peak memory."""

import math
from collections.abc import Iterator

from benchmarks.harness import Contender, Harness
from benchmarks.report import Table, label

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
