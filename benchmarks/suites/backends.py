"""Keras layers on JAX and PyTorch."""

from collections.abc import Iterator

from benchmarks.harness import Contender, Harness
from benchmarks.report import Table, label
from benchmarks.suites.norms import NORM_SHAPES
from benchmarks.suites.rnns import RNN_SHAPES


def _on_backend(harness: Harness, backend: str) -> Iterator[Table]:
    process = f"keras-{backend}"
    rnns = {
        name: Contender(process, "rnn", {"layer": layer, "normed": normed}, f"normed={normed}")
        for name, layer, normed in [
            ("ln-layers", "LayerNorm{}", True),
            ("Keras ops", "KerasOps{}Cell", True),
            ("Keras", "{}", False),
        ]
    }
    if not rnns["Keras"].installed:
        return
    ratios = {f"{name} / ours": ([name], ["ln-layers"]) for name in ("Keras ops", "Keras")}
    for cell in ("lstm", "gru"):
        rows = {label(s): harness.time(rnns, cell=cell, shape=s) for s in RNN_SHAPES}
        yield Table(f"{cell.upper()} on {backend}, forward and backward", "ms", rows, ratios)
    norms = {
        "ln-layers": Contender(process, "norm", {"layer": "FusedLayerNorm"}),
        "Keras": Contender(process, "norm", {"layer": "LayerNormalization"}),
    }
    rows = {label(s): harness.time(norms, shape=s) for s in NORM_SHAPES}
    ratios = {"Keras / ours": (["Keras"], ["ln-layers"])}
    yield Table(f"Layer norm on {backend}, forward and backward", "ms", rows, ratios)


def jax(harness: Harness) -> Iterator[Table]:
    return _on_backend(harness, "jax")


def torch(harness: Harness) -> Iterator[Table]:
    return _on_backend(harness, "torch")
