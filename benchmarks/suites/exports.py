"""Exports in their runtimes beside the stock layers', and training on standard ops."""

from collections.abc import Iterator

from benchmarks.harness import Contender, Harness
from benchmarks.report import Table, label
from benchmarks.suites.rnns import RNN_SHAPES, RNNS

CELLS = "lstm", "gru"


def _pair(function: str) -> dict[str, Contender]:
    sides = {"ours": True, "stock": False}
    return {name: Contender("exported", function, {"ours": o}, None) for name, o in sides.items()}


def _table(title: str, rows: dict[str, dict[str, float]]) -> Table:
    rows = {case: {name: 1e3 * ms for name, ms in row.items()} for case, row in rows.items()}
    return Table(title, "µs", rows, {"ours / stock": (["ours"], ["stock"])}, mean=False)


def exports(harness: Harness) -> Iterator[Table]:
    int8 = {"ours, int8": Contender("exported", "onnx_runtime", {"ours": True, "int8": True}, None)}
    rows = {
        f"{front_end} {cell.upper()}, steps: {steps}": harness.time(
            _pair("onnx_runtime") | int8,
            alternate=True,
            front_end=front_end,
            cell=cell,
            steps=steps,
        )
        for steps in (50, 1)
        for front_end in ("Keras", "PyTorch")
        for cell in CELLS
    }
    yield _table("ONNX Runtime", rows)
    rows = {
        f"{cell.upper()}, steps: {steps}{', int8' * int8}": harness.time(
            _pair("litert"), alternate=True, cell=cell, steps=steps, int8=int8
        )
        for steps, int8 in [(50, False), (50, True), (1, True)]
        for cell in CELLS
    }
    yield _table("LiteRT", rows)
    served = {
        "AOTInductor": Contender("exported", "pytorch_step", {"ours": True, "compiled": True}, None)
    }
    contenders = {
        n: Contender(c.process, c.function, c.options | {"compiled": False}, None)
        for n, c in _pair("pytorch_step").items()
    }
    rows = {
        cell.upper(): harness.time(contenders | served, alternate=True, cell=cell) for cell in CELLS
    }
    yield _table("One step in PyTorch", rows)
    sizes = {cell.upper(): harness.ask("exported", "kibibytes", cell=cell) for cell in CELLS}
    rows = {file: {cell: each[file] for cell, each in sizes.items()} for file in sizes["LSTM"]}
    yield Table("Our files", "KiB", rows, {})


def standard(harness: Harness) -> Iterator[Table]:
    ours = RNNS["ln-layers"]
    contenders = {
        "ours": Contender("standard-ops", "rnn", ours.options, None),
        "Keras": RNNS["Keras"],
    }
    for cell in CELLS:
        rows = {label(s): harness.time(contenders, cell=cell, shape=s) for s in RNN_SHAPES}
        ratios = {"ours / Keras": (["ours"], ["Keras"])}
        yield Table(f"{cell.upper()} on standard ops, training", "ms", rows, ratios)
