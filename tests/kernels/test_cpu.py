"""The CPU library through its C interface, on every instruction set that the machine has."""

import ctypes
import functools
import itertools
import os
from pathlib import Path

import numpy as np
import pytest

from tests.kernels.conftest import BUILT
from tests.kernels.pools import pooled
from tests.support import abi, abi_checks
from tests.support.abi_checks import (
    CellTensors,
    Tensors,
    check_matmul,
    check_norm,
    check_sequence,
    check_step,
)
from tests.support.compare import GATES

every_dtype = pytest.mark.parametrize("dtype", abi.DTYPES)
every_kind = pytest.mark.parametrize("kind", abi.KINDS)

# One shape for each kernel, and both sides of the boundaries between them.
SHAPES = [
    *[(37, 10, 1), (600, 33, 1), (11, 128, 1), (5, 300, 1), (3, 9000, 1)],
    *[(2, 32768, 1), (2, 32769, 1), (16, 32769, 1), (700, 3, 1)],
    *[(3, 5, 2), (2, 1030, 3), (2, 9, 2100), (40, 3, 49), (1, 1, 20)],
]


@every_dtype
def test_every_width_and_misalignment(library, dtype):
    for size in range(1, 70):
        check_norm(library, (19, size, 1), dtype, offset=size % 4, seed=size)
        check_norm(library, (2, 6, size), dtype, offset=size % 3, seed=size)


@every_dtype
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_norm_options(library, shape, dtype):
    check_norm(library, shape, dtype)
    check_norm(library, shape, dtype, rms=True, beta=False, offset=1, in_place=True)
    check_norm(library, shape, dtype, gamma=False, residual=True, in_place=True)
    check_norm(library, shape, dtype, gamma=False, beta=False, residual=True, keep_sum=False)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((190_001, 11, 1), "float64"),
        ((1_398_103, 3, 1), "float32"),
        ((41_945, 100, 1), "float32"),
        ((8_389, 1000, 1), "float16"),
        ((2, 1_048_578, 1), "float64"),
        ((1_018, 2, 1030), "float64"),
    ],
    ids=str,
)
@pytest.mark.sampled(2 * len(BUILT))
def test_outputs_large_enough_to_be_streamed(library, shape, dtype):
    streamed = check_norm(library, shape, dtype)
    for name, value in check_norm(library, shape, dtype, offset=1).items():
        assert value.tobytes() == streamed[name].tobytes(), name


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_large_mean_and_constant_rows(library, shape):
    check_norm(library, shape, mean=1e4)
    check_norm(library, shape, mean=1e4 + 0.1, spread=0)
    check_norm(library, shape, mean=-3e7, spread=30)


@pytest.mark.parametrize("shape", [(0, 5, 1), (4, 0, 1), (4, 5, 0), (0, 0, 0)], ids=str)
def test_empty_norm(library, shape):
    check_norm(library, shape)


@every_dtype
@every_kind
@pytest.mark.parametrize("units", [1, 5, 16, 37])
def test_step(library, kind, units, dtype):
    check_step(library, kind, 35, units, dtype, input_offset=True)
    check_step(library, kind, 3, units, dtype, zoneout="each", normalize_input=False, offset=1)
    check_step(library, kind, 1, units, dtype, zoneout="scalar", normalize_carry=False)
    check_step(library, kind, 0, units, dtype)
    check_step(library, kind, 5, units, dtype, wide_state=True, offset=1)
    if kind.startswith("lstm"):
        check_step(library, kind, 4, units, dtype, cell_clip=0.75)


both_calls = pytest.mark.parametrize("features", [0, 19], ids=["sequence", "layer"])


@every_dtype
@every_kind
@both_calls
def test_random_sequences(library, kind, dtype, features):
    check_sequence = functools.partial(abi_checks.check_sequence, features=features)
    flags = ["normalize_input", "normalize_carry", "mask", "dropout", "time_major", "reverse"]
    flags += ["zero_masked_output", "return_sequences", "in_place", "reset", "compact"]
    rng = np.random.default_rng(0)
    for seed, batch in enumerate([0, 1, 2, 3, 4, 5, 6, 7, 13, 35, 70, 1, 2]):
        options = {flag: bool(rng.integers(2)) for flag in flags}
        zoneout = [None, "scalar", "each"][seed % 3]
        units, offset = [8, 21, 70][rng.integers(3)], seed % 2
        check_sequence(
            library,
            kind,
            batch,
            4,
            units,
            dtype,
            zoneout=zoneout,
            offset=offset,
            seed=seed,
            input_offset=seed % 4 > 1,
            wide_state=seed % 5 > 1,
            **options,
        )
    check_sequence(library, kind, 5, 4, 8, dtype, mask=True, save=False)
    check_sequence(library, kind, 3, 0, 8, dtype)
    check_sequence(library, kind, 3, 0, 8, dtype, return_sequences=False)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@every_kind
def test_narrow_rows_that_go_through_the_cell_together_stay_apart(library, kind, dtype):
    options = {"mask": True, "reset": True, "dropout": True, "zoneout": "each", "in_place": True}
    for units in (12, 40):  # The last group is short.
        check_sequence(library, kind, 19, 4, units, dtype, input_offset=True, **options)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize("kind", abi.DEFAULT_KINDS)
@pytest.mark.parametrize(
    ("batch", "steps", "units", "features"),
    [(70, 9, 16, 1), (33, 11, 48, 130), (1, 90, 24, 7), (3, 1, 70, 600), (100, 3, 140, 520)],
)
def test_a_layer_over_several_chunks_stripes_and_bands(
    library, kind, dtype, batch, steps, units, features
):
    options = {"features": features, "mask": batch > 1, "compact": batch % 2, "reset": steps > 20}
    check_sequence(library, kind, batch, steps, units, dtype, input_offset=True, **options)


def test_a_compact_layer_touches_no_memory_for_masked_steps(library):
    t = CellTensors(library, "float32", 0, 0)
    problem = t.set_up("gru", 6, 4, True, True, None, 1e-3)
    problem.steps, problem.features, problem.compact = 50, 3, 1
    live = t.put("mask", np.arange(50) < np.array([[2], [50], [0], [7], [1], [9]]), "uint8")
    for name, shape in {"x": (6, 50, 3), "kernel": (3, 12), "recurrent_kernel": (4, 12)}.items():
        t.random(name, shape)
    t.output("y", (6, 4))
    t.output_states("new_")
    t.output("saved", (300, 28))
    t.call("layer_forward", problem)
    assert list(np.isfinite(t.buffers["saved"]).any(1)) == list(np.arange(300) < live.sum())


def test_bfloat16_products_use_the_best_instructions_of_the_processor(library):
    flags = Path("/proc/cpuinfo").read_text().split() if library.target() == "avx512" else []
    best = next((name for name in ("amx_bf16", "avx512_bf16") if name in flags), "none")
    best = best if "avx512_bf16" in flags else "none"
    library.c.ln_bfloat16_instructions.restype = ctypes.c_char_p
    assert library.c.ln_bfloat16_instructions().decode() == os.environ.get("LN_TEST_PAIRS", best)
    library.c.ln_bfloat16_problem.restype = ctypes.c_char_p
    assert library.c.ln_bfloat16_problem().decode() == os.environ.get("LN_TEST_PAIRS_PROBLEM", "")


@every_dtype
@pytest.mark.parametrize("kind", ["lstm", "lstm_sum", "lstm_gates"])
@both_calls
def test_projected_sequences(library, kind, dtype, features):
    check_sequence = functools.partial(abi_checks.check_sequence, features=features)
    flags = ["mask", "dropout", "time_major", "reverse", "zero_masked_output", "return_sequences"]
    rng = np.random.default_rng(0)
    for seed, batch in enumerate([0, 1, 2, 5, 7, 35]):
        options = {flag: bool(rng.integers(2)) for flag in [*flags, "in_place", "reset"]}
        options |= {"zoneout": [None, "scalar", "each"][seed % 3], "seed": seed}
        options |= {"projection": [5, 37][seed % 2], "max_gradient_growth": [0, 1.5][seed > 2]}
        # In 16 bits a rounded state can land on the other side of the bound.
        options["wide_state"] = seed % 4 > 1
        options["cell_clip"] = 0.75 * (dtype in ("float32", "float64"))
        check_sequence(library, kind, batch, 4, 21, dtype, **options)
    check_sequence(library, kind, 3, 0, 8, dtype, projection=3)
    check_sequence(library, kind, 3, 2, 8, dtype, projection=3, save=False)
    check_sequence(library, kind, 2, 17, 37, "float64", projection=20)  # with packed weights


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        ("gru", {"projection": 2}, "projection must be .* got 2"),
        ("lstm", {"projection": -2}, "projection must be .* got -2"),
        ("lstm", {"cell_clip": -1.0}, "cell_clip must be .* got -1"),
        ("lstm", {"projection": 2}, "projection_kernel is NULL"),
    ],
)
def test_bad_forms(library, kind, fields, message):
    t = CellTensors(library, "float32", 0, 0)
    problem = t.set_up(kind, 1, 4, True, True, None, 1e-3)
    t.output_states("new_")
    for name in ("xw", "recurrent_kernel", "y"):
        t.random(name, 64)
    for name, value in {"steps": 1, **fields}.items():
        setattr(problem, name, value)
    with pytest.raises(abi.KernelError, match=message):
        t.call("sequence_forward", problem)


@every_dtype
@every_kind
def test_the_gradient_guard(library, kind, dtype):
    for seed, (sequences, zeros) in enumerate(itertools.product((False, True), repeat=2)):
        options = {"return_sequences": sequences, "zero_masked_output": zeros, "seed": seed}
        options |= {"mask": True, "reset": seed % 2, "reverse": seed > 1, "dropout": True}
        check_sequence(library, kind, 10, 5, 21, dtype, max_gradient_growth=1, **options)


@every_kind
@pytest.mark.parametrize("scale", [2.0**-80, 2.0**80])
def test_the_gradient_guard_ignores_the_scale_of_the_loss(library, kind, scale):
    check_sequence(library, kind, 10, 5, 21, max_gradient_growth=1, loss_scale=scale)


@every_kind
def test_the_gradient_guard_changes_no_bit_of_a_healthy_gradient(library, kind):
    plain = check_sequence(library, kind, 10, 5, 21, mask=True)
    guarded = check_sequence(library, kind, 10, 5, 21, mask=True, max_gradient_growth=100)
    assert all(value.tobytes() == plain[name].tobytes() for name, value in guarded.items())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("form", abi.FORMS)
def test_matmul(library, form, dtype):
    for size in range(1, 70, 2):  # every tile, and ragged edges
        check_matmul(library, form, size // 2 + 1, 75 - size, size, dtype, offset=size % 3)
    # Several bands, blocks and strips; few rows against deep weights; nothing at all.
    for sizes in [(530, 101, 600), (40, 1100, 130), (3, 600, 301), (0, 5, 6), (5, 0, 6), (5, 6, 0)]:
        for live in (None, 0.5, 0):
            check_matmul(library, form, *sizes, dtype, live=live)


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (abi.MatmulProblem(2, 0, 0, 1, 1, 1), "dtype must be LN_FLOAT32 or LN_FLOAT64, got 2"),
        (abi.MatmulProblem(0, 3, 0, 1, 1, 1), "form must be .* got 3"),
        (abi.MatmulProblem(0, 0, 0, 1, -1, 1), "a_columns must be >= 0, got -1"),
        (abi.MatmulProblem(0, 0, 0, 1, 1, 1), "a is NULL"),
        (abi.MatmulProblem(0, 0, 1, 1, 0, 0), "mask is NULL"),
    ],
)
def test_bad_matmul_arguments(library, problem, message):
    with pytest.raises(abi.KernelError, match=message):
        library.call("matmul", problem, abi.TENSORS["matmul"]())


@every_kind
@pytest.mark.parametrize("units", [37, 64])
def test_long_sequences_pack_the_weights_and_get_the_same_bits(library, kind, units):
    for batch in (1, 2, 9):
        check_sequence(library, kind, batch, 17, units, "float64", mask=batch > 2, dropout=True)
    t = CellTensors(library, "float32", 0, 0)
    problem = t.set_up(kind, 1, units, True, True, None, 1e-3)
    problem.return_sequences, gates = True, GATES[kind] * units
    t.random("xw", (40, gates))
    t.output_states("new_")
    kernel = t.random("recurrent_kernel", (units, gates))

    def first_outputs(steps):
        problem.steps = steps
        t.output("y", (steps, units))
        t.call("sequence_forward", problem)
        return t.buffers["y"][:3].tobytes()

    before = first_outputs(3)
    assert first_outputs(40) == before
    # New weights at the same address: nothing that was packed may be used again.
    t.buffers["recurrent_kernel"][...] = kernel[::-1]
    assert first_outputs(40) == first_outputs(3) != before


def activations(library, x):
    """Sigmoid and tanh, read off a GRU step whose other terms are zero."""
    n, results = x.size, []
    for z, candidate, h in [(x, 0 * np.ones(n), 1), (np.full(n, -np.inf), x, 0)]:
        t = Tensors(library, x.dtype.name, 0, 0)
        t.put("xw", np.concatenate([z, np.zeros(n), candidate]))
        t.put("h", np.full(n, h))
        for name, size in [("hu", 3 * n), ("recurrent_gamma", 3 * n), ("bias", 6 * n)]:
            t.put(name, np.zeros(size))
        t.output("new_h", n)
        code = list(abi.DTYPES).index(x.dtype.name)
        t.call("step_forward", abi.CellProblem(1, code, batch=1, units=n, epsilon=1.0))
        results.append(t.buffers["new_h"])
    return results


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_activations_are_within_four_ulp(library, dtype):
    sizes = np.concatenate([np.geomspace(1e-20, 80, 20001), np.linspace(0, 20, 20001)])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    exact = x.astype(np.longdouble)
    for actual, expected in zip(
        activations(library, x), [1 / (1 + np.exp(-exact)), np.tanh(exact)], strict=True
    ):
        assert np.max(np.abs(actual - expected) / np.spacing(np.abs(expected).astype(dtype))) < 4


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_activations_saturate_and_keep_nan(library, dtype):
    x = np.array([1e3, 1e30, np.inf, -1e3, -1e30, -np.inf, np.nan], dtype)
    sigmoid, tanh = activations(library, x)
    np.testing.assert_allclose(sigmoid, [1, 1, 1, 0, 0, 0, np.nan], atol=1e-30)
    np.testing.assert_array_equal(tanh, [1, 1, 1, -1, -1, -1, np.nan])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_16_bit_value_is_read_and_rounded_correctly(library, dtype):
    t = Tensors(library, dtype, 0, 0)
    values = np.arange(2**16, dtype=np.uint16).view(abi.DTYPES[dtype])
    with np.errstate(all="ignore"):
        # The kernels flush float32 subnormals, and bfloat16 reaches down that far.
        values = values[~(np.abs(values.astype(np.float32)) < 1e-30)]
        x = t.put("x", np.concatenate([values, values, values]))
        others = [np.zeros_like(values), np.roll(values, 1), t.rng.permutation(values)]
        residual = t.put("residual", np.concatenate(others))
        expected = (x.astype(np.float32) + residual.astype(np.float32)).astype(x.dtype)
        t.output("y", x.size)
        t.output("sum", x.size)
        problem = abi.NormProblem(list(abi.DTYPES).index(dtype), 0, 1, x.size, 1, 1e-3)
        t.call("norm_forward", problem)
        np.testing.assert_array_equal(t.buffers["sum"].astype(float), expected.astype(float))


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (abi.NormProblem(9, 0, 1, 1, 1, 0), "dtype must be .* got 9"),
        (abi.NormProblem(0, 0, 1, -2, 1, 0), "width must be >= 0, got -2"),
        (abi.NormProblem(0, 0, 1, 1, 1, -0.5), "epsilon must be .* got -0.5"),
        (abi.NormProblem(0, 0, 2**40, 2**40, 1, 0), "product of the sizes"),
        (abi.NormProblem(0, 0, 1, 1, 1, 0), "x is NULL"),
    ],
)
def test_bad_arguments(library, problem, message):
    with pytest.raises(abi.KernelError, match=message):
        library.call("norm_forward", problem, abi.TENSORS["norm_forward"]())


def test_the_best_target_is_the_default(open_library, machine_targets):
    assert open_library("")[1] == machine_targets[-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "shape", [(2**25 + 1, 128, 1), (3, 2**30 + 2**29, 1), (2**16 + 1, 4, 2**14)], ids=str
)
def test_more_than_2_to_the_32_elements(open_library, shape):
    library = pooled(open_library("")[0], 2)
    x = np.zeros(shape, np.float16)
    x[-1, ::2] = 2
    tensors = abi.TENSORS["norm_forward"](x=x.ctypes.data, y=x.ctypes.data)
    library.call("norm_forward", abi.NormProblem(2, 0, *shape, 1e-9), tensors)
    assert (x[-1, -2:, -1] == [1, -1]).all()
    assert not x[0, :1000].any()


@pytest.mark.parametrize("carry", [False, True])
def test_the_carry_may_be_a_tensor(library, carry):
    check_step(library, "lstm", 3, 9, normalize_carry=carry, carry_as_tensor=True)
    check_sequence(
        library, "lstm", 3, 4, 9, "bfloat16", normalize_carry=carry, carry_as_tensor=True
    )
