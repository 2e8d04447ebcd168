"""Chooses between a custom call and standard ops when a program is lowered.

A trace is shared by every use of its function. Only the lowering knows whether the program is for
`jax.export`, which takes no custom calls, and on which platform it will run.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import mlir

from ln_layers._backends.jax import devices, ops
from ln_layers._native import choice, layouts
from ln_layers._native.calls import Call, Tensors
from ln_layers._native.checks import Use
from ln_layers._native.layouts import Kernel, Layout

_kernel = Primitive("ln_layers_kernel")
_kernel.multiple_results = True


def run(native: Callable[[Tensors], Tensors], kernel: Kernel, tensors: Tensors) -> Tensors:
    names = tuple(tensors)

    def flat(*values: jax.Array) -> list[jax.Array]:
        outputs = native(dict(zip(names, values, strict=True)))
        return [outputs[name] for name in kernel.outputs]

    traced = jax.make_jaxpr(flat)(*tensors.values())
    outputs = _kernel.bind(*tensors.values(), native=traced, kernel=kernel, names=names)
    return dict(zip(kernel.outputs, outputs, strict=True))


def _forward(call: Call, tensors: Tensors, shapes: dict[str, Layout]) -> Tensors:
    if "residual" in tensors:
        tensors = tensors | {"x": tensors["x"] + tensors["residual"]}
    # On standard ops, backward reads nothing that was saved. A kernel would find NaN.
    return {
        name: jnp.full(shape, 255 if dtype == "uint8" else jnp.nan, dtype)
        for name, (shape, dtype, _) in shapes.items()
        if name.startswith(("saved", "stats"))
    } | call.on_standard_ops(ops, tensors)


def _on_standard_ops(kernel: Kernel, tensors: Tensors, shapes: dict[str, Layout]) -> list:
    part, direction = kernel.name.split("_")
    states = [f"new_{name}" for name in sorted(tensors) if name.startswith("states")]
    call = Call(part, kernel.options, (*["y"] * (part != "step"), *states))
    if direction == "forward":
        found = _forward(call, tensors, shapes)
    else:
        zeros = {name: jnp.zeros(*shapes[name][:2]) for name in kernel.outputs}
        found = call.backward_on_standard_ops(ops, jax.vjp, tensors, zeros, guarded=True)
    return [found[name] for name in kernel.outputs]


def _lower(xp: Any, context: Any, *values: Any, native: Any, kernel: Kernel, names: tuple) -> Any:
    given = {n: Layout(a.shape, a.dtype.name) for n, a in zip(names, context.avals_in, strict=True)}
    (problem, shapes), module = layouts.describe(kernel, given), context.module_context
    stays_native = not module.lowering_parameters.for_export
    stays_native &= kernel.name != "int8_forward" or tuple(module.platforms) == ("cpu",)
    # A layer's call is traced only for a CPU, so this card has not been checked.
    if stays_native and "x" in given and "kind" in problem and "cuda" in module.platforms:
        use = Use.of_layer(problem)
        stays_native = choice.has_kernel(xp, use, given["x"].dtype, devices.first_card())

    def standard(*inputs: jax.Array) -> list:
        return _on_standard_ops(kernel, dict(zip(names, inputs, strict=True)), shapes)

    return mlir.lower_fun(jaxpr_as_fun(native) if stays_native else standard)(context, *values)


_kernel.def_impl(lambda *values, native, **_: jaxpr_as_fun(native)(*values))
_kernel.def_abstract_eval(lambda *_, native, **__: native.out_avals)


def register(xp: Any) -> None:
    mlir.register_lowering(_kernel, functools.partial(_lower, xp))
