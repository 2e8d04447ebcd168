"""The layer with 8-bit weights, through the C interface."""

import ctypes
import os
from pathlib import Path

import numpy as np
import pytest

from tests.kernels import pools
from tests.support import abi, int8
from tests.support.abi_checks import CellTensors
from tests.support.compare import GATES, random_mask


class Layer(CellTensors):
    def __init__(self, library, kind, batch, steps, features, units, projection=0, **options):
        seed, zoneout = options.get("seed", 0), options.get("zoneout")
        super().__init__(library, "float32", seed % 4, seed)
        settings = options.get("normalize_input", True), True, zoneout, 1e-3, 1, projection, False
        self.problem = self.set_up(kind, batch, units, *settings)
        self.problem.steps, self.problem.features, self.problem.return_sequences = (
            steps,
            features,
            1,
        )
        gates, width = GATES[kind] * units, projection or units
        self.x = self.random("x", (batch, steps, features))
        self.feature_scales = self.put("feature_scales", self.rng.uniform(0.5, 2, features))
        self.kernel = self.matrix("kernel", features, gates)
        self.recurrent = self.matrix("recurrent", width, gates)
        if projection:
            self.params["projection_kernel"] = self.matrix("projection", units, projection)
        self.output("y", (batch, steps, width))
        self.output_states("new_")

    def matrix(self, name, depth, columns):
        codes = self.rng.integers(-128, 128, (depth, columns))
        self.put(f"{name}_codes", int8.pack(codes, fill=77), "int8")
        scales = self.rng.uniform(0.5, 1.5, columns) / 74 / np.sqrt(depth)
        return codes * self.put(f"{name}_scales", scales).astype(float)

    def run(self):
        self.call("int8_forward", self.problem)
        return [self.buffers[name].copy() for name in ("y", *(f"new_{n}" for n in self.names))]


@pytest.mark.parametrize("kind", abi.KINDS)
def test_random_layers(library, kind):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        batch, steps, features, units = map(int, rng.integers((10, 1, 1, 3), (60, 5, 40, 40)))
        mask, reset, dropout, reverse, zero, projects, zoneout, coded = rng.random(8) < 0.5
        projection = int(rng.integers(2, 30)) * int(projects and "lstm" in kind)
        sizes, width = (batch, steps, features, units, projection), projection or units
        t = Layer(library, kind, *sizes, seed=seed, zoneout="each" if zoneout else None)
        t.problem.reverse, t.problem.zero_masked_output = int(reverse), int(zero)
        options = {"reverse": reverse, "zero_masked_output": zero, "normalize_carry": True}
        options["input_offset"] = t.random("input_offset", GATES[kind] * units)
        if mask:
            options["mask"] = t.put("mask", random_mask(rng, batch, steps), "uint8")
            t.put("x", np.where(options["mask"][..., None], t.x, np.nan))
        if reset:
            options["reset"] = t.put("reset", rng.random((batch, steps)) < 0.3, "uint8")
        if dropout:
            options["dropout"] = t.put("dropout", (rng.random((batch, width)) < 0.8) / 0.8)
        if zoneout:
            options["zoneout"] = t.put("zoneout", rng.random((batch, steps, width)))
        if not coded:
            t.kernel, t.feature_scales = t.put("kernel", t.kernel), None
            del t.buffers["kernel_codes"]
        given = t.x, t.kernel, t.feature_scales, t.recurrent, t.states, t.params
        expected = int8.Reference(kind, *given, **options)
        for found, wanted in zip(t.run(), [expected.y, *expected.states], strict=True):
            expected.check(found, wanted, f"seed {seed}")


ROWS = {
    "random": lambda rng, n: rng.normal(size=n),
    "alike": lambda rng, n: np.ones(n),  # Each code is 63.5, and is rounded up.
    "opposed": lambda rng, n: np.resize([1, -1], n),
    "alone": lambda rng, n: np.resize([-1, 0], n),
}


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.parametrize("depth", [1, 2, 7, 64, 301, 65536])
def test_the_sums_are_exact(library, row, depth):
    """An offset takes the right product off again. Any other would be out by a whole number."""
    for batch, units in [(5, 5)] if depth > 1000 else [(n, 23 + n) for n in (*range(1, 8), 50)]:
        t = Layer(library, "lstm", batch, 1, depth, units, normalize_input=False)
        codes = t.rng.integers(-128, 128, (depth, 4 * units))
        codes[:, :4] = np.resize([[127, -128, 127, -128], [127, -128, -128, 127]], (depth, 4))
        x = np.float32(ROWS[row](t.rng, depth) * 127)
        scale = np.float32(int8.row_scales(x))
        sums = np.round(x / scale).astype(np.int64) @ codes
        t.put("kernel_codes", int8.pack(codes), "int8")
        t.put("kernel_scales", np.ones(4 * units))
        t.put("feature_scales", np.ones(depth))
        t.put("x", np.zeros_like(t.x))
        expected = t.run()
        t.put("x", np.broadcast_to(x, t.x.shape))
        t.put("input_offset", -np.float32(sums) * scale)
        np.testing.assert_equal(t.run(), expected)


@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf])
def test_a_value_that_is_not_finite_stays_in_its_row(library, value):
    t = Layer(library, "lstm", 7, 3, 21, 10, projection=6)
    expected = t.run()[0]
    t.buffers["x"][2, 1, 20], expected[2, 1:] = value, np.nan
    np.testing.assert_equal(t.run()[0], expected)


@pytest.mark.parametrize("sizes", [(1, 4, 70, 900), (9, 30, 50, 150, 90), (70, 12, 33, 40)])
def test_threads_change_no_bit(library, sizes):
    expected = Layer(library, "lstm", *sizes).run()
    for threads, run in [(2, pools.together), (5, pools.one_by_one)]:
        pooled = pools.pooled(library, threads, run)
        np.testing.assert_equal(Layer(pooled, "lstm", *sizes).run(), expected)
        assert max(pooled.counts) > 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: setattr(t.problem, "dtype", 3), "dtype must be LN_FLOAT32 .* got 3"),
        (lambda t: setattr(t.problem, "features", 65537), "at most 65536, got 65537"),
        (lambda t: t.put("kernel", t.kernel), "kernel and kernel_codes are both given"),
        *(
            (lambda t, name=name: t.buffers.pop(name), f"{name} is NULL")
            for name in ("kernel_codes", "kernel_scales", "feature_scales", "projection_codes")
        ),
    ],
)
def test_bad_arguments(library, spoil, message):
    t = Layer(library, "lstm", 2, 2, 3, 4, projection=2)
    spoil(t)
    with pytest.raises(abi.KernelError, match=message):
        t.run()


def test_8_bit_products_use_the_best_instructions_that_work(library):
    units = {
        "avx2": ["avx_vnni", "avx2"],
        "avx512": ["avx512_vnni", "avx512bw"],
        "neon": ["asimddp"],
    }
    units, failed = units.get(library.target(), []), []
    if "LN_TEST_PAIRS" not in os.environ:  # The sanitized builds emulate them all.
        units = [unit for unit in units if unit in Path("/proc/cpuinfo").read_text().split()]
    elif fault := os.environ.get("LN_EMULATE_FAULT"):
        units, failed = units[3 - int(fault) :], units[: 3 - int(fault)]
    library.c.ln_int8_instructions.restype = library.c.ln_int8_problem.restype = ctypes.c_char_p
    assert library.c.ln_int8_instructions().decode() == [*units, "none"][0]
    problem = "a test product gave the wrong answer on " + " and on ".join(failed)
    assert library.c.ln_int8_problem().decode() == problem * bool(failed)
