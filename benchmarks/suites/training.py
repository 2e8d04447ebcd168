"""Training steps of whole models, which is what a user gains."""

from collections.abc import Iterator

from benchmarks.harness import Contender, Harness
from benchmarks.report import Table

MODELS = {
    "classifier": "masked bidirectional text classifier",
    "language_model": "character language model",
    "transformer": "converted Transformer encoder",
}


def contenders(model: str) -> dict[str, Contender]:
    """Keras' recurrent layers have no norm, so only the Transformers' losses can agree."""
    agrees = "all" if model == "transformer" else None
    return {
        name: Contender(process, "training", {"model": model, "fused": fused, "xla": xla}, agrees)
        for name, process, fused, xla in [
            ("ln-layers", "ln-layers", True, False),
            ("Keras", "keras", False, False),
            ("Keras XLA", "keras-xla", False, True),
        ]
    }


def models(harness: Harness) -> Iterator[Table]:
    rows = {title: harness.time(contenders(model)) for model, title in MODELS.items()}
    ratios = {"Keras / ours": (["Keras", "Keras XLA"], ["ln-layers"])}
    yield Table("A training step of a whole model", "ms", rows, ratios, mean=False)
