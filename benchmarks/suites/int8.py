"""The PyTorch modules with 8-bit weights, beside peers that have no norm."""

from collections.abc import Iterator

from benchmarks.harness import Contender, Harness
from benchmarks.report import Table, label

SHAPES = {
    "sequences": [(1, 100, 128), (1, 100, 512), (8, 50, 256), (64, 50, 128), (64, 50, 512)],
    "one step": [(1, 1, 256), (1, 1, 640)],
}
CONTENDERS = {
    name: Contender("int8", "rnn", {"ours": ours, "quantizer": quantizer}, None)
    for name, ours, quantizer in [
        ("ours", True, "ours"),
        ("our float32", True, None),
        ("PyTorch", False, None),
        ("PyTorch, 8 bits", False, "torch"),
        ("ONNX Runtime", False, "onnxruntime"),
    ]
}
RATIOS = {
    "our float32 / ours": (["our float32"], ["ours"]),
    "PyTorch / ours": (["PyTorch"], ["ours"]),
    "best quantised / ours": (["PyTorch, 8 bits", "ONNX Runtime"], ["ours"]),
}


def int8(harness: Harness) -> Iterator[Table]:
    for cell in "lstm", "gru":
        for title, shapes in SHAPES.items():
            rows = {label(s): harness.time(CONTENDERS, cell=cell, shape=s) for s in shapes}
            yield Table(f"{cell.upper()} in 8 bits, {title}", "ms", rows, RATIOS)
