"""The native ops' gradients. They are registered by name, so they serve SavedModels too."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ln_layers._backends.tensorflow import calls, ops, shapes, signatures
from ln_layers._native.calls import NO_GRADIENT, Call, Tensors


def _dense(gradient: Any, output: tf.Tensor) -> tf.Tensor:
    """With zeros if nothing used the output."""
    dense = tf.zeros_like(output) if gradient is None else tf.convert_to_tensor(gradient)
    if not tf.executing_eagerly() and dense.shape.rank is None:
        dense.set_shape(output.shape)
    return dense


def _read(op: tf.Operation, kernel: str) -> tuple[Call, Tensors, Tensors, set[str]]:
    """The op's call, its inputs and outputs, and those of the outputs that it has left empty."""
    call, signature = calls.read(op, kernel)
    inputs = dict(zip(signature.inputs, op.inputs, strict=True))
    outputs = dict(zip(signature.outputs, op.outputs, strict=True))
    unread = calls.unread(op, kernel, call)
    # Forward mode comes here while the op is being made, before its outputs have their shapes.
    if not tf.executing_eagerly():
        shapes.fill_in(call.options, inputs, outputs, unread)
    return call, inputs, outputs, unread


def _first_order(kernel: str, op: tf.Operation, gradients: tuple) -> list[tf.Tensor | None]:
    call, inputs, outputs, unread = _read(op, kernel)
    given = dict(zip(outputs, gradients, strict=True))
    upstream = {name: _dense(given[name], outputs[name]) for name in call.outputs}
    if given.get("sum") is not None and "sum" not in unread:
        upstream["sum"] = _dense(given["sum"], outputs["sum"])
    if unread:  # No gradient was expected, so the op runs again.
        # Waiting for dy keeps a deep stack from recomputing every layer at once.
        with tf.control_dependencies([upstream["y"]]):
            outputs = calls.run(call.forward(save=True), inputs)
    # A tape says which gradients it does not want.
    skipped = getattr(op, "skip_input_indices", None) or ()
    wanted = [name for i, name in enumerate(inputs) if i not in skipped and name not in NO_GRADIENT]
    if call.part == "step" and "states1" in inputs and "zoneout" not in inputs:
        # An LSTM's h then acts only through hu, and adding its zeros would cost an op.
        wanted = [name for name in wanted if name != "states0"]
    found = call.backward(ops, calls.run, call.kept(inputs, outputs), upstream, wanted)
    return [found[name] if name in wanted else None for name in inputs]


def _vjp(function: Callable, primals: Tensors, has_aux: bool) -> tuple:
    # One tensor may fill two roles, such as a zero h and c, and each role needs its own gradient.
    primals = {name: tf.identity(value) for name, value in primals.items()}
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(primals)
        outputs, extra = function(primals)
        outputs = {name: tf.identity(value) for name, value in outputs.items()}

    def pull(upstream: Tensors) -> tuple[Tensors]:
        return (tape.gradient(outputs, primals, upstream, unconnected_gradients="zero"),)

    return outputs, pull, extra


def _second_order(kernel: str, op: tf.Operation, gradients: tuple) -> list[tf.Tensor | None]:
    call, tensors, outputs, unread = _read(op, kernel)
    # The op also has a result for a gamma or an offset that it was not given.
    unused = unread | {f"d{name}" for name in ("gamma", "input_offset") if name not in tensors}
    seeds = {
        name: _dense(gradient, output)
        for (name, output), gradient in zip(outputs.items(), gradients, strict=True)
        if name not in unused
    }
    zeros = {name: tf.zeros_like(seed) for name, seed in seeds.items()}
    found = call.second_order(ops, _vjp, tensors, seeds, zeros)
    return [found.get(name) for name in tensors]


def _gradient(kernel: str, op: tf.Operation, *gradients: Any) -> list[tf.Tensor | None]:
    # A tape would use the device of its `gradient` call, which may be a GPU with no kernels.
    with tf.device(op.outputs[0].device):
        rule = _first_order if kernel.endswith("forward") else _second_order
        return rule(kernel, op, gradients)


def register() -> None:
    for kernel, op_type in signatures.OPS.items():
        if kernel != "int8_forward":
            tf.RegisterGradient(op_type)(functools.partial(_gradient, kernel))
