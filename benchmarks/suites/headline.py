"""What a user needs in order to choose, on sizes that models have. It is the default suite."""

from collections.abc import Iterator

from benchmarks.harness import THREADS, Contender, Harness
from benchmarks.report import Table, label
from benchmarks.suites import rnns, training

SHAPES = sorted(
    [*rnns.RNN_SHAPES, *rnns.WIDE_SHAPES, (256, 100, 32), (32, 200, 64)], key=lambda s: s[::-1]
)
GRU_SHAPES = [(256, 100, 32), (256, 100, 64), *rnns.RNN_SHAPES]
NORM_SHAPES = [(512, 512), (4096, 768), (8192, 1024), (100000, 64)]
PYTORCH = ["PyTorch", "PyTorch THP"]
# Each framework's layer is set against ours on that same framework.
RATIOS = {
    "Keras / ours": (["Keras", "Keras XLA"], ["ln-layers"]),
    "PyTorch / ours": (PYTORCH, ["ln_layers.torch"]),
}
CONTENDERS = {name: c for name, c in rnns.RNNS.items() if not name.startswith("Keras ops")}
MODULE = {"ln_layers.torch": Contender("torch-modules", "rnn", agrees=None)}
NORMS = {
    "ln-layers": Contender("ln-layers", "norm", {"layer": "FusedLayerNorm"}),
    "Keras": Contender("keras", "norm", {"layer": "LayerNormalization"}),
    "Keras XLA": Contender("keras-xla", "norm", {"layer": "LayerNormalization", "xla": True}),
    "PyTorch": Contender("torch", "norm"),
    "PyTorch THP": Contender("torch-thp", "norm"),
    "ln_layers.torch": Contender("torch-modules", "norm"),
}


def _peak(harness: Harness) -> float:
    """Multiply-adds in a millisecond, on every thread."""
    count = 10**9
    return THREADS * count / harness.time({"": Contender("peak", "peak")}, count=count)[""]


def _layer(harness: Harness, cell: str, shapes: list, backward: bool, peak: float) -> Table:
    rows = {}
    for batch, steps, units in shapes:
        shape = batch, steps, units
        rows[label(shape)] = row = harness.time(
            CONTENDERS | MODULE, cell=cell, shape=shape, backward=backward
        )
        products = 6 if backward else 2
        work = products * batch * steps * units**2 * (4 if cell == "lstm" else 3)
        row["our % of peak"] = round(100 * work / row["ln-layers"] / peak)
    title = f"{cell.upper()}, {'training' if backward else 'inference'}"
    return Table(title, "ms", rows, RATIOS, cases="batch × steps × units")


def headline(harness: Harness) -> Iterator[Table]:
    peak = _peak(harness)
    yield Table("The machine", "", {"multiply-add peak": {"GFLOP/s": 2e-6 * peak}}, {})
    yield from training.models(harness)
    yield _layer(harness, "lstm", [*SHAPES[:2], (256, 100, 64), *SHAPES[2:]], True, peak)
    yield _layer(harness, "lstm", SHAPES, False, peak)
    yield _layer(harness, "gru", GRU_SHAPES, True, peak)
    rows = {label(s): harness.time(NORMS, shape=s) for s in NORM_SHAPES}
    yield Table("Layer norm, training", "ms", rows, RATIOS, cases="rows × width")


def bfloat16(harness: Harness) -> Iterator[Table]:
    contenders = {
        name: Contender(c.process, "rnn", {**c.options, "dtype": "bfloat16"}, None)
        for name, c in CONTENDERS.items()
        if not name.startswith("Keras")
    }
    contenders["our float32"] = CONTENDERS["ln-layers"]
    ratios = {
        "PyTorch / ours": (PYTORCH, ["ln-layers"]),
        "float32 / ours": (["our float32"], ["ln-layers"]),
    }
    for title, backward in (("training", True), ("inference", False)):
        rows = {
            label(s): harness.time(contenders, cell="lstm", shape=s, backward=backward)
            for s in SHAPES
        }
        yield Table(f"LSTM in bfloat16, {title}", "ms", rows, ratios)
