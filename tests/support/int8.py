"""8-bit products in float64 NumPy, as cells/ln_cells.h defines them."""

import numpy as np

from tests.support import reference
from tests.support.compare import assert_close


def _places(depth, columns):
    k, j = np.indices((depth, columns))
    return j // 16, k // 4, j % 16, k % 4


def pack(codes, fill=0):
    depth, columns = codes.shape
    blocks = np.full((-(-columns // 16), -(-depth // 4), 16, 4), fill, np.int8)
    blocks[_places(depth, columns)] = codes
    return blocks


def unpack(blocks, depth, columns):
    return np.asarray(blocks)[_places(depth, columns)]


def row_scales(a):
    pairs = np.add.reduceat(a, np.arange(0, a.shape[-1], 2), -1)
    return np.abs(np.concatenate([a, pairs], -1)).max(-1, keepdims=True, initial=1e-30) / 127


class Reference:
    """A layer. Float32 may round a factor the other way near a tie, so it notes those rows."""

    def __init__(self, kind, x, kernel, feature_scales, *arguments, **options):
        self.doubtful = np.zeros(len(x), bool)
        x = np.nan_to_num(reference.f64(x))
        xw = x @ kernel if feature_scales is None else self.multiply(x * feature_scales, kernel)
        xw = xw + options.pop("input_offset", 0)
        self.y, self.states, _ = reference.sequence(
            kind, xw, *arguments, multiply=self.multiply, **options
        )

    def multiply(self, a, matrix):
        exact = a / row_scales(a)
        near_a_tie = np.abs(exact - np.round(exact)) > 0.5 - 1e-4
        self.doubtful |= near_a_tie.any(tuple(range(1, a.ndim)))
        return np.round(exact) * row_scales(a) @ matrix

    def check(self, actual, expected, name):
        assert self.doubtful.mean() <= 0.5, "too few rows are left to check closely"
        sure = ~self.doubtful
        assert_close(np.asarray(actual)[sure], expected[sure], 5e-5, name)
        assert_close(actual, expected, 0.1, name)


def of_roles(spec, weights, x, states, **options):
    """The `Reference` for a quantised cell's float64 weights, each under its name in C."""

    def matrix(name, depth):
        scales = weights.pop(f"{name}_scales")
        return unpack(weights.pop(f"{name}_codes"), depth, len(scales)) * scales

    feature_scales = weights.pop("feature_scales", None)
    kernel = weights.pop("kernel") if feature_scales is None else matrix("kernel", x.shape[-1])
    recurrent = matrix("recurrent", states[0].shape[1])
    if spec.projection_units:
        weights["projection_kernel"] = matrix("projection", spec.units)
    options |= {"input_offset": weights.pop("input_offset", 0), "zoneout": spec.zoneout}
    options |= {"normalize_carry": spec.normalize_carry, "cell_clip": spec.cell_clip}
    return Reference(spec.kind, x, kernel, feature_scales, recurrent, states, weights, **options)
