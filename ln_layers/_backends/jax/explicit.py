"""On a mesh with explicit axes, a value's type says how it is split. A custom call's cannot."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import reshard

from ln_layers._native import layouts
from ln_layers._native.calls import Call, Tensors
from ln_layers._native.layouts import Layout


def _sharding(value: jax.Array) -> Any:
    return jax.typeof(value).sharding


def is_split(tensors: Tensors) -> bool:
    return any(any(_sharding(value).spec) for value in tensors.values())


def by_batch(apply: Callable[[Call, Tensors], Tensors], call: Call, tensors: Tensors) -> Tensors:
    """Runs `apply` on each device's rows of the batch. Any other axis is gathered first."""
    given = {name: Layout(value.shape, value.dtype.name) for name, value in tensors.items()}
    shapes = layouts.describe(call.forward(save=False), given)[1]
    mesh = next(_sharding(v).mesh for v in tensors.values() if any(_sharding(v).spec))
    batched = [(_sharding(v).spec, shapes[name].batch_axis) for name, v in tensors.items()]
    split = next((spec[axis] for spec, axis in batched if axis is not None and spec[axis]), None)

    def spec(name: str) -> jax.P:
        axis = shapes[name].batch_axis
        return jax.P() if axis is None else jax.P(*[None] * axis, split)

    outputs = jax.shard_map(
        lambda local: apply(call, local),
        mesh=mesh,
        in_specs=({name: spec(name) for name in tensors},),
        out_specs={name: spec(name) for name in call.outputs},
    )(
        {
            name: reshard(value, jax.NamedSharding(mesh, spec(name)))
            for name, value in tensors.items()
        }
    )
    if call.part != "norm":
        return dict(outputs)
    return {name: reshard(value, _sharding(tensors["x"])) for name, value in outputs.items()}


def split_like_rows(carry: list[jax.Array], xw: jax.Array) -> list[jax.Array]:
    """A loop's states, split as the batch of a time-major `xw` is."""
    sharding = _sharding(xw)
    if not sharding.spec[1]:
        return carry
    return [reshard(s, jax.NamedSharding(sharding.mesh, jax.P(sharding.spec[1]))) for s in carry]
