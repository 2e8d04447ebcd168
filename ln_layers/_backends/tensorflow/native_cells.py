"""The native step and sequence ops and their derivatives."""

from typing import Any

import tensorflow as tf

from ln_layers._backends.tensorflow import devices, gradients, ops
from ln_layers._backends.tensorflow.loading import kernels
from ln_layers._backends.tensorflow.native_matmul import matmul
from ln_layers._backends.tensorflow.signatures import Named, Signature, listed, only
from ln_layers._native import calls
from ln_layers._standard import cells as standard_cells
from ln_layers._standard import sequence as standard_sequence
from ln_layers._tables import KINDS
from ln_layers._types import (
    GUARD_IS_FIRST_ORDER,
    CellOptions,
    SequenceInputs,
    SequenceOptions,
    StepInputs,
)

# As cells/tensorflow/cell_ops.cc defines them.
_CELL = "states:num_states params:num_params zoneout:num_zoneout xw"
_LOOP = f"{_CELL} recurrent_kernel dropout:num_dropout mask:num_mask"
_OFFSET, _CARRY = "input_offset:num_input_offset", "carry:num_carry"
_LAST = f"reset:num_reset {_OFFSET} projection_kernel:num_projection_kernel {_CARRY}"
_SAVED = "saved_products saved_h saved_c"
_GRADIENTS = "dstates:num_states dparams:num_params dxw dhu"
_PRIMALS = "states", "params", "xw", "input_offset"
_STEP_INPUTS = Signature(f"{_CELL} hu {_OFFSET} {_CARRY}")
_STEP_GRAD_INPUTS = Signature(f"{_CELL} hu dnew_states:num_states {_OFFSET} {_CARRY}")
_STEP_GRAD_OUTPUTS = Signature(_GRADIENTS)
_SEQUENCE_INPUTS = Signature(f"{_LOOP} {_LAST}")
_SEQUENCE_OUTPUTS = Signature(f"y last_states:num_states {_SAVED}")
_SEQUENCE_GRAD_INPUTS = Signature(f"{_LOOP} dy dlast_states:num_states {_SAVED} {_LAST}")
_SEQUENCE_GRAD_OUTPUTS = Signature(
    f"{_GRADIENTS} h_in projection_in:num_projection_kernel dprojected:num_projection_kernel"
)


def _parameter_names(cell: CellOptions) -> list[str]:
    return list(KINDS[cell.cell].parameter_shapes(1, cell.normalize_input))


def _for_op(inputs: StepInputs | SequenceInputs, cell: CellOptions) -> Named:
    named = {
        k: listed(v) if k in inputs._field_defaults else v for k, v in inputs._asdict().items()
    }
    return {**named, "params": [inputs.params[name] for name in _parameter_names(cell)]}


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
    return {name.removeprefix("d"): value for name, value in results._asdict().items()}


def step(inputs: StepInputs, cell: CellOptions) -> list[tf.Tensor]:
    return list(kernels.ops.ln_layers_cell_step(**_for_op(inputs, cell), **_attributes(cell)))


def sequence(
    inputs: SequenceInputs, cell: CellOptions, options: SequenceOptions, training: bool
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """If nothing was saved, a gradient first runs the sequence again."""
    results = kernels.ops.ln_layers_sequence(
        **_for_op(inputs, cell),
        **_attributes(cell),
        **options._asdict(),
        save=training or gradients.could_be_recorded(),
    )
    return results.y, list(results.last_states)


@gradients.register("LnLayersCellStep")
def _step_gradient(op: tf.Operation, *dnew: Any) -> list[tf.Tensor | None]:
    inputs, cell = _STEP_INPUTS.read(op, op.inputs), _cell_options(op)
    results = kernels.ops.ln_layers_cell_step_grad(
        **inputs, **_attributes(cell), dnew_states=gradients.filled(list(dnew), list(op.outputs))
    )
    named = _by_input(results) | {"input_offset": _offset_gradient(op, _STEP_INPUTS, results.dxw)}
    if KINDS[cell.cell].family == "lstm" and not inputs["zoneout"]:
        # h then acts only through hu, and adding its zeros would cost an op.
        named["states"] = [None, *results.dstates[1:]]
    return _STEP_INPUTS.flatten(op, named)


@gradients.register("LnLayersCellStepGrad")
def _step_second_gradient(op: tf.Operation, *cotangents: Any) -> list[tf.Tensor | None]:
    inputs, cell = _STEP_GRAD_INPUTS.read(op, op.inputs), _cell_options(op)

    def forward(primals: Named) -> tuple[Named, Named]:
        rebuilt = _from_op(StepInputs, {**inputs, **primals}, cell)
        return {"dnew_states": standard_cells.step(ops, rebuilt, cell)}, {}

    results = gradients.second_order(
        forward,
        {name: inputs[name] for name in (*_PRIMALS, "hu")},
        {"dnew_states": inputs["dnew_states"]},
        _STEP_GRAD_OUTPUTS.read(op, cotangents),
    )
    return _STEP_GRAD_INPUTS.flatten(op, results)


@gradients.register("LnLayersSequence")
def _sequence_gradient(op: tf.Operation, *upstream: Any) -> list[tf.Tensor | None]:
    attributes = {**_attributes(_cell_options(op)), **_sequence_options(op)._asdict()}
    arguments = {**_SEQUENCE_INPUTS.read(op, op.inputs), **attributes}
    outputs, d = _SEQUENCE_OUTPUTS.read(op, op.outputs), _SEQUENCE_OUTPUTS.read(op, upstream)
    dy, dlast = (gradients.filled(d[name], outputs[name]) for name in ("y", "last_states"))
    if not op.get_attr("save"):
        # Waiting for dy keeps a deep stack from recomputing every layer at once.
        with tf.control_dependencies([dy]):
            outputs = kernels.ops.ln_layers_sequence(**arguments, save=True)._asdict()
    saved = {name: outputs[name] for name in _SAVED.split()}
    results = kernels.ops.ln_layers_sequence_grad(**arguments, **saved, dy=dy, dlast_states=dlast)
    mask = only(arguments["mask"])
    projections = zip(results.projection_in, results.dprojected, strict=True)
    named = _by_input(results) | {
        "recurrent_kernel": _kernel_gradient(results.h_in, results.dhu, mask),
        "projection_kernel": [_kernel_gradient(left, d, mask) for left, d in projections],
        "input_offset": _offset_gradient(op, _SEQUENCE_INPUTS, results.dxw),
    }
    return _SEQUENCE_INPUTS.flatten(op, named)


def _kernel_gradient(left: tf.Tensor, dproduct: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    if calls.multiplies(ops.dtype(left), devices.device(left)):
        return matmul(left, dproduct, mask, "at_b")
    return calls.stock_kernel_gradient(ops, left, dproduct)


def _offset_gradient(op: tf.Operation, signature: Signature, dxw: tf.Tensor) -> list[tf.Tensor]:
    """An eager tape says which gradients it does not want. A graph prunes them."""
    places = signature.read(op, range(len(op.inputs)))["input_offset"]
    unwanted = getattr(op, "skip_input_indices", None) or ()
    return [calls.offset_gradient(ops, dxw) for place in places if place not in unwanted]


@gradients.register("LnLayersSequenceGrad")
def _sequence_second_gradient(op: tf.Operation, *cotangents: Any) -> list[tf.Tensor | None]:
    inputs = _SEQUENCE_GRAD_INPUTS.read(op, op.inputs)
    cell, options = _cell_options(op), _sequence_options(op)
    if options.max_gradient_growth and not options.optional_guard:
        raise NotImplementedError(GUARD_IS_FIRST_ORDER)

    def forward(primals: Named) -> tuple[Named, Named]:
        rebuilt = _from_op(SequenceInputs, {**inputs, **primals}, cell)
        handles = {"hu": primals["hu"]} | dict(
            zip(["projected"], primals["projected"], strict=False)
        )
        plain = options._replace(max_gradient_growth=0.0)
        results = standard_sequence.sequence(ops, rebuilt, cell, plain, handles=handles)
        operands = results.operands | {
            "projection_in": listed(results.operands.get("projection_in"))
        }
        return {"dy": results.y, "dlast_states": results.last_states}, operands

    primals = {name: inputs[name] for name in (*_PRIMALS, "recurrent_kernel", "projection_kernel")}
    projected = _SEQUENCE_GRAD_OUTPUTS.read(op, op.outputs)["dprojected"]
    results = gradients.second_order(
        forward,
        {
            **primals,
            "hu": tf.zeros_like(inputs["xw"]),
            "projected": list(map(tf.zeros_like, projected)),
        },
        {name: inputs[name] for name in ("dy", "dlast_states")},
        _SEQUENCE_GRAD_OUTPUTS.read(op, cotangents),
    )
    return _SEQUENCE_GRAD_INPUTS.flatten(op, results)
