"""Every CPU norm on rows whose squares overflow or underflow."""

import numpy as np
import pytest

from tests.support import abi, extreme_rows, reference
from tests.support.abi_checks import CellTensors
from tests.support.compare import GATES, TOLERANCE

every_dtype = pytest.mark.parametrize("dtype", extreme_rows.DTYPES)
# Narrow, rows in groups and alone, split, and columns in one tile and in two.
SHAPES = [(150, 4, 1), (37, 40, 1), (7, 1030, 1), (3, 32769, 1), (2, 21, 19), (1, 3, 1030)]
every_kernel = pytest.mark.parametrize("shape", SHAPES, ids=str)


def test_a_huge_row_and_its_statistics(library):
    extreme_rows.check_example(library)


@every_dtype
@every_kernel
@pytest.mark.parametrize("check", extreme_rows.CHECKS)
def test_extreme_rows(library, check, shape, dtype):
    # Each kernel and dtype meets three sets of options, and so does each kernel and check.
    turn = extreme_rows.DTYPES.index(dtype) + extreme_rows.CHECKS.index(check)
    check(library, shape, dtype, **extreme_rows.OPTIONS[turn % len(extreme_rows.OPTIONS)])


@every_dtype
@every_kernel
def test_a_subnormal_spread(library, shape, dtype):
    extreme_rows.check_subnormal_spread(library, shape, dtype)


@pytest.mark.parametrize("shape", [(4100, 1024, 1), (1, 4, 2**20)], ids=str)
def test_a_huge_row_in_a_streamed_output(library, shape):
    signs = np.resize(np.float32([1, -1]), shape[1])[:, None]
    x, y = np.broadcast_to(signs, shape).copy(), np.empty(shape, np.float32)
    x[0, :, 1 % shape[2]] *= 1e30
    tensors = abi.TENSORS["norm_forward"](x=x.ctypes.data, y=y.ctypes.data)
    library.call("norm_forward", abi.NormProblem(0, 0, *shape, 0), tensors)
    assert np.abs(y - signs).max() < 1e-6


@every_dtype
@pytest.mark.parametrize("kind", abi.KINDS)
def test_the_norms_in_a_cell(library, kind, dtype):
    """With no epsilon, scaling a row of xw or hu changes nothing but its gradient's scale."""
    t = CellTensors(library, dtype, 0, 0)
    most = 1000 if dtype == "float64" else 110
    scales = 2.0 ** np.array([most, 0, -most, most * 2 // 3, 0])[:, None]
    problem = t.set_up(kind, len(scales), 21, True, True, None, 0)
    shape = (len(scales), GATES[kind] * 21)
    xw = t.put("xw", t.rng.normal(size=shape) * scales).astype(float) / scales
    others = 1 / scales if kind in abi.DEFAULT_KINDS else scales  # One norm takes both alike.
    hu = t.put("hu", t.rng.normal(size=shape) * others).astype(float) / others
    new, backward = reference.step(kind, xw, hu, t.states, t.params, 0, True, None)
    t.output_states("new_")
    t.call("step_forward", problem)
    t.expect_states("new_", new, TOLERANCE[dtype])

    dxw, dhu, dstates, dparams = backward(t.random_states("dnew_"))
    t.output("dxw", shape)
    t.output("dhu", shape)
    t.call("step_backward", problem)
    extreme_rows.assert_rows_close(t.buffers["dxw"], dxw / scales, dtype, "dxw")
    extreme_rows.assert_rows_close(t.buffers["dhu"], dhu / others, dtype, "dhu")
    t.expect_gradients(dstates, dparams, TOLERANCE[dtype])


@pytest.mark.parametrize("normalize_carry", [False, True])
def test_a_huge_cell_state(library, normalize_carry):
    t = CellTensors(library, "float32", 0, 0)
    problem = t.set_up("lstm", 1, 21, True, normalize_carry, None, 1e-3)
    t.states[1] = t.put("c", 1e25 * t.states[1])
    xw, hu = t.random("xw", (1, 84)), t.random("hu", (1, 84))
    new, backward = reference.step("lstm", xw, hu, t.states, t.params, 1e-3, normalize_carry, None)
    t.output_states("new_")
    t.call("step_forward", problem)
    t.expect_states("new_", new, TOLERANCE["float32"])

    dxw, _, dstates, dparams = backward(t.random_states("dnew_"))
    t.output("dxw", (1, 84))
    t.output("dhu", (1, 84))
    t.call("step_backward", problem)
    t.expect("dxw", dxw, TOLERANCE["float32"])
    t.expect_gradients(dstates, dparams, TOLERANCE["float32"])
