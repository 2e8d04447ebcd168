"""Cells: in Keras' RNN, in loops of one's own, and one step at a time on PyTorch."""

import itertools
from collections.abc import Iterator
from typing import Any

from benchmarks.harness import Contender, Harness
from benchmarks.report import Table, label
from benchmarks.suites.rnns import RNN_SHAPES, RNNS

LOOP_SHAPES = [(1, 20, 256), (32, 20, 128), (64, 20, 256)]
STEP_SHAPES = [(1, 64), (8, 128), (1, 256), (32, 256)]  # batch, units
MODES = {"training": True, "inference": False}
RATIO = {"stock / ours": (["stock"], ["ours"])}


def _rows(harness: Harness, contenders: dict, shapes: list, **case: Any) -> dict:
    return {
        f"{cell.upper()} {label(shape)}": harness.time(contenders, cell=cell, shape=shape, **case)
        for cell in ("lstm", "gru")
        for shape in shapes
    }


def cells(harness: Harness) -> Iterator[Table]:
    contenders = {
        "RNN(cell)": Contender("stepping", "rnn", {"layer": "LayerNorm{}Cell"}, "one"),
        "layer": Contender("stepping", "rnn", RNNS["ln-layers"].options, "one"),
        "RNN([cell, cell])": Contender("stepping", "stack", {"in_one_rnn": True}, "two"),
        "two layers": Contender("stepping", "stack", {"in_one_rnn": False}, "two"),
    }
    ratios = {
        "RNN(cell) / layer": (["RNN(cell)"], ["layer"]),
        "RNN([cell, cell]) / two layers": (["RNN([cell, cell])"], ["two layers"]),
    }
    rows = _rows(harness, contenders, RNN_SHAPES, alternate=True)
    yield Table("Our cells in Keras' RNN, training", "ms", rows, ratios)


def loops(harness: Harness) -> Iterator[Table]:
    for mode, backward in MODES.items():
        contenders = {
            name + " XLA" * xla: Contender(
                "stepping", "decoder", {"layer": layer, "xla": xla}, None
            )
            for xla in (False, True)
            for name, layer in [("ours", "LayerNorm{}Cell"), ("stock", "{}Cell")]
        }
        rows = _rows(harness, contenders, LOOP_SHAPES, alternate=True, backward=backward)
        ratios = RATIO | {"under XLA": (["stock XLA"], ["ours XLA"])}
        yield Table(f"A decoder with attention, {mode}", "ms", rows, ratios)
    cores = {
        n: Contender("stepping", "unroll", {"ours": n == "ours"}, None) for n in ("ours", "stock")
    }
    for mode, backward in MODES.items():
        rows = _rows(harness, cores, LOOP_SHAPES, alternate=True, backward=backward)
        yield Table(f"snt.dynamic_unroll, {mode}", "ms", rows, RATIO)


def steps(harness: Harness) -> Iterator[Table]:
    pair = {
        n: Contender("torch-modules", "steps", {"ours": n == "ours"}, None)
        for n in ("ours", "stock")
    }
    for kind, (mode, backward) in itertools.product(("Cell", ""), MODES.items()):
        rows = _rows(harness, pair, STEP_SHAPES, alternate=True, kind=kind, backward=backward)
        yield Table(f"20 calls of a PyTorch {kind.lower() or 'layer'}, {mode}", "ms", rows, RATIO)
