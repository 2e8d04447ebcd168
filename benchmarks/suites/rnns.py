"""The recurrent layers on TensorFlow."""

import itertools
from collections.abc import Iterator

from benchmarks.harness import Contender, Harness
from benchmarks.report import Table, label

RNN_SHAPES = [(1, 100, 256), (32, 100, 128), (64, 50, 256), (64, 50, 512)]  # batch, steps, units
WIDE_SHAPES = [(1, 100, 1024), (8, 100, 512), (32, 50, 1024)]


def _rnn(process: str, layer: str, normed: bool) -> Contender:
    options = {"layer": layer, "xla": process == "keras-xla"}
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


def serving(harness: Harness) -> Iterator[Table]:
    stateful = {
        name: Contender(c.process, "rnn", {**c.options, "stateful": True, "backward": False}, None)
        for name, c in RNNS.items()
        if name in ("ln-layers", "Keras", "Keras XLA")
    }
    shapes = list(itertools.product((1, 16), (1, 4), (128, 512, 1024)))
    ratios = {
        "Keras / ours": (["Keras"], ["ln-layers"]),
        "XLA / ours": (["Keras XLA"], ["ln-layers"]),
    }
    rows = {
        f"{cell.upper()} {label(shape)}": harness.time(stateful, cell=cell, shape=shape)
        for cell in ("lstm", "gru")
        for shape in shapes
    }
    yield Table("One stateful call", "ms", rows, ratios)
