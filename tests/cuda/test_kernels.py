"""The shipped kernels and launch code, emulated on the host, against float64."""

import contextlib
import ctypes
import math
import mmap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.cuda import cases
from tests.cuda.emulated import CheckFailedError, Emulator
from tests.support import abi, reference
from tests.support.abi_checks import Tensors
from tests.support.compare import TOLERANCE, assert_close

# Every kernel's __launch_bounds__, which the emulator cannot read from the source.
LAUNCH_BOUND = 512


def in_every_order(library, group):
    """Threads and blocks run first to last, last to first, and shuffled."""

    def next_order():
        library.settings.order = (library.settings.order + 1) % 3

    for case in group:
        cases.run_repeatably(library, case, next_order, runs=3)
    return library.settings.threads


def count_launches(library, case):
    products = library.cublas.products
    case(library)
    return library.settings.launches, library.cublas.products - products


@pytest.mark.parametrize("group", cases.GROUPS)
def test_matches_float64_with_the_same_bits_in_every_order(emulator, group):
    assert emulator.run(in_every_order, cases.GROUPS[group]) <= LAUNCH_BOUND


@pytest.mark.parametrize("kilobytes", [48, 64, 99])
def test_gpus_with_less_shared_memory(emulator, kilobytes):
    group = [cases.norm((3, width, 1)) for width in (5632, 6144, 6145, 8192, 12288, 12800)]
    group += [cases.norm((2, 1024, 9)), cases.step("lstm", 3, 1400), cases.step("gru", 3, 2500)]
    assert emulator.run(in_every_order, group, max_shared_bytes=kilobytes << 10) <= LAUNCH_BOUND


@pytest.mark.parametrize("multiprocessors", [1, 132, 4000])
def test_the_workspace_suits_any_number_of_multiprocessors(emulator, multiprocessors):
    for shape in [(2100, 2056, 1)] if multiprocessors > 132 else [(300, 2056, 1), (9, 40000, 1)]:
        assert emulator.run(cases.norm(shape, "bfloat16"), multiprocessors=multiprocessors)


@pytest.mark.parametrize(
    ("shape", "dtype", "launches"),
    [
        ((3, 16384, 1), "float32", 1 + 2),
        ((3, 16388, 1), "float32", 3 + 3),
        ((3, 16384, 1), "bfloat16", 1 + 2),
        ((3, 8191, 1), "float32", 1 + 2),
        ((3, 8193, 1), "float32", 3 + 4),
        ((3, 8192, 1), "float64", 1 + 2),
        ((3, 8194, 1), "float64", 3 + 3),
        ((2, 1024, 8), "float32", 1 + 2),
        ((2, 1025, 8), "float32", 3 + 4),
    ],
)
def test_rows_that_fit_on_chip_are_read_once(emulator, shape, dtype, launches):
    """Forward plus backward. A split row takes three launches, and summing slices one more."""
    assert emulator.run(count_launches, cases.norm(shape, dtype)) == (launches, 0)


@pytest.mark.parametrize("kind", abi.KINDS)
def test_a_step_costs_one_product_and_one_launch_each_way(emulator, kind):
    short, long = (
        emulator.run(count_launches, cases.sequence(kind, 5, steps, 8, mask=True, dropout=True))
        for steps in (2, 12)
    )
    assert np.subtract(long, short).tolist() == [20, 20]


@pytest.mark.parametrize("kind", abi.KINDS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_guard_leaves_a_healthy_gradient_as_it_is(emulator, kind, dtype):
    plain, guarded = (
        emulator.run(cases.sequence(kind, 5, 6, 40, dtype, mask=True, max_gradient_growth=growth))
        for growth in (0, 100)
    )
    assert [name for name in plain if plain[name].tobytes() != guarded[name].tobytes()] == []


def with_one_nan(library, shape):
    """Returns y and dx. No statistics are asked for in the first call."""
    t = Tensors(library, "float32", 0, 0)
    x = t.rng.normal(size=shape)
    x[1, -1, 0] = np.nan
    t.put("x", x)
    t.random("dy", shape)
    problem = abi.NormProblem(0, False, *shape, 1e-3)
    for name in ("y", "dx"):
        t.put(name, np.zeros(shape))
    t.call("norm_forward", problem)
    y = t.buffers["y"].copy()
    t.output("stats", (2, shape[0], shape[2]))
    t.call("norm_forward", problem)
    t.call("norm_backward", problem)
    return y, t.buffers["dx"]


@pytest.mark.parametrize("shape", cases.NORM_SHAPES, ids=str)
def test_a_nan_fills_its_own_row_and_no_other(emulator, shape):
    expected = np.zeros(shape, bool)
    expected[1, :, 0] = True
    for result in emulator.run(with_one_nan, shape):
        np.testing.assert_array_equal(np.isnan(result), expected)


def statistics(library, shape):
    t = Tensors(library, "float32", 0, 0)
    x = t.put("x", 3 + t.rng.normal(size=shape))
    t.output("y", shape)
    t.output("stats", (2, shape[0], shape[2]))
    t.call("norm_forward", abi.NormProblem(0, False, *shape, 1e-3))
    return x.astype(np.float64), t.buffers["stats"]


@pytest.mark.parametrize("shape", [(5, 40, 3), (2, 20480, 1), (3, 0, 2)], ids=str)
def test_statistics_are_as_the_header_says(emulator, shape):
    x, stats = emulator.run(statistics, shape)
    expected = [x.mean(1), (x.var(1) + 1e-3) ** -0.5] if shape[1] else np.zeros_like(stats)
    assert_close(stats, expected, TOLERANCE["float32"])


def sparse(shape, dtype, offset=0):
    """Zeros that take no memory until they are touched."""
    size, no_reserve = np.dtype(dtype).itemsize * (math.prod(shape) + offset), 0x4000
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | no_reserve)
    with contextlib.suppress(OSError):  # The kernel may have no huge pages to turn off.
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(pages, dtype)[offset:].reshape(shape)


def last_rows_of_a_huge_tensor(library, rows, width, offset):
    """Only each grid's last block runs. The row counts make it the one with the last rows."""
    t = Tensors(library, "float16", 0, 0)
    for name in ("x", "y", "dy", "dx"):
        t.buffers[name] = sparse((rows, width), np.float16, offset)
    x, y, dy, dx = (t.buffers[name][-4:] for name in ("x", "y", "dy", "dx"))
    x[...], dy[...] = t.rng.normal(size=(2, *x.shape))
    expected, backward = reference.norm(x, t.random("gamma", width, "float32"))
    t.buffers["stats"] = sparse((2, rows), np.float32)
    problem = abi.NormProblem(list(abi.DTYPES).index("float16"), False, rows, width, 1, 1e-3)
    t.call("norm_forward", problem)
    t.call("norm_backward", problem)
    return (y.copy(), expected), (dx.copy(), backward(dy)[0])


@pytest.mark.parametrize(
    "sizes", [(2**22 + 2**13, 1024, 0), (2**22 + 2**13, 1024, 1), (2**31 + 2**18, 3, 0)], ids=str
)
def test_indexes_past_2_to_the_32(emulator, sizes):
    pairs = emulator.run(last_rows_of_a_huge_tensor, *sizes, last_blocks=1, multiprocessors=512)
    for actual, expected in pairs:
        assert_close(actual, expected, TOLERANCE["float16"])


@pytest.mark.parametrize(
    "case",
    [
        cases.norm((3, 8193, 1)),
        cases.step("gru", 2, 8),
        cases.sequence("lstm", 2, 2, 8, dropout=True),
    ],
    ids=["norm", "step", "sequence"],
)
def test_every_launch_is_checked(emulator, case):
    launches, _ = emulator.run(count_launches, case)
    for failing in range(1, launches + 1):
        with pytest.raises(CheckFailedError, match=r"status 3: .*cudaErrorNoKernelImageForDevice"):
            emulator.run(case, failing_launch=failing)


def on_three_devices_at_once(library):
    def work(task):
        library.c.emulator_device()[0] = task % 3
        return cases.sequence(abi.KINDS[task % 2], 3, 8, 16, seed=task)(library)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(12)))
    return library.cublas.handles


def test_each_device_gets_one_cublas_handle(emulator_build):
    """The emulated cuBLAS refuses a handle that was created on another device."""
    with Emulator(emulator_build) as fresh:
        assert fresh.run(on_three_devices_at_once) == 3


def has_real_cublas(_library):
    for version in (12, 13):
        try:
            return bool(ctypes.CDLL(f"libcublas.so.{version}"))
        except OSError:
            continue
    return False


def load_cublas(library, path):
    library.load_cublas(path)


def test_missing_cublas_is_a_clear_error_until_it_is_loaded(emulator_build):
    case = cases.sequence("gru", 2, 2, 8)
    with Emulator(emulator_build, cublas=False) as bare:
        if bare.run(has_real_cublas):
            pytest.skip("cuBLAS is installed")
        with pytest.raises(
            CheckFailedError, match=r"status 3: sequences need cuBLAS.*LIBRARY_PATH"
        ):
            bare.run(case)
        bare.run(load_cublas, emulator_build / "cublas/libcublas.so.12")
        assert "dxw" in bare.run(case)
