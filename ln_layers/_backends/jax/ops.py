"""JAX's stock ops."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp

from ln_layers._backends.jax import derivatives, explicit, manual
from ln_layers._spec.types import GUARD_IS_FIRST_ORDER, INT8_HAS_NO_GRADIENT
from ln_layers._standard.exporting import is_exporting as is_exporting

concat, cumsum, flip, matmul, sum = jnp.concatenate, jnp.cumsum, jnp.flip, jnp.matmul, jnp.sum
reshape, transpose, where, add_alike = jnp.reshape, jnp.transpose, jnp.where, jnp.add
maximum, at_least, stop_gradient = jnp.maximum, jnp.maximum, jax.lax.stop_gradient
rsqrt, sigmoid, tanh, clip = jax.lax.rsqrt, jax.nn.sigmoid, jnp.tanh, jnp.clip
abs, round = jnp.abs, jnp.round
mean, amin, amax = (functools.partial(f, keepdims=True) for f in (jnp.mean, jnp.min, jnp.max))
add_n, broadcast_to = functools.partial(functools.reduce, jnp.add), jnp.broadcast_to


def convert(value: Any, dtype: str | None = None, like: Any = None) -> jax.Array:
    return value if isinstance(value, jax.Array) else jnp.asarray(value, dtype)


def dtype(x: jax.Array) -> str:
    return str(x.dtype.name)


def shape(x: jax.Array) -> tuple[int, ...]:
    return tuple(x.shape)


def size(x: jax.Array, axis: int) -> int:
    return x.shape[axis]


def assert_shape(x: jax.Array, sizes: Sequence[int], message: str) -> jax.Array:
    return x  # Shapes are always known, and so already checked.


def checked(x: jax.Array, condition: jax.Array, message: str) -> jax.Array:
    def check(holds: Any) -> None:
        if not holds:
            raise ValueError(message)

    traced = isinstance(condition, jax.core.Tracer)
    jax.debug.callback(check, condition) if traced else check(condition)
    return x


def cast(x: jax.Array, dtype: str) -> jax.Array:
    return x if x.dtype.name == dtype else x.astype(dtype)


def zeros(shape: Sequence[int], dtype: str, like: Any) -> jax.Array:
    return jnp.zeros(shape, dtype)


def transposed_matmul(a: jax.Array, b: jax.Array) -> jax.Array:
    return a.T @ b


def split(x: jax.Array, parts: int) -> list[jax.Array]:
    # Not jnp.split: for a mapped GRU, jaxlib 0.10's CPU compiler gets its gradient wrong.
    width = x.shape[-1] // parts
    return [x[..., i * width : (i + 1) * width] for i in range(parts)]


def layer_norm(x: jax.Array, gamma: Any, beta: Any, epsilon: float) -> jax.Array:
    y = x - mean(x, -1)
    y = y * rsqrt(mean(y * y, -1) + epsilon)
    y = y if gamma is None else y * gamma
    return y if beta is None else y + beta


def missing_steps(x: jax.Array, axis: int) -> None:
    return None  # A symbolic size is at least 1.


def scan(body: Callable, carry: list[jax.Array], timed: dict[str, jax.Array], *_: Any) -> tuple:
    carry = explicit.split_like_rows(carry, timed["xw"])
    return jax.lax.scan(body, manual.varying(carry, timed), timed)


def alter_gradients(
    tensors: list[jax.Array], backward: Callable, first_order_only: bool
) -> list[jax.Array]:
    names, message = range(len(tensors)), GUARD_IS_FIRST_ORDER if first_order_only else None

    def transpose(kept: dict, upstream: dict, wanted: Any) -> dict:
        altered = backward([upstream[name] for name in names], kept[0])
        return dict(enumerate(derivatives.forbid(altered, message) if message else altered))

    identity = derivatives.reverse_only(
        lambda given: given, lambda given: (given, {0: given[0]}), transpose, message
    )
    outputs = identity(derivatives.mapped_alike(dict(enumerate(manual.varying(tensors, tensors)))))
    return [outputs[name] for name in names]


def inference_only(run: Callable, inputs: Any) -> list[jax.Array]:
    return list(run(derivatives.forbid(inputs, INT8_HAS_NO_GRADIENT)))


def may_differentiate() -> bool:
    return True  # Without a derivative, the guard leaves nothing in the program.


def _key(seed: jax.Array, *numbers: Any) -> jax.Array:
    key = jax.random.wrap_key_data(seed.astype("uint32"), impl="threefry2x32")
    return functools.reduce(jax.random.fold_in, numbers, key)


def uniform(shape: Sequence[int], seed: jax.Array, stream: int, like: jax.Array) -> jax.Array:
    return jax.random.uniform(_key(seed, stream), shape, "float32")


def step_seeds(seed: jax.Array, step: jax.Array) -> Iterator[jax.Array]:
    """A new seed for each call within one step of a loop."""
    return (jax.random.key_data(_key(seed, step, call)) for call in itertools.count())


def repeatable(draw: Callable[[None], Any]) -> Any:
    return draw(None)  # A seed is a value here, which `jax.checkpoint` keeps.


def is_fixed_in_a_loop(value: jax.Array) -> bool:
    """Whether a loop's body is being traced, and `value` comes from outside it."""
    with jax.extend.core.take_current_trace() as trace:
        owner = value._trace if isinstance(value, jax.core.Tracer) else None
    while trace is not None and trace is not owner:
        frame = getattr(trace, "frame", None)  # Only a trace that records a program has one.
        if frame and frame.debug_info.traced_for in ("scan", "fori_loop", "while_body"):
            return True
        trace = getattr(trace, "parent_trace", None)
    return False
