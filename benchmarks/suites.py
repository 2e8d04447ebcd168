"""What is measured. Each suite yields tables: a row for each case, a column for each contender."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.harness import Contender, Harness
from benchmarks.report import Table

HUNDRED_MILLION = [(10**k, 10 ** (8 - k)) for k in range(1, 8)]
NORM_SHAPES = [(4096, 768), (100000, 64), (8192, 4096), *HUNDRED_MILLION]
CHAIN_SHAPE, CHAIN = (64, 1024), 50
RNN_SHAPES = [(1, 100, 256), (32, 100, 128), (64, 50, 256), (64, 50, 512)]  # batch, steps, units
MEBIBYTE = 2**20


def label(shape: tuple) -> str:
    return "×".join(
        f"1e{len(str(n)) - 1}" if n >= 1e5 and str(n).strip("0") == "1" else str(n) for n in shape
    )


def _ours(agrees: str | None = "all", **options: Any) -> Contender:
    return Contender("ln-layers", "norm", {"layer": "FusedLayerNorm", **options}, agrees)


def _keras(process: str = "keras", **options: Any) -> Contender:
    return Contender(process, "norm", {"layer": "LayerNormalization", **options})


def norm(harness: Harness) -> Iterator[Table]:
    both = {
        "ln-layers": _ours(),
        "Keras": _keras(),
        "Keras XLA": _keras("keras-xla", xla=True),
        "Sonnet": Contender("sonnet", "norm", {"layer": "sonnet"}),
        "PyTorch": Contender("torch", "norm"),
        "PyTorch THP": Contender("torch-thp", "norm"),
    }
    forward = {**both, "ONNX Runtime": Contender("onnxruntime", "norm")}
    copy = {"copy": Contender("roofline", "copy", agrees=None)}
    for title, backward in (
        ("Layer norm, forward", False),
        ("Layer norm, forward and backward", True),
    ):
        contenders = both if backward else forward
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
        "float32": _ours(),
        "float16": _ours(dtype="float16"),
        "bfloat16": _ours(dtype="bfloat16"),
        "under XLA": _ours(xla=True),
    }
    ratios = {f"{name} / float32": ([name], ["float32"]) for name in list(contenders)[1:]}
    rows = {label(s): harness.time(contenders, shape=s, backward=True) for s in NORM_SHAPES}
    yield Table("Other dtypes, and XLA, forward and backward", "ms", rows, ratios)

    rows = {}
    for n, c, h, w in [(32, 64, 56, 56), (32, 256, 32, 32), (32, 1024, 14, 14)]:
        layouts = {
            "NCHW": _ours(None, shape=(n, c, h, w), axis=1),
            "NHWC": _ours(None, shape=(n, h, w, c)),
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

    def encoder(process: str) -> Contender:
        return Contender(process, "transformer", {"converted": process == "ln-layers"})

    eager = {"ln-layers": _ours(eager=True), "Keras": _keras(eager=True)}
    encoders = {"ln-layers": encoder("ln-layers"), "Keras": encoder("keras")}
    rows = {
        "one eager call, 8×64": harness.time(eager, shape=(8, 64), backward=False),
        "training step of a converted 2-block Transformer encoder, 32×64×128": harness.time(
            encoders, shape=(32, 64, 128), blocks=2
        ),
    }
    yield Table("In use", "ms", rows, {"Keras / ours": (["Keras"], ["ln-layers"])})


def _rnn(process: str, layer: str, normed: bool, xla: bool = False) -> Contender:
    options = {"layer": layer, "normed": normed, "xla": xla or process == "keras-xla"}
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


def rnn(harness: Harness) -> Iterator[Table]:
    ratios = {
        "Keras ops / ours": (["Keras ops", "Keras ops XLA"], ["ln-layers"]),
        "Keras / ours": (["Keras", "Keras XLA"], ["ln-layers"]),
        "PyTorch / ours": (["PyTorch", "PyTorch THP"], ["ln-layers"]),
    }
    for cell in ("lstm", "gru"):
        rows = {label(s): harness.time(RNNS, cell=cell, shape=s) for s in RNN_SHAPES}
        yield Table(f"{cell.upper()}, forward and backward", "ms", rows, ratios)
    rows = {
        f"{cell.upper()} {label(shape)}": harness.time(RNNS, cell=cell, shape=shape, backward=False)
        for cell in ("lstm", "gru")
        for shape in [(1, 100, 128), (1, 100, 256)]
    }
    yield Table("Batch-1 inference", "ms", rows, ratios)


def cells(harness: Harness) -> Iterator[Table]:
    contenders = {
        "our cell": _rnn("ln-layers", "LayerNorm{}Cell", True),
        "Keras cell": _rnn("keras", "{}Cell", False),
        "our layer": RNNS["ln-layers"],
        "our layer XLA": _rnn("ln-layers", "LayerNorm{}", True, xla=True),
    }
    ratios = {
        "our cell / Keras cell": (["our cell"], ["Keras cell"]),
        "layer under XLA / outside": (["our layer XLA"], ["our layer"]),
    }
    rows = {
        f"{cell.upper()} {label(shape)}": harness.time(contenders, cell=cell, shape=shape)
        for cell in ("lstm", "gru")
        for shape in RNN_SHAPES
    }
    yield Table("Cells in RNN, and the layers under XLA, forward and backward", "ms", rows, ratios)


def options(harness: Harness) -> Iterator[Table]:
    def having(**given: Any) -> Contender:
        return Contender("ln-layers", "rnn", {**RNNS["ln-layers"].options, **given}, agrees=None)

    contenders = {
        "plain": having(),
        "reset": having(reset=True),
        "guard": having(max_gradient_growth=100),
    }
    rows = {
        f"{cell.upper()} {label(shape)}": harness.time(contenders, cell=cell, shape=shape)
        for cell in ("lstm", "gru")
        for shape in RNN_SHAPES
    }
    ratios = {f"{name} / plain": ([name], ["plain"]) for name in ("reset", "guard")}
    yield Table("Resets and the gradient guard, forward and backward", "ms", rows, ratios)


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


def memory(harness: Harness) -> Iterator[Table]:
    rows = {}
    for shape in [(100000, 256), (8192, 4096), *HUNDRED_MILLION[:5]]:
        measured = harness.memory(_ours(), shape=shape, backward=True)
        extra = max(measured["peak"] - measured["results"], 0)
        rows[label(shape)] = {"extra": extra / MEBIBYTE, "input": 4 * math.prod(shape) / MEBIBYTE}
    ratios = {"extra / input": (["extra"], ["input"])}
    yield Table(
        "Layer norm's peak memory beyond inputs and results", "MiB", rows, ratios, mean=False
    )

    rows = {
        f"{cell.upper()} {label(shape)}": {
            name: harness.memory(RNNS[name], cell=cell, shape=shape)["peak"] / MEBIBYTE
            for name in ("ln-layers", "Keras", "Keras XLA")
        }
        for cell in ("lstm", "gru")
        for shape in [*RNN_SHAPES, (32, 1000, 128)]
    }
    ratios = {f"ours / {name}": (["ln-layers"], [name]) for name in ("Keras", "Keras XLA")}
    yield Table("Peak training memory", "MiB", rows, ratios)

    ours, rows, growth = {"ours": RNNS["ln-layers"]}, {}, {}
    for cell in ("lstm", "gru"):
        cases = {f"{n} steps": {"cell": cell, "shape": (16, n, 128)} for n in (1000, 10000)}
        rows[f"{cell.upper()} ms"] = {k: harness.time(ours, **c)["ours"] for k, c in cases.items()}
        rows[f"{cell.upper()} MiB"] = {
            k: harness.memory(ours["ours"], 1, **c)["peak"] / MEBIBYTE for k, c in cases.items()
        }
        measured = harness.memory(ours["ours"], 1000, cell=cell, shape=(16, 50, 128))
        growth[cell.upper()] = {name: measured[name] / MEBIBYTE for name in ("peak", "growth")}
    ratios = {"ratio": (["10000 steps"], ["1000 steps"])}
    yield Table("Long sequences, batch 16, 128 units", "", rows, ratios, mean=False)
    yield Table("Memory over 1,000 training steps, 16×50×128", "MiB", growth, {})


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


SUITES: dict[str, Callable[[Harness], Iterator[Table]]] = {
    suite.__name__: suite
    for suite in (roofline, norm, variants, rnn, cells, options, jax, torch, memory)
}
