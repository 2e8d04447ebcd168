"""Where each tensor of the C interface is among the inputs and outputs of TensorFlow's ops."""

import functools
from typing import NamedTuple, TypeAlias

from ln_layers._spec.tables import CALLS, KINDS, slots

# Each kernel's op.
OPS = {
    "norm_forward": "LnLayersNorm",
    "norm_backward": "LnLayersNormGrad",
    "step_forward": "LnLayersCellStep",
    "step_backward": "LnLayersCellStepGrad",
    "sequence_forward": "LnLayersSequence",
    "sequence_backward": "LnLayersSequenceGrad",
    "layer_forward": "LnLayersLayer",
    "layer_backward": "LnLayersLayerGrad",
    "int8_forward": "LnLayersInt8Layer",
}
_ORDERS = CALLS | {
    "norm_forward": ("x residual gamma beta", "y stats sum"),
    "norm_backward": ("x dy stats gamma", "dx dgamma dbeta"),
}
# These inputs are lists of one tensor or none.
OPTIONAL = frozenset(
    {"residual", "gamma", "beta"}
    | {"zoneout", "dropout", "mask", "reset", "input_offset", "projection_kernel", "carry"}
    | {"feature_scales", "kernel_codes", "kernel_scales", "projection_codes", "projection_scales"}
)
# These outputs are lists too, each as long as that input.
_AS_LONG_AS = {
    "sum": "residual",
    "projection_in": "projection_kernel",
    "dprojected": "projection_kernel",
    "dprojection_kernel": "projection_kernel",
}
NO_SAVED_C = "saved_nothing"  # The sequence's ops have an empty tensor in its place.

Arguments: TypeAlias = list[str | list[str]]  # a tensor's name, or those of a list of tensors


class Variant(NamedTuple):
    """What decides the lengths of an op's lists."""

    given: frozenset[str]  # of `OPTIONAL`
    cell: str = "lstm"
    normalize_input: bool = True
    wide_c: bool = False


def _arguments(order: str, variant: Variant) -> Arguments:
    kind, own, apart = KINDS[variant.cell], Arguments(), Arguments()
    for word in order.split():
        name = word.rstrip("?")
        if word == "kernel?":
            own.append([] if "kernel_codes" in variant.given else [name])
        elif name.endswith("states"):
            h, *c = slots(name)[: len(kind.states)]
            # A list has one dtype, so a c that is wider than h is in one of its own, at the end.
            apart.append(c if variant.wide_c else [])
            c = [] if variant.wide_c else c
            if name == "saved_states":
                own += [h, *(c or [NO_SAVED_C])]
            else:
                own.append([h, *c])
        elif name.endswith("params"):
            used = kind.parameter_shapes(1, variant.normalize_input)
            own.append([f"{name}{i}" for i, role in enumerate(kind.params) if role in used])
        elif (needed := _AS_LONG_AS.get(name, name)) in OPTIONAL:
            own.append([name] if needed in variant.given else [])
        else:
            own.append(name)
    return own + apart


def _flat(arguments: Arguments) -> list[str]:
    return [name for each in arguments for name in ([each] if isinstance(each, str) else each)]


class Signature(NamedTuple):
    arguments: Arguments  # of the op's Python function
    inputs: list[str]
    outputs: list[str]


@functools.cache
def of(kernel: str, variant: Variant) -> Signature:
    inputs, outputs = (_arguments(order, variant) for order in _ORDERS[kernel])
    if kernel == "int8_forward":
        inputs.pop()  # It is all float32, so it has no list for a wide c.
    return Signature(inputs, _flat(inputs), _flat(outputs))


@functools.cache
def optional_inputs(kernel: str) -> frozenset[str]:
    return OPTIONAL.intersection(_ORDERS[kernel][0].replace("?", "").split())
