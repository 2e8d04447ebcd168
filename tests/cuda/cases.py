"""The problems that both the emulator and a real GPU are checked on.

Each is a partial of a check in tests.support.abi_checks that still needs the library.
"""

import itertools
from functools import partial

import numpy as np

from tests.cuda.sequence_checks import check_one_nan, check_scaled_weights, check_slow_state
from tests.support import abi
from tests.support.abi_checks import check_matmul, check_norm, check_sequence, check_step

ON_ONE_DEVICE = 2  # a value of `compact`
NORM_OPTIONS = [
    {},
    {"rms": True, "beta": False},
    {"residual": True},
    {"residual": True, "in_place": True},
    {"gamma": False, "in_place": True},
    {"gamma": False, "beta": False},
    {"rms": True, "residual": True, "keep_sum": False},
]
# One shape for each way to hold a row: a thread, part of a warp, a warp, a block, a large tile and
# several blocks, packed and not, and a middle axis whole and split.
NORM_SHAPES = [
    (300, 1, 1),
    (70, 10, 1),
    (70, 64, 1),
    (19, 512, 1),
    (11, 2048, 1),
    (5, 2047, 1),
    (3, 12288, 1),
    (3, 20480, 1),
    (3, 20483, 1),
    (3, 40, 35),
    (2, 1100, 9),
]


def norm(shape, dtype="float32", **options):
    return partial(check_norm, shape=shape, dtype=dtype, **options)


def step(kind, batch, units, dtype="float32", **options):
    return partial(check_step, kind=kind, batch=batch, units=units, dtype=dtype, **options)


def sequence(kind, batch, steps, units, dtype="float32", **options):
    sizes = {"batch": batch, "steps": steps, "units": units}
    return partial(check_sequence, kind=kind, dtype=dtype, **sizes, **options)


def describe(case):
    return " ".join([case.func.__name__, *(f"{k}={v}" for k, v in case.keywords.items())])


def last_axis(dtype):
    """The tile, or the team's shape, changes at powers of two. These lie on both sides of each."""
    pack = 16 // np.dtype(abi.DTYPES[dtype]).itemsize
    options = itertools.cycle(NORM_OPTIONS)
    for power in (2**n for n in range(15)):
        for width, offset in [(power, 0), (power + pack, 0), (power, 1), (power + 1, 0)]:
            rows = int(np.clip(20000 // width, 3, 1200)) | 1
            yield norm((rows, width, 1), dtype, offset=offset, **next(options))


def middle_axis(dtype):
    options = itertools.cycle(NORM_OPTIONS)
    for inner, powers in [(37, range(3, 7)), (11, range(7, 11)), (3, (10, 11)), (2, (3, 11, 12))]:
        for width in (2**n + more for n in powers for more in (0, 1)):
            yield norm((2 + 200 // width, width, inner), dtype, **next(options))


def norm_options():
    for shape, options in itertools.product(NORM_SHAPES, NORM_OPTIONS):
        yield norm(shape, **options)


def hard_rows():
    for shape in NORM_SHAPES:
        yield norm(shape, mean=1e4)
        yield norm(shape, mean=1e4, residual=True)
        yield norm(shape, mean=12345.678, spread=0)
    yield norm((300, 1, 1), epsilon=1e-12)


def many_parts():
    """Enough segments, rows or blocks that merging them takes several warps."""
    yield norm((2, 130 * 4096 + 8, 1), mean=1e4)
    yield norm((1, 130 * 512 + 1, 5))
    yield norm((65537, 4, 1))
    yield step("gru", 8200, 2)


def products():
    for form, dtype, live in itertools.product(abi.FORMS, ("float32", "float64"), (None, 0.5)):
        for rows, depth, columns in [(70, 9, 21), (0, 3, 4), (3, 0, 4), (3, 4, 0)]:
            sizes = {"rows": rows, "depth": depth, "columns": columns}
            yield partial(check_matmul, form=form, dtype=dtype, live=live, **sizes)


def empty():
    for shape in [(0, 8, 1), (3, 0, 1), (3, 8, 0), (0, 0, 0)]:
        yield norm(shape)
    for kind in abi.DEFAULT_KINDS:
        yield step(kind, 0, 8)
        for batch, steps, every in itertools.product((0, 3), (0, 2), (True, False)):
            yield sequence(kind, batch, steps, 8, return_sequences=every, dropout=True)


def steps(dtype):
    """A warp, a block, several units a thread, and fields in opt-in and in global memory."""
    options = itertools.cycle(
        {"normalize_input": i, "normalize_carry": c, "zoneout": z, "offset": int(c)}
        for i, c, z in itertools.product((True, False), (True, False), (None, "scalar", "each"))
    )
    for kind, units in itertools.product(abi.DEFAULT_KINDS, (1, 32, 33, 512, 513, 1400, 10000)):
        yield step(kind, 3, units, dtype, **next(options))
    for kind in abi.DEFAULT_KINDS:
        yield step(kind, 3, 40, dtype, normalize_input=False, spread=1e3)
        yield step(kind, 3, 40, dtype, input_offset=True)
    for units in (40, 513):
        yield step("lstm", 3, units, dtype, wide_state=True)


def sequences(dtype, count=16, kinds=abi.DEFAULT_KINDS):
    """Random combinations of every option."""
    rng = np.random.default_rng(list(abi.DTYPES).index(dtype))
    switches = ["normalize_input", "normalize_carry", "dropout", "time_major", "reverse"]
    switches += ["zero_masked_output", "return_sequences", "in_place", "reset"]
    for seed, kind in itertools.product(range(count), kinds):
        options = {name: bool(rng.integers(2)) for name in switches}
        options["zoneout"] = (None, "scalar", "each")[seed % 3]
        options |= {"mask": seed % 4 > 0, "save": seed % 7 != 6, "offset": int(rng.integers(2))}
        options |= {"input_offset": seed % 2 == 0, "wide_state": seed % 3 != 1}
        options["max_gradient_growth"] = (0, 1.5, 0, 1, 100)[seed % 5]
        units = int(rng.choice([12, 33, 70]))
        yield sequence(kind, 6, int(rng.integers(1, 7)), units, dtype, seed=seed, **options)


def layers():
    """The whole layer's calls, and a carry that is a tensor."""
    for dtype in abi.DTYPES:
        for case in sequences(dtype, 3):
            yield partial(case, features=7, carry_as_tensor=True)
            yield partial(case, features=7, compact=ON_ONE_DEVICE, offset=0)
    yield sequence("lstm", 9, 17, 12, features=5, projection=7, compact=ON_ONE_DEVICE)
    yield sequence("lstm_gates", 3, 4, 12, features=5, projection=7, mask=True)
    for batch, steps in [(0, 2), (3, 0)]:
        yield sequence("gru", batch, steps, 8, features=3)


def other_forms():
    """The kinds with one norm, clipping and projection."""
    dtypes = itertools.cycle(abi.DTYPES)
    for kind, units in itertools.product(abi.OTHER_KINDS, (3, 33, 513, 1400, 10000)):
        yield step(kind, 3, units, next(dtypes), input_offset=True, zoneout="each")
    for kind in abi.OTHER_KINDS:
        yield step(kind, 3, 70, "float64")
        yield step(kind, 3, 70, rows={"xw": (0, 1e25)})
        yield step(kind, 3, 70, rows={"hu": (1e4, 1), "xw": (0, 0)})
    for dtype in ("float32", "bfloat16"):
        yield from sequences(dtype, 4, abi.OTHER_KINDS)
    for dtype in abi.DTYPES:
        for case in sequences(dtype, 4, ("lstm", "lstm_gates")):
            projection = (5, 40)[case.keywords["seed"] % 2]
            yield partial(case, projection=projection, cell_clip=0.75 * ("16" not in dtype))
    for batch, steps in [(0, 2), (3, 0)]:
        yield sequence("lstm_sum", batch, steps, 8, projection=3)


def hard_cell_rows():
    """Rows whose squares overflow or underflow, or whose mean dwarfs their deviation."""
    largest = float(np.finfo(np.float32).max)
    rows = [(0, 1e15), (0, 1e25), (0, largest), (largest / 2, 1e34), (largest, 0), (1e4, 1)]
    for kind, name, row in itertools.product(abi.DEFAULT_KINDS, ("xw", "hu"), rows):
        yield step(kind, 3, 70, rows={name: row})
    for row in rows[:3]:
        yield step("lstm", 3, 70, rows={"c": row})
    for kind in abi.DEFAULT_KINDS:
        yield step(kind, 3, 70, rows={"xw": (0, 1e-30), "hu": (1e-25, 1e-28)}, epsilon=0)
        yield step(kind, 3, 70, rows={"xw": (0, 1e-30)})
        yield step(kind, 3, 70, "bfloat16", rows={"xw": (0, 1e30)})
        yield step(kind, 3, 70, "float64", rows={"xw": (0, 1e152)})
        yield sequence(kind, 3, 4, 20, spread=1e25, mask=True)


def guarded():
    """The bound is a ratio, so it holds at any scale of the loss."""
    for kind, power in itertools.product(abi.DEFAULT_KINDS, (-80, 0, 80)):
        options = {"max_gradient_growth": 1, "loss_scale": 2.0**power}
        yield sequence(kind, 5, 6, 20, **options, mask=True, reset=True)
        yield sequence(kind, 5, 4, 40, **options, return_sequences=False, dropout=True)
    # More steps than a warp has lanes to look for a row's first unmasked one.
    yield sequence("gru", 8, 70, 4, "float64", max_gradient_growth=2, mask=True, reverse=True)


def slow_states():
    for kind, dtype in itertools.product(abi.DEFAULT_KINDS, ("bfloat16", "float16")):
        yield partial(check_slow_state, kind=kind, dtype=dtype, steps=1000)


def resident(case):
    return partial(case, recurrence="resident")


def resident_sequences():
    """Every option, in each arithmetic. No size is a whole number of tiles."""
    for dtype in ("float32", "float16", "bfloat16"):
        yield from map(resident, sequences(dtype, count=5))
    for kind in abi.DEFAULT_KINDS:
        yield resident(sequence(kind, 5, 3, 33, allow_tf32=True, mask=True, save=False))
        yield resident(sequence(kind, 5, 3, 33, allow_tf32=True, zoneout="each", reset=True))


def resident_forms():
    for dtype in ("float32", "bfloat16"):
        yield from map(resident, sequences(dtype, 2, abi.OTHER_KINDS))
    yield resident(sequence("lstm", 5, 3, 33, cell_clip=0.75))


def resident_edges():
    for case in guarded():
        if case.keywords["dtype"] != "float64" and case.keywords["loss_scale"] != 1:
            yield resident(case)
    for kind in abi.DEFAULT_KINDS:
        yield resident(sequence(kind, 3, 3, 20, spread=1e25, mask=True))
        yield resident(sequence(kind, 1, 1, 1, "float16"))
        yield resident(sequence(kind, 19, 3, 5, mask=True, reset=True, dropout=True))
        yield resident(partial(check_one_nan, kind=kind, batch=5, units=40))
    arithmetics = [("float32", False), ("float32", True), ("bfloat16", False)]
    for (dtype, tf32), scale in itertools.product(arithmetics, (1e-20, 1e20)):
        options = {"dtype": dtype, "scale": scale, "allow_tf32": tf32}
        yield resident(partial(check_scaled_weights, kind="lstm", **options))


def resident_stays():
    """More steps than a row stays at its team for, with a guard that has many to catch up on."""
    for kind, growth, reverse in [("lstm", 1, False), ("gru", 2, True), ("lstm", 30, True)]:
        options = {"mask": True, "reset": True, "normalize_carry": False, "reverse": reverse}
        yield resident(sequence(kind, 3, 70, 9, max_gradient_growth=growth, **options))
    yield from map(resident, slow_states())


def resident_widths():
    """Each kind with two units a thread, and with more than registers hold."""
    options = {"mask": True, "dropout": True, "max_gradient_growth": 1.5, "wide_state": True}
    for kind, (units, dtype) in itertools.product(
        abi.KINDS, [(513, "bfloat16"), (1025, "float16")]
    ):
        yield resident(sequence(kind, 2, 2, units, dtype, seed=1, input_offset=True, **options))
    for kind in abi.DEFAULT_KINDS:
        yield resident(sequence(kind, 2, 2, 257, seed=1, **options))


def resident_batches():
    """On a real card, these fill its blocks with teams, and its teams with rows."""
    options = {"mask": True, "reset": True, "normalize_carry": False, "max_gradient_growth": 1.5}
    sizes = [(32, 128), (128, 256), (64, 512), (40, 1024), (150, 200), (600, 100), (1100, 64)]
    dtypes = itertools.cycle(["float16", "float32", "bfloat16"])
    for (batch, units), kind in itertools.product(sizes, abi.DEFAULT_KINDS):
        yield resident(sequence(kind, batch, 3, units, next(dtypes), wide_state=True, **options))


def large_sequences():
    for kind in abi.DEFAULT_KINDS:
        yield sequence(kind, 2, 2, 520, mask=True, dropout=True, in_place=True)
    yield sequence("lstm", 8200, 2, 3, "float64", mask=True)


GROUPS = {
    **{
        f"{group.__name__}-{dtype}": list(group(dtype))
        for group in (last_axis, middle_axis, steps, sequences)
        for dtype in abi.DTYPES
    },
    **{
        group.__name__: list(group())
        for group in (
            norm_options,
            hard_rows,
            many_parts,
            empty,
            products,
            large_sequences,
            other_forms,
            layers,
            hard_cell_rows,
            guarded,
            slow_states,
        )
    },
}


RESIDENT_GROUPS = {
    group.__name__: list(group())
    for group in (
        resident_sequences,
        resident_forms,
        resident_edges,
        resident_stays,
        resident_widths,
        resident_batches,
    )
}


def run_repeatably(library, case, between=lambda: None, runs=2):
    """Checks a case against float64 `runs` times, and that all the results have the same bits."""
    results = []
    for _ in range(runs):
        try:
            results.append({name: value.tobytes() for name, value in case(library).items()})
        except (AssertionError, abi.KernelError) as error:
            raise type(error)(f"{describe(case)}: {error}") from error
        between()
    differing = [name for name in results[0] if any(r[name] != results[0][name] for r in results)]
    assert not differing, f"{describe(case)}: {differing} changed from run to run"
