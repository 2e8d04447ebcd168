"""The table's columns for each front end, and the pairs of values that cannot meet."""

import itertools
from typing import NamedTuple

SIXTEEN_BITS = ["float16", "bfloat16"]
# A front end that lacks a column has its first value.
SHARED = {
    "dtype": ["float32", "float64", *SIXTEEN_BITS],
    "mixed": [False, True],  # float32 weights, under a mixed policy or autocast
    "native": [True, False],  # or under standard_ops()
    "batch": [4, 1, 0],
    "steps": [3, 1, 0],
    "features": [5, 1],
    "epsilon": [1e-3, 0.1],
}
NORM = {
    "axis": [-1, 1, (1, 2)],
    "scale": [True, False],
    "center": [True, False],
    "return_sum": [False, True],
}
RECURRENT = {
    "placement": ["products", "sum", "gates"],
    "carry": [None, "normalized", "clipped"],
    "projection": [None, 2],
    "bias": [True, False],
    "normalize_input": [True, False],
    "offset": ["fixed", True, False],
    "zoneout": [0.0, 0.25],
    "guard": ["auto", None, 1.0],
    "state": [None, "narrow", "wide"],  # c in the input's dtype, or in at least float32
    "mask": [None, "lengths", "holes"],
    "reset": [False, True],
    "direction": ["forwards", "backwards", "both"],
    "sequences": [True, False],
    "zero_masked": [False, True],
    "loop": ["usual", "unrolled", "own"],
    "depth": [1, 2],
    "layout": ["time", "batch", "unbatched", "packed"],
}
DEFAULTS = {name: values[0] for name, values in (SHARED | NORM | RECURRENT).items()}

# Each names a function in the module of ways for that framework, or in keras_ways.py.
TENSORFLOW = ["eager", "tape", "function", "xla", "second_order", "forward_mode", "jacobians"]
TENSORFLOW += ["vectorized_map", "recompute_grad", "replicas", "checkpoint", "pickled"]
TENSORFLOW += ["saved_model_with_our_ops", "saved_model", "onnx", "litert"]
JAX = [
    "eager",
    "jit",
    "vmap",
    "remat_in_scan",
    "sharded",
    "explicit_mesh",
    "shard_map",
    "second_order",
]
JAX += ["forward_mode", "exported", "exported_with_open_sizes", "saved_model"]
TORCH = ["eager", "autograd", "compiled", "vmap", "checkpoint", "second_order", "forward_mode"]
TORCH += ["state_dict", "pickled", "exported", "traced", "onnx"]
MODULES = ["copied", "exported_with_open_sizes", "onnx_by_torchscript", "symbolic_trace"]
KERAS = ["fit_and_predict", "keras_file", "weights_file", "cloned"]

KERAS_NORMS = ["FusedLayerNorm", "FusedRMSNorm", "FusedAddLayerNorm"]
LAYERS, CELLS = ["LayerNormLSTM", "LayerNormGRU"], ["LayerNormLSTMCell", "LayerNormGRUCell"]
UNROLLED = [f"Unrolled{name}" for name in LAYERS]
GRUS = [name for name in LAYERS + CELLS + UNROLLED if "GRU" in name]


def never(*sides):
    """No row has a value from each side. A side is {column: values}."""
    choices = ([(column, v) for column, values in side.items() for v in values] for side in sides)
    return set(map(frozenset, itertools.product(*choices)))


def given(*names):
    """The values other than the default."""
    return {name: (SHARED | NORM | RECURRENT)[name][1:] for name in names}


def without(columns, *names):
    return {name: values for name, values in columns.items() if name not in names}


IN_ALL = (
    never(given("mixed"), {"dtype": ["float32", "float64"]})
    | never(given("normalize_input"), given("placement"))
    | never({"cls": GRUS}, {"placement": ["gates"]} | given("carry", "projection"))
    | never({"cls": ["FusedRMSNorm"]}, given("scale", "center"))
    | never({"cls": KERAS_NORMS[:2]}, given("return_sum"))
    | never({"batch": [0]}, {"steps": [0]})  # Refusing the steps would hide the batch.
    # An error, which test_derivatives.py, test_jax.py and test_torch.py check.
    | never({"guard": [1.0]}, {"way": ["second_order", "forward_mode"]})
    # These runtimes lack ops for the other dtypes.
    | never({"way": ["onnx", "onnx_by_torchscript", "litert"]}, given("dtype", "mixed"))
    # LiteRT takes no empty tensor, and `batch_jacobian` divides by the number of rows.
    | never({"way": ["litert"]}, {"batch": [0], "steps": [0]})
    | never({"way": ["jacobians"]}, {"batch": [0]})
    | never({"way": ["saved_model_with_our_ops"]}, given("native"))
)
IN_KERAS = (
    never({"cls": CELLS}, given("reset", "guard"))
    | never({"direction": ["both"]}, given("reset", "zero_masked"))
    | never(given("loop"), given("guard") | {"steps": [0]})  # Only the whole layer has a guard.
    | never({"loop": ["own"]}, {"cls": LAYERS} | given("mask", "reset", "direction", "zero_masked"))
    | never({"way": ["fit_and_predict"]}, {"batch": [0]})  # Keras takes no empty data.
)
ON_JAX = (
    never({"way": ["second_order", "forward_mode"]}, {"native": [True]})  # An error, as above.
    | never(
        {"way": ["sharded", "explicit_mesh", "shard_map"]}, {"batch": [0, 1]}
    )  # There are two devices.
    | never({"way": ["explicit_mesh"]}, given("loop"), {"state": [None]})  # See docs/backends.md.
    | never({"way": ["exported_with_open_sizes", "saved_model"]}, {"batch": [0]})
    | never({"way": ["exported_with_open_sizes"]}, {"steps": [0]})  # JAX's start at one.
)
SONNETS_LOOPS = {"loop": ["usual", "unrolled"]}
IN_SONNET = (
    never({"cls": LAYERS}, given("reset", "guard") | {"steps": [0]})  # Sonnet's loops need a step.
    | never(given("loop"), {"cls": UNROLLED, "steps": [0]} | given("reset", "guard"))
    | never({"loop": ["own"]}, given("mask"))
    # Sonnet's loops need the dtypes that the core returns. Around its own cores too, neither goes
    # to ONNX, and `dynamic_unroll` does not go to LiteRT.
    | never(SONNETS_LOOPS, {"cls": LAYERS[:1]}, {"state": ["narrow"]}, {"dtype": SIXTEEN_BITS})
    | never({"way": ["onnx"]}, {"loop": ["unrolled"]})
    | never({"way": ["onnx", "litert"]}, {"loop": ["usual"]}, {"cls": LAYERS})
)
IN_MODULES = (
    never({"cls": CELLS}, given("mask", "reset", "guard", "direction", "depth"))
    | never({"cls": CELLS}, {"layout": ["batch", "packed"], "steps": [0]})
    | never({"layout": ["unbatched"]}, {"batch": [0, 4]})
    | never({"layout": ["packed"]}, {"batch": [0], "steps": [0], "mask": [None, "holes"]})
    # The batches of a packed input depend on its values.
    | never({"layout": ["packed"]}, {"way": ["vmap", "exported", "onnx", *MODULES[1:]]})
    | never({"layout": ["packed"]}, {"way": ["forward_mode"]})  # PyTorch's packing has none.
    | never({"way": ["symbolic_trace"]}, given("mixed"))  # FX does not record autocast.
)


class Table(NamedTuple):
    backend: str
    front_end: str
    columns: dict
    excluded: set


def _tables():
    for backend, ways in {"tensorflow": TENSORFLOW, "jax": JAX, "torch": TORCH}.items():
        shared = {"way": ways + KERAS} | SHARED
        excluded = IN_ALL | IN_KERAS | (ON_JAX if backend == "jax" else set())
        recurrent = {"cls": LAYERS + CELLS} | shared | without(RECURRENT, "depth", "layout")
        yield backend, Table(backend, "keras", recurrent, excluded)
        yield (
            f"{backend}-norm",
            Table(backend, "keras", {"cls": KERAS_NORMS} | shared | NORM, excluded),
        )

    shared = {"way": [*TENSORFLOW, "copied"]} | without(SHARED, "mixed")
    own = without(RECURRENT, "bias", "direction", "sequences", "zero_masked", "depth", "layout")
    own |= {"mask": [None, "lengths"]}
    recurrent = {"cls": LAYERS + UNROLLED} | shared | own
    yield "sonnet", Table("tensorflow", "sonnet", recurrent, IN_ALL | IN_SONNET)
    norm = {"cls": ["LayerNorm"]} | shared | without(NORM, "return_sum")
    yield "sonnet-norm", Table("tensorflow", "sonnet", norm, IN_ALL)

    own = without(RECURRENT, "sequences", "zero_masked", "loop") | {
        "direction": ["forwards", "both"]
    }
    recurrent = {"cls": LAYERS + CELLS, "way": TORCH + MODULES} | SHARED | own
    yield "modules", Table("torch", "torch", recurrent, IN_ALL | IN_MODULES)


TABLES = dict(_tables())
