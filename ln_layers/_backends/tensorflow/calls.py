"""A call of a kernel as one of TensorFlow's named ops, and such an op read back as a call."""

import functools
import re
from typing import Any

import numpy as np
import tensorflow as tf

from ln_layers._backends.tensorflow import shapes, signatures
from ln_layers._backends.tensorflow.loading import kernels
from ln_layers._backends.tensorflow.signatures import NO_SAVED_C, Signature, Variant
from ln_layers._native import calls, checks
from ln_layers._native.calls import Call, Tensors
from ln_layers._native.layouts import Kernel
from ln_layers._spec.types import CellOptions, NormOptions, SequenceOptions, wide

_DOUBLES = "epsilon", "cell_clip"
# The C API does not tell a kernel which outputs are read. These ops have an `unread` attribute.
_WITH_UNREAD = "norm_forward", "norm_backward", "layer_backward"


@functools.lru_cache(maxsize=256)
def _bound(kernel: Kernel, variant: Variant) -> tuple[functools.partial, Signature]:
    """The op's Python function, with its attributes."""
    attributes, signature = dict(kernel.options), signatures.of(kernel.name, variant)
    # Float attributes are single precision, so a second one holds what the first cannot.
    for name in attributes.keys() & _DOUBLES:
        high = float(np.float32(attributes[name]))
        attributes |= {name: high, f"{name}_low": attributes[name] - high}
    if kernel.name.startswith("norm"):
        first, end = attributes.pop("first"), attributes.pop("end")
        attributes |= {"axis": first, "axis_count": end - first}
    elif kernel.name in ("sequence_forward", "layer_forward"):
        attributes["save"] = any(name.startswith("saved") for name in kernel.outputs)
    if kernel.name in _WITH_UNREAD:
        attributes["unread"] = [name for name in signature.outputs if name not in kernel.outputs]
    name = re.sub(r"\B(?=[A-Z])", "_", signatures.OPS[kernel.name]).lower()
    return functools.partial(getattr(kernels.ops, name), **attributes), signature


def run(kernel: Kernel, tensors: Tensors) -> Tensors:
    """An output that `kernel` does not ask for may be there too, and empty."""
    options, given = dict(kernel.options), signatures.OPTIONAL.intersection(tensors)
    variant, extra = Variant(given), dict[str, Any]()
    if "cell" in options:
        wide_c = "states1" in tensors and tensors["states1"].dtype != tensors["states0"].dtype
        variant = Variant(given, options["cell"], options["normalize_input"], wide_c)
    if kernel.name == "norm_forward":
        # A dtype's name would keep an eager call off TensorFlow's fast path.
        extra["P"] = tf.as_dtype(wide(tensors["x"].dtype.name))
    elif kernel.name == "layer_forward":
        extra["is_the_check"] = checks.is_checking()
    elif kernel.name == "sequence_backward":
        tensors = tensors | {NO_SAVED_C: tf.constant([], tensors["xw"].dtype)}
    function, signature = _bound(kernel, variant)
    arguments = [
        tensors[each] if isinstance(each, str) else [tensors[name] for name in each]
        for each in signature.arguments
    ]
    results = tf.nest.flatten(function(*arguments, **extra))
    outputs = dict(zip(signature.outputs, results, strict=True))
    if not tf.executing_eagerly():
        shapes.fill_in(kernel.options, tensors, outputs, function.keywords.get("unread", ()))
    return outputs


def _option(op: tf.Operation, name: str) -> Any:
    if name in _DOUBLES:
        # A graph op can report a float attribute as its shortest decimal, not its exact value.
        return sum(float(np.float32(op.get_attr(part))) for part in (name, f"{name}_low"))
    return tf.compat.as_str(op.get_attr(name)) if name == "cell" else op.get_attr(name)


def read(op: tf.Operation, kernel: str) -> tuple[Call, Signature]:
    """The call that an op of this kernel belongs to, and the names of the op's tensors."""
    part = kernel.partition("_")[0]
    # The norm's gamma and beta have a list of dtypes in place of a count.
    counts = {"gamma": "Tgamma", "beta": "Tbeta"} if kernel == "norm_forward" else {}
    optional = signatures.optional_inputs(kernel)
    given = frozenset(name for name in optional if op.get_attr(counts.get(name, f"num_{name}")))
    if part == "norm":
        first, rank = op.get_attr("axis"), op.inputs[0].shape.rank
        first += rank if first < 0 and rank is not None else 0
        axes = tuple(range(first, first + op.get_attr("axis_count")))
        options = NormOptions(axes, _option(op, "epsilon"), op.get_attr("rms"))
        return calls.norm_call(options, "residual" in given), signatures.of(kernel, Variant(given))
    cell = CellOptions(*(_option(op, name) for name in CellOptions._fields))
    variant = Variant(given, cell.cell, cell.normalize_input, bool(op.get_attr("num_wide")))
    if part == "step":
        return calls.step_call(cell), signatures.of(kernel, variant)
    loop = SequenceOptions(*map(op.get_attr, SequenceOptions._fields))
    return calls.loop_call(part, cell, loop), signatures.of(kernel, variant)


def unread(op: tf.Operation, kernel: str, call: Call) -> set[str]:
    """The outputs that the op has left empty."""
    if kernel in _WITH_UNREAD:
        return set(map(tf.compat.as_str, op.get_attr("unread")))
    is_unsaved = kernel.endswith("forward") and call.saved and not op.get_attr("save")
    return set(call.saved) if is_unsaved else set()
