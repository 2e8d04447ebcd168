"""One size on each framework, for a system where the whole headline would be too much."""

from collections.abc import Iterator

from benchmarks.harness import Contender, Harness
from benchmarks.report import Table, label
from benchmarks.suites.headline import NORMS
from benchmarks.suites.rnns import RNNS

RNN, NORM = (32, 100, 128), (4096, 512)


def platforms(harness: Harness) -> Iterator[Table]:
    on_jax = {
        name: Contender("keras-jax", "rnn", {"layer": layer}, None)
        for name, layer in {"ln-layers": "LayerNorm{}", "stock": "{}"}.items()
    }
    on_torch = {"ln-layers": Contender("torch-modules", "rnn"), "stock": RNNS["PyTorch"]}

    def on_tensorflow(known: dict[str, Contender]) -> dict[str, Contender]:
        return {"ln-layers": known["ln-layers"], "stock": known["Keras"]}

    rows = {
        f"{cell.upper()} on {framework}, {label(RNN)}": harness.time(pair, cell=cell, shape=RNN)
        for cell, framework, pair in [
            ("lstm", "TensorFlow", on_tensorflow(RNNS)),
            ("lstm", "JAX", on_jax),
            ("lstm", "PyTorch", on_torch),
            ("gru", "PyTorch", on_torch),
        ]
    }
    rows[f"Norm on TensorFlow, {label(NORM)}"] = harness.time(on_tensorflow(NORMS), shape=NORM)
    yield Table("Training", "ms", rows, {"stock / ours": (["stock"], ["ln-layers"])}, mean=False)
