"""Checks of the norm on rows whose squares overflow or underflow, for any build of the kernels.

Each row is compared at its own scale, so a large one cannot hide an error in a small one.
"""

import itertools

import ml_dtypes
import numpy as np

from tests.support import abi
from tests.support.abi_checks import Tensors
from tests.support.compare import TOLERANCE, assert_close, parameter_dtype

DTYPES = ("float32", "bfloat16", "float64")
OPTIONS = [
    {},
    {"rms": True, "in_place": True},
    {"residual": True, "in_place": True},
    {"residual": True, "keep_sum": False},
]


def limits(dtype):
    """The least normal value and the largest."""
    info = ml_dtypes.finfo(abi.DTYPES[dtype])
    return float(info.tiny), float(info.max)


def exact_norm(x, dy, gamma, beta, epsilon, rms):
    """Along axis 1. Rows are scaled by powers of two, since long double may be plain float64."""
    x, dy = (value.astype(float).astype(np.longdouble) for value in (x, dy))

    def mean(v):
        return v.mean(1, keepdims=True)

    def exponent(v):
        largest = np.abs(v).max(1, keepdims=True)
        return np.where(largest > 0, np.frexp(largest)[1], -4000)

    with np.errstate(all="ignore"):
        v = np.ldexp(x, -exponent(x))
        d = v if rms else (v - v[:, :1]) - mean(v - v[:, :1])
        # That of the standard deviation, roughly.
        power = np.maximum(exponent(x) + exponent(d), exponent(np.full((1, 1), epsilon**0.5)))
        d = np.ldexp(d, exponent(x) - power)
        rstd = 1 / np.sqrt(mean(d * d) + np.ldexp(np.longdouble(epsilon), -2 * power))
        unit = np.where(np.isfinite(x).all(1, keepdims=True), d * rstd, np.nan)
        g = dy * gamma[:, None]
        dx = np.ldexp(rstd * (g - (0 if rms else mean(g)) - unit * mean(g * unit)), -power)
        dx_size = np.ldexp(np.abs(g).max(1, keepdims=True) * rstd, -power)
    y = unit * gamma[:, None] + beta[:, None]
    exact = {"y": y, "dx": dx, "dgamma": (dy * unit).sum((0, 2)), "dbeta": dy.sum((0, 2))}
    return exact, dx_size


def run(
    library, x, dtype, epsilon, gain=1.0, rms=False, residual=False, in_place=False, keep_sum=True
):
    """Returns the kernels' results, the exact ones, and the size of the terms in each row's dx."""
    t, wide = Tensors(library, dtype, 0, 0), parameter_dtype(dtype)
    problem = abi.NormProblem(list(abi.DTYPES).index(dtype), rms, *x.shape, epsilon)
    whole = x.astype(abi.DTYPES[dtype])
    # Each value is wholly in x or wholly in the residual, so their sum is exact.
    moved = residual & (t.rng.random(x.shape) < 0.5)
    t.put("x", np.where(moved, 0, x))
    if residual:
        t.put("residual", np.where(moved, x, 0))
        if keep_sum:
            t.output("sum", x.shape, over=in_place and "residual")
    gamma, beta = (t.random(name, x.shape[1], wide) for name in ("gamma", "beta"))
    t.output("y", x.shape, over=in_place and "x")
    t.output("stats", (2, x.shape[0], 1, x.shape[2]), wide)
    t.call("norm_forward", problem)
    if "sum" in t.buffers:
        total = library.memory.download(t.buffers["sum"])
        np.testing.assert_array_equal(total.astype(float), whole.astype(float))
    t.put("x", whole)
    dy = t.put("dy", gain * t.rng.normal(size=x.shape))
    t.output("dx", x.shape, over=in_place and "dy")
    t.output("dgamma", x.shape[1], wide)
    t.output("dbeta", x.shape[1], wide)
    t.call("norm_backward", problem)
    names = "y", "stats", "dx", "dgamma", "dbeta"
    results = {name: library.memory.download(t.buffers[name]) for name in names}
    return results, *exact_norm(whole, dy, gamma, beta, epsilon, rms)


def assert_rows_close(actual, exact, dtype, name, size=None):
    actual = actual.astype(float)
    size = np.abs(exact).max(1, keepdims=True) if size is None else size
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(exact), name)
    # The CPU flushes a subnormal result.
    wrong = np.abs(actual - exact) > TOLERANCE[dtype] * size + limits(dtype)[0]
    assert not wrong.any(), f"{name} is wrong in rows {np.argwhere(wrong.any(1))[:8].tolist()}"


def check(library, x, dtype, epsilon, gain=1.0, check_dx=True, **options):
    results, exact, dx_size = run(library, x, dtype, epsilon, gain, **options)
    assert_rows_close(results["y"], exact["y"], dtype, "y")
    if check_dx:
        assert_rows_close(results["dx"], exact["dx"], dtype, "dx", dx_size)
    for name in ("dgamma", "dbeta") if np.isfinite(x).all() else ("dbeta",):
        assert_close(results[name], exact[name], TOLERANCE[parameter_dtype(dtype)], name)
    return results


def tensors_of(shape, kinds):
    """Tensors whose rows cycle through `kinds`, until each has been used.

    A kind makes a row from noise in [-1, 1].
    """
    rng = np.random.default_rng(0)
    outer, width, inner = shape
    cycle = itertools.cycle(kinds)
    for _ in range(0, len(kinds), outer * inner):
        rows = [next(cycle)(rng.uniform(-1, 1, width)) for _ in range(outer * inner)]
        yield np.stack(rows).reshape(outer, inner, width).swapaxes(1, 2).copy()


def ordinary(noise):
    return noise


def last_is(value):
    return lambda noise: np.append(noise[:-1], value)


def check_huge(library, shape, dtype, **options):
    top = limits(dtype)[1]
    kinds = [
        lambda noise: noise * top**0.65,
        ordinary,
        ordinary,
        lambda noise: noise * top,
        # x - mean overflows.
        lambda noise: np.append(np.full(noise.size - 1, -top), top),
        lambda noise: np.full_like(noise, top),
        lambda noise: np.full_like(noise, -(top**0.7)),
        lambda noise: (1 + noise / 16) * (top / 2),
        # Each square is finite, and their sum may not be.
        lambda noise: noise * top**0.5,
        lambda noise: noise * top**0.45,
        last_is(top**0.9),
        # Parts of a split row that are each constant.
        lambda noise: np.where(np.arange(noise.size) < 8192, 0.5, -0.25) * top,
    ]
    for x in tensors_of(shape, kinds):
        # The gain keeps dx normal.
        check(library, x, dtype, 1e-3, gain=2.0**30, **options)


def check_tiny(library, shape, dtype, **options):
    least, top = limits(dtype)
    small = least**0.8

    def sized(size):
        return lambda noise: (noise + np.sign(noise)) * size

    kinds = [sized(small), ordinary, sized(16 * least), sized(least**0.5), sized(top / 2)]
    kinds.append(lambda noise: sized(small)(noise) * (np.arange(noise.size) < 100))
    for x in tensors_of(shape, kinds):
        check(library, x, dtype, 0, gain=2.0**-40, **options)
    # For float32 this epsilon is out of range, yet as large as the first kind's variance.
    epsilon = max(small**2, 1e-305)
    constants = [lambda noise, v=v: np.full_like(noise, v) for v in (0, small, 3, top)]
    for x in tensors_of(shape, [sized(epsilon**0.5), *kinds[1:3], *constants]):
        check(library, x, dtype, epsilon, gain=2.0**-40, **options)


def check_subnormal_spread(library, shape, dtype):
    """Normal values so close together that rstd, and with it dx, is out of range."""
    least = limits(dtype)[0]
    for x in tensors_of(shape, [lambda noise: least * (2 + last_is(2)(noise) / 16), ordinary]):
        check(library, x, dtype, 0, check_dx=False)


def check_neighbours(library, shape, dtype, **options):
    """Ordinary rows get the same bits, statistics included, beside any others."""
    top = limits(dtype)[1]
    kinds = [last_is(np.nan), ordinary, lambda noise: noise * top, ordinary, ordinary]
    kinds += [last_is(np.inf), ordinary]
    for x in tensors_of(shape, kinds):
        plain = (np.abs(x) <= 1).all(1, keepdims=True)
        mixed = check(library, x, dtype, 1e-3, gain=2.0**30, **options)
        alone, *_ = run(library, np.where(plain, x, 1), dtype, 1e-3, gain=2.0**30, **options)
        for name in ("y", "stats", "dx"):
            where = np.broadcast_to(plain, mixed[name].shape)
            assert mixed[name][where].tobytes() == alone[name][where].tobytes(), name


CHECKS = [check_huge, check_tiny, check_neighbours]


def check_example(library):
    x = np.array([1, -2, 3, 0.5]).reshape(1, 4, 1)
    mean, rstd = check(library, x * 1e25, "float32", 1e-3)["stats"].ravel()
    np.testing.assert_allclose([mean, rstd], [x.mean() * 1e25, 1e-25 / x.std()], rtol=1e-6)
