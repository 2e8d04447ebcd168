"""The recurrent layers on TensorFlow."""

import itertools
from collections.abc import Iterator
from typing import Any

from benchmarks.harness import Contender, Harness
from benchmarks.report import Table, label

RNN_SHAPES = [(1, 100, 256), (32, 100, 128), (64, 50, 256), (64, 50, 512)]  # batch, steps, units
WIDE_SHAPES = [(1, 100, 1024), (8, 100, 512), (32, 50, 1024)]


def _rnn(process: str, layer: str, normed: bool, xla: bool = False) -> Contender:
    options = {"layer": layer, "xla": xla or process == "keras-xla"}
    return Contender(process, "rnn", options, agrees=f"normed={normed}")


RNNS = {
    "ln-layers": _rnn("ln-layers", "LayerNorm{}", True),
    "Keras ops": _rnn("keras", "KerasOps{}Cell", True),
    "Keras ops XLA": _rnn("keras-xla", "KerasOps{}Cell", True),
    "Keras": _rnn("keras", "{}", False),
    "Keras XLA": _rnn("keras-xla", "{}", False),
    "PyTorch": Contender("torch", "rnn", agrees="normed=False"),
    "PyTorch THP": Contender("torch-thp", "rnn", agrees="normed=False"),
}


def rnn(harness: Harness) -> Iterator[Table]:
    ratios = {
        "Keras ops / ours": (["Keras ops", "Keras ops XLA"], ["ln-layers"]),
        "Keras / ours": (["Keras", "Keras XLA"], ["ln-layers"]),
        "PyTorch / ours": (["PyTorch", "PyTorch THP"], ["ln-layers"]),
    }
    for cell, shapes in (("lstm", RNN_SHAPES + WIDE_SHAPES), ("gru", RNN_SHAPES)):
        rows = {label(s): harness.time(RNNS, cell=cell, shape=s) for s in shapes}
        yield Table(f"{cell.upper()}, forward and backward", "ms", rows, ratios)
    rows = {
        f"{cell.upper()} {label(shape)}": harness.time(RNNS, cell=cell, shape=shape, backward=False)
        for cell in ("lstm", "gru")
        for shape in [(1, 100, 128), (1, 100, 256)]
    }
    yield Table("Batch-1 inference", "ms", rows, ratios)


def _each_cell(harness: Harness, contenders: dict[str, Contender], shapes: list) -> dict:
    return {
        f"{cell.upper()} {label(shape)}": harness.time(contenders, cell=cell, shape=shape)
        for cell in ("lstm", "gru")
        for shape in shapes
    }


def _having(agrees: str | None = None, process: str = "ln-layers", **given: Any) -> Contender:
    return Contender(process, "rnn", {**RNNS["ln-layers"].options, **given}, agrees)


def options(harness: Harness) -> Iterator[Table]:
    contenders = {
        "plain": _having("plain"),
        "half padded": _having(padded=True),
        "XLA": _having("plain", xla=True),
        "reset": _having(reset=True),
        "no guard": _having(max_gradient_growth=None),
    }
    rows = _each_cell(harness, contenders, RNN_SHAPES + WIDE_SHAPES)
    ratios = {f"{name} / plain": ([name], ["plain"]) for name in list(contenders)[1:]}
    yield Table("Padding, XLA, resets and the guard, forward and backward", "ms", rows, ratios)


def serving(harness: Harness) -> Iterator[Table]:
    contenders = {
        "one thread": _having("same", "ln-layers-one-thread", backward=False),
        "all threads": _having("same", backward=False),
    }
    rows = _each_cell(harness, contenders, [(1, 100, 256), (1, 100, 512), (1, 100, 1024)])
    yield Table(
        "Threads at batch 1, inference", "ms", rows, {"speed-up": (["one thread"], ["all threads"])}
    )

    stateful = {
        name: Contender(c.process, "rnn", {**c.options, "stateful": True, "backward": False}, None)
        for name, c in RNNS.items()
        if name in ("ln-layers", "Keras", "Keras XLA")
    }
    stateful["ours XLA"] = _having(stateful=True, backward=False, xla=True)
    shapes = list(itertools.product((1, 16), (1, 4), (128, 512, 1024)))
    ratios = {
        "Keras / ours": (["Keras"], ["ln-layers"]),
        "XLA / ours": (["Keras XLA"], ["ln-layers"]),
        "XLA / ours XLA": (["Keras XLA"], ["ours XLA"]),
    }
    yield Table("One stateful call", "ms", _each_cell(harness, stateful, shapes), ratios)
