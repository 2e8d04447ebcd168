"""Layer norm and RMS norm over any axes."""

import math
from collections.abc import Sequence
from typing import Any

from ln_layers import _backends
from ln_layers._functions import arguments
from ln_layers._native import choice
from ln_layers._native.checks import Use
from ln_layers._private import skip_autograph
from ln_layers._spec import scalars
from ln_layers._spec.backend import Backend
from ln_layers._spec.types import NormOptions, Tensor, wide
from ln_layers._standard import norm as standard

Axis = int | Sequence[int]


@skip_autograph
def layer_norm(
    x: Any, gamma: Any = None, beta: Any = None, axis: Axis = -1, epsilon: float = 1e-3
) -> Tensor:
    """`gamma * (x - mean) / sqrt(variance + epsilon) + beta`, with statistics along `axis`.

    >>> keras.ops.convert_to_numpy(layer_norm([[1.0, 3.0]], epsilon=0.0))
    array([[-1.,  1.]], dtype=float32)

    Args:
        x: A float32, float64, float16 or bfloat16 tensor of TensorFlow, JAX or PyTorch. Anything
            else becomes a tensor of Keras' backend. It may be ragged outside `axis`.
        gamma: The scale, shaped like `x` along the sorted axes, or None.
        beta: The offset, shaped likewise, or None.
        axis: The axis or axes to normalise.
        epsilon: A Python number, at least 0.

    Returns:
        A tensor with the shape and dtype of `x`. The arithmetic is at least float32.
    """
    return _norm(x, None, gamma, beta, axis, epsilon)[0]


@skip_autograph
def rms_norm(x: Any, gamma: Any = None, axis: Axis = -1, epsilon: float = 1e-6) -> Tensor:
    """`gamma * x / sqrt(mean(x²) + epsilon)`. The arguments are those of `layer_norm`.

    >>> keras.ops.convert_to_numpy(rms_norm([[-2.0, 2.0]], epsilon=0.0))
    array([[-1.,  1.]], dtype=float32)
    """
    return _norm(x, None, gamma, None, axis, epsilon, rms=True)[0]


def add_layer_norm(
    x: Any, residual: Any, gamma: Any, beta: Any, axis: Axis, epsilon: float, return_sum: bool
) -> tuple[Tensor, Tensor]:
    """`layer_norm(x + residual)`, and with `return_sum`, that sum."""
    return _norm(x, residual, gamma, beta, axis, epsilon, return_sum=return_sum)


def _norm(
    x: Any,
    residual: Any,
    gamma: Any,
    beta: Any,
    axis: Axis,
    epsilon: float,
    rms: bool = False,
    return_sum: bool = False,
) -> tuple[Tensor, Tensor]:
    xp = _backends.of(x, gamma, beta)
    # The other backends are compiled where speed matters, which leaves no checks to skip.
    eager = getattr(xp, "eager_norm", None) if residual is None and not return_sum else None
    given = x, gamma, beta, axis, epsilon, rms
    if eager and (y := eager.run(*given)) is not None:
        return y, None
    if is_ragged(x):
        total = x if residual is None else x + residual
        return _ragged_norm(total, gamma, beta, axis, epsilon, rms), total
    x = arguments.float_tensor(xp, "x", x)
    shape, dtype = xp.shape(x), xp.dtype(x)
    axes = arguments.check_axes(axis, None if shape is None else len(shape))
    if shape is None and axes != tuple(range(-len(axes), 0)):
        raise ValueError(f"axis {axis!r} needs an input of known rank; only the last axes do not")
    options = NormOptions(axes, scalars.check_epsilon(epsilon), rms)
    sizes = [None if shape is None else shape[a] for a in axes]
    gamma = _parameter(xp, "gamma", gamma, sizes, x)
    beta = _parameter(xp, "beta", beta, sizes, x)
    if residual is not None:
        residual = arguments.cast(xp, "residual", residual, dtype, x)
        arguments.check_shape(xp, "residual", residual, shape)

    together = axes[-1] - axes[0] == len(axes) - 1

    def describe() -> Use:
        known = [size for size in sizes if size is not None]
        width = math.prod(known) if len(known) == len(sizes) else None
        return Use.of_norm(width, together and shape is not None and axes[-1] < len(shape) - 1)

    native = choice.use_native(xp, x, describe)
    if native and together:
        if eager:
            eager.remember(options, *given)
        return xp.native.norm(x, residual, gamma, beta, options, return_sum)
    if residual is not None:
        x = xp.add_alike(x, residual)
    if not native:
        return standard.norm(xp, x, gamma, beta, options), x
    rank = len(shape)
    order = [a for a in range(rank) if a not in axes] + list(axes)
    at_end = options._replace(axes=tuple(range(rank - len(axes), rank)))
    y, _ = xp.native.norm(xp.transpose(x, order), None, gamma, beta, at_end)
    return xp.transpose(y, [order.index(a) for a in range(rank)]), x


def _parameter(xp: Backend, name: str, value: Any, sizes: list[int | None], x: Tensor) -> Tensor:
    if value is None:
        return None
    tensor = arguments.cast(xp, name, value, wide(xp.dtype(x)), x)
    arguments.check_shape(xp, name, tensor, sizes)
    return tensor


def is_ragged(x: Any) -> bool:
    return hasattr(x, "flat_values")


def _ragged_norm(x: Any, gamma: Any, beta: Any, axis: Axis, epsilon: float, rms: bool) -> Any:
    axes = arguments.check_axes(axis, x.shape.rank)
    values, lead = x.flat_values, x.ragged_rank
    if axes[0] <= lead:
        raise ValueError(
            f"axis {axis!r} must come after the ragged axes of an input with shape {x.shape} and "
            f"ragged_rank {lead}. Build the input with a lower ragged_rank if that axis is uniform"
        )
    y, _ = _norm(values, None, gamma, beta, [a - lead for a in axes], epsilon, rms)
    return x.with_flat_values(y)
