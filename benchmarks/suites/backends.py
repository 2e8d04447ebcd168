"""Keras layers on JAX, and the PyTorch modules."""

from collections.abc import Iterator

from benchmarks.harness import Contender, Harness
from benchmarks.report import Table, label
from benchmarks.suites.rnns import RNN_SHAPES


def alternating(harness: Harness) -> Iterator[Table]:
    """On JAX, where the layers then share XLA's allocator and the caches call by call."""
    layers = {"ln-layers": "LayerNorm{}", "Keras": "{}"}
    pair = {name: Contender("keras-jax", "rnn", {"layer": c}, None) for name, c in layers.items()}
    for cell in ("lstm", "gru"):
        shapes = [(256, 100, 32), (32, 200, 64), (24, 90, 200), *RNN_SHAPES]
        rows = {label(s): harness.time(pair, alternate=True, cell=cell, shape=s) for s in shapes}
        ratios = {"Keras / ours": (["Keras"], ["ln-layers"])}
        yield Table(f"{cell.upper()} on JAX, training, with calls alternating", "ms", rows, ratios)


def modules(harness: Harness) -> Iterator[Table]:
    contenders = {
        "ln_layers.torch": Contender("torch-modules", "rnn"),
        "PyTorch ops": Contender("torch-modules", "rnn", {"by_hand": True}),
        "our Keras layer": Contender("keras-torch", "rnn", {"layer": "LayerNorm{}"}, None),
        "torch.nn": Contender("torch", "rnn", agrees=None),
    }
    ratios = {
        "module / Keras layer": (["ln_layers.torch"], ["our Keras layer"]),
        "PyTorch ops / module": (["PyTorch ops"], ["ln_layers.torch"]),
        "torch.nn / module": (["torch.nn"], ["ln_layers.torch"]),
    }
    for cell in ("lstm", "gru"):
        rows = {label(s): harness.time(contenders, cell=cell, shape=s) for s in RNN_SHAPES}
        yield Table(f"The {cell.upper()} module, training", "ms", rows, ratios)
