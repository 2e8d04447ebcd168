"""The native norm op and its derivatives."""

from typing import Any

import tensorflow as tf

from ln_layers._backends.tensorflow import gradients, ops
from ln_layers._backends.tensorflow.loading import kernels
from ln_layers._backends.tensorflow.signatures import Named, Signature, listed, only
from ln_layers._spec.types import NormOptions, wide
from ln_layers._standard import norm as standard

_INPUTS = Signature("x residual:num_residual gamma:Tgamma beta:Tbeta")
_OUTPUTS = Signature("y stats sum:num_residual")
_GRAD_INPUTS = Signature("x dy stats gamma:num_gamma")
_GRAD_OUTPUTS = Signature("dx dgamma dbeta")


def norm(
    x: tf.Tensor,
    residual: tf.Tensor | None,
    gamma: tf.Tensor | None,
    beta: tf.Tensor | None,
    options: NormOptions,
    return_sum: bool = False,
) -> tuple[tf.Tensor, tf.Tensor | None]:
    """The result, and with `return_sum`, x plus the residual. The axes are neighbours."""
    unread = []
    # Outside XLA, TensorFlow itself tells the op which outputs are read.
    if gradients.under_xla() and not gradients.could_be_recorded():
        unread = ["stats"] if residual is None or return_sum else ["stats", "sum"]
    y, _, total = kernels.ops.ln_layers_norm(
        x,
        listed(residual),
        listed(gamma),
        listed(beta),
        P=wide(x.dtype.name),
        axis=options.axes[0],
        axis_count=len(options.axes),
        rms=options.rms,
        unread=unread,
        **gradients.double_attributes("epsilon", options.epsilon),
    )
    return y, total[0] if return_sum else None


def _unread(op: tf.Operation) -> list[str]:
    return [tf.compat.as_str(name) for name in op.get_attr("unread")]


@gradients.register("LnLayersNorm")
def _gradient(op: tf.Operation, *upstream: Any) -> list[tf.Tensor | None]:
    inputs, d = _INPUTS.read(op, op.inputs), _OUTPUTS.read(op, upstream)
    outputs = _OUTPUTS.read(op, op.outputs)
    names = ("axis", "axis_count", "rms", "epsilon", "epsilon_low")
    attributes = {name: op.get_attr(name) for name in names}
    if _unread(op):
        outputs = kernels.ops.ln_layers_norm(**inputs, P=op.get_attr("P"), **attributes)._asdict()
    # A tape says which inputs it needs no gradient for, such as a frozen layer's weights.
    frozen = set(getattr(op, "skip_input_indices", None) or ())
    places = _INPUTS.read(op, range(len(op.inputs)))
    trained = [name for name in ("gamma", "beta") if set(places[name]) - frozen]
    results = kernels.ops.ln_layers_norm_grad(
        outputs["sum"][0] if outputs["sum"] else inputs["x"],
        gradients.filled(d["y"], outputs["y"]),
        outputs["stats"],
        inputs["gamma"],
        unread=[f"d{name}" for name in ("gamma", "beta") if name not in trained],
        **attributes,
    )
    dx = results.dx
    if only(d["sum"]) is not None and "sum" not in _unread(op):
        dx += tf.convert_to_tensor(only(d["sum"]))
    weights = {name: [getattr(results, f"d{name}")] for name in trained}
    return _INPUTS.flatten(op, {"x": dx, "residual": [dx] * len(inputs["residual"]), **weights})


@gradients.register("LnLayersNormGrad")
def _second_gradient(op: tf.Operation, *cotangents: Any) -> list[tf.Tensor | None]:
    inputs = _GRAD_INPUTS.read(op, op.inputs)
    x, first = inputs["x"], op.get_attr("axis")
    if first < 0 and x.shape.rank is not None:
        first += x.shape.rank
    axes = tuple(range(first, first + op.get_attr("axis_count")))
    options = NormOptions(axes, gradients.double_of(op, "epsilon"), op.get_attr("rms"))

    def forward(primals: Named) -> tuple[Named, Named]:
        return {"dy": standard.norm(ops, **primals, options=options)}, {}

    zeros = tf.zeros([ops.size(x, a) for a in axes], wide(x.dtype.name))
    primals = {"x": x, "gamma": inputs["gamma"][0] if inputs["gamma"] else zeros + 1, "beta": zeros}
    seeds = {k: v for k, v in _GRAD_OUTPUTS.read(op, cotangents).items() if k not in _unread(op)}
    results = gradients.second_order(forward, primals, {"dy": inputs["dy"]}, seeds)
    return _GRAD_INPUTS.flatten(op, {**results, "gamma": [results["gamma"]] * len(inputs["gamma"])})
