"""Layer norm and RMS norm."""

import math

from ln_layers._spec.backend import Ops
from ln_layers._spec.types import NormOptions, Tensor, wide

# Both this and its reciprocal are normal numbers, and so is the cube of what it leaves over.
_LARGEST_SCALE = {"float32": 2.0**100, "float64": 2.0**900}
_HUGE = 2.0**32


def norm(xp: Ops, x: Tensor, gamma: Tensor, beta: Tensor, options: NormOptions) -> Tensor:
    axes, dtype = options.axes, xp.dtype(x)
    y = xp.cast(x, wide(dtype))
    if xp.is_exporting() and not options.rms and axes in ((-1,), (len(xp.shape(x) or ()) - 1,)):
        # A runtime's own norm may take the variance from the mean square, which a large mean ruins.
        return xp.cast(xp.layer_norm(y - y[..., :1], gamma, beta, options.epsilon), dtype)
    if 0 not in (xp.shape(x) or ()):  # The maximum of an empty tensor is an error.
        y, epsilon = _shifted(y, options) if xp.is_exporting() else _near_one(xp, y, options)
        if not options.rms:
            y = y - xp.mean(y, axes)
        y = y * xp.rsqrt(xp.mean(y * y, axes) + epsilon)
    if gamma is not None:
        y = y * _aligned(xp, gamma, x, axes)
    if beta is not None:
        y = y + _aligned(xp, beta, x, axes)
    return xp.cast(y, dtype)


def cell_norm(xp: Ops, x: Tensor, gamma: Tensor, beta: Tensor, options: NormOptions) -> Tensor:
    """As accurate as `norm` on the rows that a cell can make, in a third of the ops."""
    if xp.is_exporting():  # A row of a trained cell has a small mean, whatever the input's is.
        return xp.layer_norm(x, gamma, beta, options.epsilon)
    if not 1e-20 <= options.epsilon <= 1:
        return norm(xp, x, gamma, beta, options)
    y = x - xp.stop_gradient(x)[..., :1]
    # Only a huge row is scaled down, and it stays so large that epsilon still makes no difference.
    size = xp.at_least(xp.amax(abs(xp.stop_gradient(y)), (-1,)), _HUGE)
    return xp.layer_norm(y * (_HUGE / size), gamma, beta, options.epsilon)


def _shifted(x: Tensor, options: NormOptions) -> tuple[Tensor, float]:
    """`_near_one` for an export: no scale, since a quantiser could not hold that in 8 bits."""
    if options.rms:
        return x, options.epsilon
    axes = options.axes
    spanned = range(axes[0], 0) if axes[0] < 0 else range(axes[-1] + 1)
    first = tuple(slice(1) if axis in axes else slice(None) for axis in spanned)
    return x - x[(..., *first) if axes[0] < 0 else first], options.epsilon


def _near_one(xp: Ops, x: Tensor, options: NormOptions) -> tuple[Tensor, Tensor]:
    """Each row moved next to zero and scaled to about 1, and epsilon scaled with it.

    A float32 mean is too coarse for rows like 1e4 + noise, and the squares of 1e25 overflow. The
    norm depends on neither the shift nor the scale, so neither do its derivatives.
    """
    if not options.rms:
        fixed = xp.stop_gradient(x)
        low, high = xp.amin(fixed, options.axes), xp.amax(fixed, options.axes)
        x = x - (xp.at_least(low, 0.0) - xp.at_least(-high, 0.0))
    limit, floor = _LARGEST_SCALE[xp.dtype(x)], math.sqrt(options.epsilon)
    # Not from the maximum of x itself: LiteRT's quantiser would give x that maximum's range.
    size = xp.at_least(xp.amax(abs(xp.stop_gradient(x)), options.axes), max(floor, 1 / limit))
    scale = xp.at_least(1 / size, 1 / limit)
    root = scale * floor
    return x * scale, root * root


def _aligned(xp: Ops, parameter: Tensor, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Shapes a parameter to broadcast against `x`, and fails at run time if it does not fit."""
    sizes = [xp.size(x, a) for a in axes]
    parameter = xp.assert_shape(parameter, sizes, "gamma and beta must be shaped like x along axis")
    spanned = range(axes[0], 0 if axes[0] < 0 else len(xp.shape(x)))
    if len(spanned) == len(axes):
        return parameter
    return xp.reshape(parameter, [sizes[axes.index(a)] if a in axes else 1 for a in spanned])
