"""Training steps of whole models, which is what a user gains."""

from collections.abc import Iterator

from benchmarks.harness import Contender, Harness
from benchmarks.report import Table

MODELS = {
    "classifier": "masked bidirectional text classifier",
    "language_model": "character language model",
}


def contenders(model: str) -> dict[str, Contender]:
    """Keras' recurrent layers have no norm, so the losses cannot agree."""
    return {
        name: Contender(process, "training", {"model": model, "fused": fused, "xla": xla}, None)
        for name, process, fused, xla in [
            ("ln-layers", "ln-layers", True, False),
            ("Keras", "keras", False, False),
            ("Keras XLA", "keras-xla", False, True),
        ]
    }


def transformers(xla: bool) -> dict[str, Contender]:
    """The model with no norm shows the most that any faster norm could gain."""
    common = {"model": "transformer", "xla": xla}
    return {
        name: Contender("ln-layers", "training", common | options, agrees)
        for name, options, agrees in [
            ("ln-layers", {"fused": True}, "all"),
            ("Keras", {"fused": False}, "all"),
            ("no norm", {"fused": False, "normed": False}, None),
        ]
    }


def models(harness: Harness) -> Iterator[Table]:
    rows = {title: harness.time(contenders(model)) for model, title in MODELS.items()}
    ratios = {"Keras / ours": (["Keras", "Keras XLA"], ["ln-layers"])}
    yield Table("A training step of a recurrent model", "ms", rows, ratios, mean=False)
    # Page faults differ between processes by more than the norms cost, so these share one. They
    # are also close, and so need more calls than the other cases.
    rows = {
        title: harness.time(transformers(xla), alternate=True, seconds=10)
        for title, xla in [("without XLA", False), ("with XLA", True)]
    }
    ratios = {
        "Keras / ours": (["Keras"], ["ln-layers"]),
        "Keras / no norm": (["Keras"], ["no norm"]),
    }
    yield Table("A training step of a Transformer", "ms", rows, ratios, mean=False)
