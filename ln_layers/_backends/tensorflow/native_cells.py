"""The native step, sequence and layer ops and their derivatives."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ln_layers._backends.tensorflow import gradients, ops
from ln_layers._backends.tensorflow.loading import kernels
from ln_layers._backends.tensorflow.signatures import Named, Signature, joined, listed, only, parted
from ln_layers._native import calls, checks
from ln_layers._spec.tables import KINDS
from ln_layers._spec.types import (
    GUARD_IS_FIRST_ORDER,
    CellOptions,
    Int8Inputs,
    LayerInputs,
    SequenceInputs,
    SequenceOptions,
    StepInputs,
)
from ln_layers._standard import cells as standard_cells
from ln_layers._standard import sequence as standard_sequence

_STEP_INPUTS, _ = Signature.of_call("step_forward")
_STEP_GRAD_INPUTS, _STEP_GRAD_OUTPUTS = Signature.of_call("step_backward")
_SEQUENCE_INPUTS, _SEQUENCE_OUTPUTS = Signature.of_call("sequence_forward")
_SEQUENCE_GRAD_INPUTS, _SEQUENCE_GRAD_OUTPUTS = Signature.of_call("sequence_backward")
_LAYER_INPUTS, _LAYER_OUTPUTS = Signature.of_call("layer_forward")
_LAYER_GRAD_INPUTS, _LAYER_GRAD_OUTPUTS = Signature.of_call("layer_backward")
_PRIMALS = "states", "params", "input_offset"
_KERNELS = "recurrent_kernel", "projection_kernel"


def _parameter_names(cell: CellOptions) -> list[str]:
    return list(KINDS[cell.cell].parameter_shapes(1, cell.normalize_input))


def _for_op(
    inputs: StepInputs | SequenceInputs | LayerInputs | Int8Inputs, cell: CellOptions
) -> Named:
    named = {
        k: listed(v) if k in inputs._field_defaults else v for k, v in inputs._asdict().items()
    }
    return parted({**named, "params": [inputs.params[name] for name in _parameter_names(cell)]})


def _from_op(kind: Any, named: Named, cell: CellOptions) -> Any:
    """The inverse of `_for_op`. It ignores other names."""
    fields = {k: only(named[k]) if k in kind._field_defaults else named[k] for k in kind._fields}
    params = dict(zip(_parameter_names(cell), named["params"], strict=True))
    return kind(**{**fields, "params": params})


def _attributes(cell: CellOptions) -> dict[str, Any]:
    return {
        **cell._asdict(),
        **gradients.double_attributes("epsilon", cell.epsilon),
        **gradients.double_attributes("cell_clip", cell.cell_clip),
    }


def _cell_options(op: tf.Operation) -> CellOptions:
    stored = CellOptions(*map(op.get_attr, CellOptions._fields))
    epsilon, clip = (gradients.double_of(op, name) for name in ("epsilon", "cell_clip"))
    return stored._replace(cell=tf.compat.as_str(stored.cell), epsilon=epsilon, cell_clip=clip)


def _sequence_options(op: tf.Operation) -> SequenceOptions:
    return SequenceOptions(*map(op.get_attr, SequenceOptions._fields))


def _by_input(results: Any) -> Named:
    """A gradient op's results under the names of the inputs that they belong to."""
    return {name.removeprefix("d"): value for name, value in joined(results._asdict()).items()}


def step(inputs: StepInputs, cell: CellOptions) -> list[tf.Tensor]:
    new, wide = kernels.ops.ln_layers_cell_step(**_for_op(inputs, cell), **_attributes(cell))
    return [*new, *wide]


def over_time(
    inputs: SequenceInputs | LayerInputs,
    cell: CellOptions,
    options: SequenceOptions,
    training: bool,
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """If nothing was saved, a gradient first runs the op again."""
    whole = isinstance(inputs, LayerInputs)
    results = (kernels.ops.ln_layers_layer if whole else kernels.ops.ln_layers_sequence)(
        **_for_op(inputs, cell),
        **_attributes(cell),
        **options._asdict(),
        save=training or gradients.could_be_recorded(),
        **{"is_the_check": checks.is_checking()} if whole else {},
    )
    return results.y, joined(results._asdict())["new_states" if whole else "last_states"]


def int8_layer(inputs: Int8Inputs, cell: CellOptions, options: SequenceOptions) -> list[tf.Tensor]:
    tensors = _for_op(inputs, cell)
    del tensors["wide_states"]
    y, last = kernels.ops.ln_layers_int8_layer(**tensors, **_attributes(cell), **options._asdict())
    return [y, *last]


@gradients.register("LnLayersCellStep")
def _step_gradient(op: tf.Operation, *dnew: Any) -> list[tf.Tensor | None]:
    inputs, cell = _STEP_INPUTS.read(op, op.inputs), _cell_options(op)
    upstream = {"dnew_states": gradients.filled(list(dnew), list(op.outputs))}
    results = kernels.ops.ln_layers_cell_step_grad(**parted(inputs | upstream), **_attributes(cell))
    named = _by_input(results) | {"input_offset": _offset_gradient(op, _STEP_INPUTS, results.dxw)}
    if KINDS[cell.cell].family == "lstm" and not inputs["zoneout"]:
        # h then acts only through hu, and adding its zeros would cost an op.
        named["states"] = [None, *named["states"][1:]]
    return _STEP_INPUTS.flatten(op, named)


@gradients.register("LnLayersCellStepGrad")
def _step_second_gradient(op: tf.Operation, *cotangents: Any) -> list[tf.Tensor | None]:
    inputs, cell = _STEP_GRAD_INPUTS.read(op, op.inputs), _cell_options(op)

    def forward(primals: Named) -> tuple[Named, Named]:
        rebuilt = _from_op(StepInputs, {**inputs, **primals}, cell)
        return {"dnew_states": standard_cells.step(ops, rebuilt, cell)}, {}

    results = gradients.second_order(
        forward,
        {name: inputs[name] for name in (*_PRIMALS, "xw", "hu")},
        {"dnew_states": inputs["dnew_states"]},
        _STEP_GRAD_OUTPUTS.read(op, cotangents),
    )
    return _STEP_GRAD_INPUTS.flatten(op, results)


def _for_backward(
    op: tf.Operation, upstream: Any, forward: Callable, inputs: Signature, outputs: Signature
) -> Named:
    """The arguments of the gradient op of a sequence or a layer."""
    attributes = {**_attributes(_cell_options(op)), **_sequence_options(op)._asdict()}
    arguments = {**inputs.read(op, op.inputs), **attributes}
    results, d = outputs.read(op, op.outputs), outputs.read(op, upstream)
    found = {f"d{name}": gradients.filled(d[name], results[name]) for name in ("y", "new_states")}
    if not op.get_attr("save"):
        # Waiting for dy keeps a deep stack from recomputing every layer at once.
        with tf.control_dependencies([found["dy"]]):
            results = forward(**parted(arguments), save=True)._asdict()
    return arguments | found | {k: v for k, v in results.items() if "saved" in k}


@gradients.register("LnLayersLayer")
def _layer_gradient(op: tf.Operation, *upstream: Any) -> list[tf.Tensor | None]:
    forward = kernels.ops.ln_layers_layer
    arguments = _for_backward(op, upstream, forward, _LAYER_INPUTS, _LAYER_OUTPUTS)
    named = _by_input(kernels.ops.ln_layers_layer_grad(**parted(arguments)))
    named["input_offset"] = [named["input_offset"]] * len(arguments["input_offset"])
    return _LAYER_INPUTS.flatten(op, named)


@gradients.register("LnLayersSequence")
def _sequence_gradient(op: tf.Operation, *upstream: Any) -> list[tf.Tensor | None]:
    forward = kernels.ops.ln_layers_sequence
    arguments = _for_backward(op, upstream, forward, _SEQUENCE_INPUTS, _SEQUENCE_OUTPUTS)
    arguments["dlast_states"] = arguments.pop("dnew_states")
    results = kernels.ops.ln_layers_sequence_grad(**parted(arguments))
    projections = zip(results.projection_in, results.dprojected, strict=True)
    named = _by_input(results) | {
        "recurrent_kernel": calls.kernel_gradient(ops, results.h_in, results.dhu),
        "projection_kernel": [calls.kernel_gradient(ops, *factors) for factors in projections],
        "input_offset": _offset_gradient(op, _SEQUENCE_INPUTS, results.dxw),
    }
    return _SEQUENCE_INPUTS.flatten(op, named)


def _offset_gradient(op: tf.Operation, signature: Signature, dxw: tf.Tensor) -> list[tf.Tensor]:
    """An eager tape says which gradients it does not want. A graph prunes them."""
    places = signature.read(op, range(len(op.inputs)))["input_offset"]
    unwanted = getattr(op, "skip_input_indices", None) or ()
    return [calls.offset_gradient(ops, dxw) for place in places if place not in unwanted]


def _unguarded(op: tf.Operation) -> SequenceOptions:
    options = _sequence_options(op)
    if options.max_gradient_growth and not options.optional_guard:
        raise NotImplementedError(GUARD_IS_FIRST_ORDER)
    return options._replace(max_gradient_growth=0.0)


@gradients.register("LnLayersLayerGrad")
def _layer_second_gradient(op: tf.Operation, *cotangents: Any) -> list[tf.Tensor | None]:
    inputs = _LAYER_GRAD_INPUTS.read(op, op.inputs)
    cell, plain = _cell_options(op), _unguarded(op)

    def forward(primals: Named) -> tuple[Named, Named]:
        whole = _from_op(LayerInputs, {**inputs, **primals}, cell)
        rebuilt = standard_sequence.with_input_product(ops, whole)
        y, last, _ = standard_sequence.sequence(ops, rebuilt, cell, plain)
        return {"dy": y, "dnew_states": last}, {}

    seeds = _LAYER_GRAD_OUTPUTS.read(op, cotangents)
    seeds["dinput_offset"] = [seeds["dinput_offset"]] * len(inputs["input_offset"])
    primals = {name: inputs[name] for name in (*_PRIMALS, *_KERNELS, "x", "kernel")}
    upstream = {name: inputs[name] for name in ("dy", "dnew_states")}
    return _LAYER_GRAD_INPUTS.flatten(op, gradients.second_order(forward, primals, upstream, seeds))


@gradients.register("LnLayersSequenceGrad")
def _sequence_second_gradient(op: tf.Operation, *cotangents: Any) -> list[tf.Tensor | None]:
    inputs = _SEQUENCE_GRAD_INPUTS.read(op, op.inputs)
    cell, plain = _cell_options(op), _unguarded(op)

    def forward(primals: Named) -> tuple[Named, Named]:
        rebuilt = _from_op(SequenceInputs, {**inputs, **primals}, cell)
        handles = {"hu": primals["hu"]} | dict(
            zip(["projected"], primals["projected"], strict=False)
        )
        results = standard_sequence.sequence(ops, rebuilt, cell, plain, handles=handles)
        operands = results.operands | {
            "projection_in": listed(results.operands.get("projection_in"))
        }
        return {"dy": results.y, "dnew_states": results.last_states}, operands

    primals = {name: inputs[name] for name in (*_PRIMALS, *_KERNELS, "xw")}
    projected = _SEQUENCE_GRAD_OUTPUTS.read(op, op.outputs)["dprojected"]
    results = gradients.second_order(
        forward,
        {
            **primals,
            "hu": tf.zeros_like(inputs["xw"]),
            "projected": list(map(tf.zeros_like, projected)),
        },
        {name: inputs[name] for name in ("dy", "dnew_states")},
        _SEQUENCE_GRAD_OUTPUTS.read(op, cotangents),
    )
    return _SEQUENCE_GRAD_INPUTS.flatten(op, results)
