"""The other forms of cell, beside the default one and the same equations in Keras ops."""

from collections.abc import Iterator
from typing import Any

from benchmarks.harness import Contender, Harness
from benchmarks.report import Table, label
from benchmarks.suites.rnns import RNN_SHAPES, RNNS

FORMS: dict[str, tuple[str, dict[str, Any]]] = {
    'LSTM, "sum"': ("lstm", {"norm_placement": "sum"}),
    'LSTM, "gates"': ("lstm", {"norm_placement": "gates"}),
    "LSTM, clipped": ("lstm", {"cell_clip": 3.0}),
    "LSTM, projected to half": ("lstm", {"projection_units": 0.5}),
    'GRU, "sum"': ("gru", {"norm_placement": "sum"}),
}


def contenders(form: dict[str, Any], units: int) -> dict[str, Contender]:
    if "projection_units" in form:
        form = {"projection_units": int(form["projection_units"] * units)}
    return {
        name: Contender(c.process, "rnn", {**c.options, **form}, "form")
        for name, c in RNNS.items()
        if name in ("ln-layers", "Keras ops", "Keras ops XLA")
    } | {"default form": RNNS["ln-layers"]}


def forms(harness: Harness) -> Iterator[Table]:
    ratios = {
        "Keras ops / ours": (["Keras ops", "Keras ops XLA"], ["ln-layers"]),
        "ours / default form": (["ln-layers"], ["default form"]),
    }
    for title, (cell, form) in FORMS.items():
        rows = {
            label(s): harness.time(contenders(form, s[-1]), cell=cell, shape=s) for s in RNN_SHAPES
        }
        yield Table(f"{title}, training", "ms", rows, ratios)
    speech = {"cell": "lstm", "shape": (16, 100, 1024), "projection_units": 256, "features": 256}
    peers = {name: RNNS[name] for name in ("ln-layers", "PyTorch", "PyTorch THP")}
    rows = {"16×100×1024, to 256": harness.time(peers, **speech)}
    ratios = {"PyTorch / ours": (["PyTorch", "PyTorch THP"], ["ln-layers"])}
    yield Table("A speech model's projected LSTM, training", "ms", rows, ratios)
