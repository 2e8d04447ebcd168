"""Custom gradients whose other derivatives fail with our own message.

`jax.custom_vjp` would do, except that its error in forward mode cannot say what to do instead.
"""

from collections.abc import Callable, Collection
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, zero_from_primal
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


def forbid(tensors: Any, message: str) -> Any:
    """The same tree of tensors, with an error for any derivative."""
    return jax.tree.map(lambda tensor: _final.bind(tensor, message=message), tensors)


def mapped_alike(tensors: dict) -> dict:
    """The same tensors. Under `vmap`, all are mapped if any is, as their tangents will be."""
    return dict(zip(tensors, _alike.bind(*tensors.values()), strict=True))


def reverse_only(
    plain: Callable[[dict], dict],
    forward: Callable[[dict], tuple[dict, dict]],
    backward: Callable[[dict, dict, Collection], dict],
    message: str | None,
    constant: Collection = (),
) -> Callable[[dict], dict]:
    """`plain`, which maps named inputs to named outputs, with a custom gradient.

    `forward` gives the outputs and what to keep. `backward(kept, upstream, wanted)` gives at least
    the gradients of the wanted inputs, which are never the `constant` ones.

    With no `message`, `plain` must be the identity, and other derivatives take it for that.
    """

    def jvp(primals: tuple[dict], tangents: tuple[dict]) -> tuple[dict, dict]:
        outputs, kept = forward(primals[0])
        moving = {
            name: tangent
            for name, tangent in tangents[0].items()
            if name not in constant and not isinstance(tangent, SymbolicZero)
        }
        if not moving:
            return outputs, zero_from_primal(outputs, symbolic_zeros=True)
        if message is None:
            moving = {name: moving.get(name, jnp.zeros_like(x)) for name, x in outputs.items()}
        # Only names, because the primitive's parameters must not hold on to tracers.
        kept_names, output_names, wanted = tuple(kept), tuple(outputs), tuple(moving)

        def transpose(saved: list, upstream: list) -> list:
            found = backward(
                dict(zip(kept_names, saved, strict=True)),
                dict(zip(output_names, upstream, strict=True)),
                wanted,
            )
            return [found[name] for name in wanted]

        results = _tangent.bind(
            *kept.values(),
            *moving.values(),
            kept=len(kept),
            transpose=transpose,
            avals=tuple(jax.typeof(value).to_tangent_aval() for value in outputs.values()),
            message=message,
        )
        return outputs, dict(zip(output_names, results, strict=True))

    wrapped = jax.custom_jvp(plain)
    wrapped.defjvp(jvp, symbolic_zeros=True)
    return wrapped


# The identity. A primitive, because differentiating a scan drops any `custom_jvp` in its body.
_final = Primitive("ln_layers_final")

_alike = Primitive("ln_layers_alike")
_alike.multiple_results = True

# A linear map of all but its first `kept` arguments. It can be transposed. With no message it
# is the identity, and otherwise it cannot be evaluated.
_tangent = Primitive("ln_layers_tangent")
_tangent.multiple_results = True


def _refuse(*_: Any, message: str, **__: Any) -> NoReturn:
    raise NotImplementedError(message)


def _evaluate(*arguments: Any, kept: int, message: str | None, **_: Any) -> list:
    return _refuse(message=message) if message else list(arguments[kept:])


def _differentiate(primals: list, tangents: list, **params: Any) -> tuple[list, list]:
    return _evaluate(*primals, **params), _evaluate(*tangents, **params)


def _transpose(upstream: list, *arguments: Any, kept: int, transpose: Callable, **_: Any) -> list:
    found = transpose(list(arguments[:kept]), [ad.instantiate_zeros(u) for u in upstream])
    pairs = zip(found, arguments[kept:], strict=True)
    return [None] * kept + [g if ad.is_undefined_primal(given) else None for g, given in pairs]


def _leading(arguments: list, axes: list) -> list:
    """Each with the mapped axis first."""
    size = next(a.shape[axis] for a, axis in zip(arguments, axes, strict=True) if axis is not None)
    return [
        jnp.broadcast_to(a, (size, *a.shape)) if axis is None else jnp.moveaxis(a, axis, 0)
        for a, axis in zip(arguments, axes, strict=True)
    ]


def _batch(
    arguments: list, axes: list, *, kept: int, transpose: Callable, avals: tuple, message: Any
) -> tuple[list, list]:
    moving = _leading(arguments, axes)[kept:]
    size = moving[0].shape[0]
    results = _tangent.bind(
        *arguments[:kept],
        *moving,
        kept=kept,
        transpose=jax.vmap(transpose, (list(axes[:kept]), 0)),
        avals=tuple(jax.core.ShapedArray((size, *a.shape), a.dtype) for a in avals),
        message=message,
    )
    return results, [0] * len(results)


_final.def_impl(lambda x, message: x)
_final.def_abstract_eval(lambda x, message: x)
mlir.register_lowering(_final, lambda _, x, message: [x])
ad.primitive_jvps[_final] = _refuse
batching.defvectorized(_final)

_alike.def_impl(lambda *xs: xs)
_alike.def_abstract_eval(lambda *xs: xs)
mlir.register_lowering(_alike, lambda _, *xs: xs)
# A scan's transpose fails on a symbolic zero for an output that is still in its program.
ad.deflinear2(_alike, lambda upstream, *_: [ad.instantiate_zeros(u) for u in upstream])
batching.primitive_batchers[_alike] = lambda xs, axes: (
    _alike.bind(*_leading(xs, axes)),
    [0] * len(xs),
)

_tangent.def_impl(_evaluate)
_tangent.def_abstract_eval(lambda *_, avals, **__: avals)
mlir.register_lowering(_tangent, lambda _, *arguments, **params: _evaluate(*arguments, **params))
ad.primitive_jvps[_tangent] = _differentiate
ad.primitive_transposes[_tangent] = _transpose
batching.primitive_batchers[_tangent] = _batch
