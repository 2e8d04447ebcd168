"""Checks of the tensors and axes that the functions and the layers are given."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from ln_layers import _backends
from ln_layers._native.abi import DTYPES
from ln_layers._spec.backend import Backend
from ln_layers._spec.types import Tensor


def given(scope: dict[str, Any]) -> dict[str, Any]:
    """A constructor's arguments, from its `locals()`, to hand on without spelling them again."""
    named = {k: v for k, v in scope.items() if k not in ("self", "__class__", "kwargs")}
    return named | scope.get("kwargs", {})


def tensor(xp: Backend, value: Any, like: Tensor = None) -> Tensor:
    return xp.convert(_backends.unwrapped(value), like=like)


def float_tensor(xp: Backend, name: str, value: Any, like: Tensor = None) -> Tensor:
    converted = tensor(xp, value, like)
    if (dtype := xp.dtype(converted)) not in DTYPES:
        raise TypeError(f"{name} must be float32, float64, float16 or bfloat16, got {dtype}")
    return converted


def cast(xp: Backend, name: str, value: Any, dtype: str, like: Tensor) -> Tensor:
    """A float tensor, variable or array as `dtype`. Plain Python numbers may be integers."""
    if not hasattr(value, "dtype"):
        return xp.convert(value, dtype, like)
    return xp.cast(float_tensor(xp, name, value, like), dtype)


def flags(xp: Backend, name: str, value: Any, like: Tensor) -> Tensor:
    """A mask or resets, as booleans."""
    given = tensor(xp, value, like)
    if name == "mask" and xp.dtype(given) in DTYPES:
        # Attention's float masks mean the opposite: 0 keeps a step, and a negative value drops it.
        ones = xp.cast(xp.reshape(given == 1, [-1]), "int32")
        others = xp.cast(xp.reshape((given != 1) & (given != 0), [-1]), "int32")
        is_empty = xp.sum(1 + ones, 0) == 0
        given = xp.checked(
            given,
            (xp.sum(others, 0) == 0) & ((xp.sum(ones, 0) > 0) | is_empty),
            f"mask is {xp.dtype(given)}, and must then be seen to hold some ones and otherwise "
            "zeros. Pass booleans that are true at the steps to keep: `mask != 0`, or for an "
            "additive mask of 0 and -inf, `mask == 0`",
        )
    return xp.cast(given, "bool")


def check_axes(axis: Any, rank: int | None) -> tuple[int, ...]:
    """Sorted, non-negative axes. With an unknown rank they stay as given."""
    try:
        axes = [operator.index(a) for a in (axis if isinstance(axis, Iterable) else [axis])]
    except TypeError:
        raise TypeError(f"axis must be an int or a list of ints, got {axis!r}") from None
    if rank is not None:
        if not all(-rank <= a < rank for a in axes):
            raise ValueError(f"axis {axis!r} is out of range for an input of rank {rank}")
        axes = [a % rank for a in axes]
    if not axes or len(set(axes)) < len(axes):
        raise ValueError(f"axis must name at least one axis, and each only once, got {axis!r}")
    return tuple(sorted(axes))


def compatible(a: Sequence[int | None] | None, b: Sequence[int | None] | None) -> bool:
    """Whether two shapes agree, as far as they are known."""
    if a is None or b is None:
        return True
    return len(a) == len(b) and all(
        m is None or n is None or m == n for m, n in zip(a, b, strict=True)
    )


def check_shape(
    xp: Backend, name: str, value: Tensor, expected: Sequence[int | None] | None
) -> None:
    """Checks as much as is known before a graph runs."""
    if not compatible(shape := xp.shape(value), expected):
        raise ValueError(f"{name} must have shape {tuple(expected or ())}, got {shape}")
