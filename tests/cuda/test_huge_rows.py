"""The CUDA norms, emulated on the host, on rows whose squares overflow or underflow."""

import itertools
from functools import partial

import pytest

from tests.support import extreme_rows

every_dtype = pytest.mark.parametrize("dtype", extreme_rows.DTYPES)
# A team is a thread, part of a warp, a warp, some of a block's warps, a block with a large tile or
# several blocks. Then a middle axis, whole and split.
SHAPES = [(40, 4, 1), (13, 37, 1), (12, 512, 1), (7, 1024, 1), (4, 8200, 1), (6, 8195, 1)]
SHAPES += [(1, 40, 13), (1, 1100, 12)]


def test_a_huge_row_and_its_statistics(emulator):
    emulator.run(extreme_rows.check_example)


@every_dtype
@pytest.mark.parametrize("check", extreme_rows.CHECKS)
def test_extreme_rows(emulator, check, dtype):
    # Over the dtypes, each shape meets three sets of options, and each order of threads.
    turns = itertools.count(extreme_rows.DTYPES.index(dtype))
    for shape, turn in zip(SHAPES, turns, strict=False):
        options = extreme_rows.OPTIONS[turn % len(extreme_rows.OPTIONS)]
        emulator.run(partial(check, **options), shape, dtype, order=turn % 3)


@every_dtype
@pytest.mark.parametrize("shape", [(5, 37, 1), (2, 8195, 1)], ids=str)
def test_a_subnormal_spread(emulator, shape, dtype):
    emulator.run(extreme_rows.check_subnormal_spread, shape, dtype)
