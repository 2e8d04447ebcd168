"""The norm layers on TensorFlow, and the machine's own limits."""

import math
from collections.abc import Iterator
from typing import Any

from benchmarks.harness import Contender, Harness
from benchmarks.report import Table, label

HUNDRED_MILLION = [(10**k, 10 ** (8 - k)) for k in range(1, 8)]
NORM_SHAPES = [(4096, 768), (100000, 64), (8192, 4096), *HUNDRED_MILLION]
CHAIN_SHAPE, CHAIN = (64, 1024), 50


def our_norm(agrees: str | None = "all", **options: Any) -> Contender:
    return Contender("ln-layers", "norm", {"layer": "FusedLayerNorm", **options}, agrees)


def _keras(process: str = "keras", **options: Any) -> Contender:
    return Contender(process, "norm", {"layer": "LayerNormalization", **options})


NORMS = {
    "ln-layers": our_norm(),
    "Keras": _keras(),
    "Keras XLA": _keras("keras-xla", xla=True),
    "Sonnet": Contender("sonnet", "norm", {"layer": "sonnet"}),
    "PyTorch": Contender("torch", "norm"),
    "PyTorch THP": Contender("torch-thp", "norm"),
}


def norm(harness: Harness) -> Iterator[Table]:
    forward = {**NORMS, "ONNX Runtime": Contender("onnxruntime", "norm")}
    copy = {"copy": Contender("roofline", "copy", agrees=None)}
    for title, backward in (
        ("Layer norm, forward", False),
        ("Layer norm, forward and backward", True),
    ):
        contenders = NORMS if backward else forward
        rows = {
            label(shape): harness.time(
                contenders if backward else {**contenders, **copy}, shape=shape, backward=backward
            )
            for shape in NORM_SHAPES
        }
        chained = harness.time(contenders, shape=CHAIN_SHAPE, backward=backward, chain=CHAIN)
        rows[f"{label(CHAIN_SHAPE)}, chain"] = {name: ms / CHAIN for name, ms in chained.items()}
        others = [name for name in contenders if name != "ln-layers"]
        ratios = {
            "Keras / ours": (["Keras"], ["ln-layers"]),
            "XLA / ours": (["Keras XLA"], ["ln-layers"]),
        }
        ratios["fastest other / ours"] = (others, ["ln-layers"])
        if not backward:
            ratios["ours / copy"] = (["ln-layers"], ["copy"])
        yield Table(title, "ms", rows, ratios)


def variants(harness: Harness) -> Iterator[Table]:
    contenders = {
        "float32": our_norm(),
        "float16": our_norm(dtype="float16"),
        "bfloat16": our_norm(dtype="bfloat16"),
        "under XLA": our_norm(xla=True),
    }
    ratios = {f"{name} / float32": ([name], ["float32"]) for name in list(contenders)[1:]}
    rows = {label(s): harness.time(contenders, shape=s, backward=True) for s in NORM_SHAPES}
    yield Table("Other dtypes, and XLA, forward and backward", "ms", rows, ratios)

    rows = {}
    for n, c, h, w in [(32, 64, 56, 56), (32, 256, 32, 32), (32, 1024, 14, 14)]:
        layouts = {
            "NCHW": our_norm(None, shape=(n, c, h, w), axis=1),
            "NHWC": our_norm(None, shape=(n, h, w, c)),
        }
        for name, backward in (("forward", False), ("both", True)):
            rows[f"{label((n, c, h, w))}, {name}"] = harness.time(layouts, backward=backward)
    yield Table("A channel axis in the middle", "ms", rows, {"NCHW / NHWC": (["NCHW"], ["NHWC"])})

    contenders = {
        "fused": Contender("ln-layers", "add_norm", {"layer": "FusedAddLayerNorm"}),
        "Add, norm": Contender("ln-layers", "add_norm", {"layer": "FusedLayerNorm"}),
    }
    rows = {label(s): harness.time(contenders, shape=s) for s in NORM_SHAPES[:3]}
    yield Table("The residual, forward", "ms", rows, {"speed-up": (["Add, norm"], ["fused"])})

    eager = {"ln-layers": our_norm(eager=True), "Keras": _keras(eager=True)}
    rows = {"8×64": harness.time(eager, shape=(8, 64), backward=False)}
    yield Table("One eager call", "ms", rows, {"Keras / ours": (["Keras"], ["ln-layers"])})


def roofline(harness: Harness) -> Iterator[Table]:
    size, shape = 2048, HUNDRED_MILLION[3]
    product = harness.time({"": Contender("roofline", "product")}, size=size)[""]
    copy = harness.time({"": Contender("roofline", "copy")}, shape=shape)[""]
    rows = {
        "NumPy matrix product, GFLOP/s": {"rate": 2e-6 * size**3 / product},
        "copy into fresh huge pages, GB/s read plus written": {
            "rate": 8e-6 * math.prod(shape) / copy
        },
    }
    yield Table("The machine", "", rows, {})
