"""The resident kernel, emulated with its blocks running together, against float64."""

import ctypes
import itertools
import os
from unittest import mock

import numpy as np
import pytest

from tests.cuda import cases
from tests.cuda.test_kernels import in_every_order
from tests.support import abi


def card(multiprocessors, kilobytes):
    return {"multiprocessors": multiprocessors, "max_shared_bytes": kilobytes << 10}


CARDS = {
    "H100": card(132, 227),
    "A100": card(108, 163),
    "L4": card(58, 99),
    "RTX 3060": card(28, 99),
}


def run_resident(library, group, orders=3):
    """Checks each case, and that every call took the resident loop. Returns how many did."""
    products = library.cublas.products
    for case in group:
        if orders == 3:
            in_every_order(library, [case])
        else:
            library.settings.order = 2
            cases.run_repeatably(library, case, runs=orders)
        assert library.cublas.products == products, f"{cases.describe(case)} ran stepwise"
    settings = library.settings
    assert settings.waits == 0
    return settings.cooperative_launches


@pytest.mark.parametrize(
    ("group", "multiprocessors"),
    [
        ("resident_sequences", 4),
        ("resident_forms", 4),
        ("resident_edges", 5),
        ("resident_stays", 2),
    ],
)
def test_matches_float64_with_the_same_bits_in_every_order(emulator, group, multiprocessors):
    """So few multiprocessors that a block has both roles, and several teams."""
    group = cases.RESIDENT_GROUPS[group]
    assert emulator.run(run_resident, group, multiprocessors=multiprocessors) >= 3 * len(group)


@pytest.mark.parametrize("name", CARDS)
def test_real_cards_limits_under_random_schedules(emulator, name):
    dtype = ("float16", "float32", "bfloat16", "float32")[list(CARDS).index(name)]
    options = {"mask": True, "reset": True, "dropout": True, "max_gradient_growth": 1.5}
    group = [
        cases.resident(cases.sequence("lstm", 5, 4, 70, dtype, **options)),
        cases.resident(cases.sequence("gru", 11, 3, 40, dtype, reverse=True, **options)),
    ]
    assert emulator.run(run_resident, group, 2, **CARDS[name]) == 8


@pytest.mark.parametrize(
    ("case", "name"),
    list(
        zip(
            cases.RESIDENT_GROUPS["resident_widths"],
            itertools.cycle(["L4", "A100", "RTX 3060", "H100"]),
        )
    ),
    ids=lambda value: value if isinstance(value, str) else value.keywords["kind"],
)
@pytest.mark.sampled(4)
def test_wide_rows(emulator, case, name):
    assert emulator.run(run_resident, [case], 1, **CARDS[name]) == 2


@pytest.mark.parametrize("kind", abi.KINDS)
def test_a_group_with_more_rows_than_a_tile(emulator, kind):
    """The card holds one copy of the weights, and a team has several rows."""
    case = cases.resident(cases.sequence(kind, 19, 3, 140, mask=True, dropout=True))
    assert emulator.run(run_resident, [case], **card(5, 99)) == 6


@pytest.mark.parametrize("kind", abi.DEFAULT_KINDS)
def test_a_block_with_its_own_mailboxes_and_more_rows_than_teams(emulator, kind):
    case = cases.resident(cases.sequence(kind, 19, 3, 70, "float16", mask=True, reset=True))
    assert emulator.run(run_resident, [case], multiprocessors=1) == 6


def count_loops(library, case):
    """How many calls ran resident, and how many products the others made."""
    products = library.cublas.products
    case(library)
    return library.settings.cooperative_launches, library.cublas.products - products


@pytest.mark.parametrize(
    ("sizes", "settings", "expected"),
    [
        ((3, 2, 40), {}, (2, 0)),
        ((3, 2, 40, "float64"), {}, (0, 4)),
        ((3, 2, 40), {"architecture": 75}, (0, 4)),
        ((3, 2, 40), {"cooperative": 0}, (0, 4)),
        ((3, 2, 40), {"cooperative": -1}, (0, 4)),
        ((3, 2, 40), {"failing_launch": 1}, (1, 2)),
        ((3, 2, 200), {}, (0, 4)),
        ((140, 2, 40), {}, (0, 4)),
        ((2, 2, 600, "float16"), card(30, 40), (1, 2)),
        ((3, 0, 40), {}, (0, 0)),
        ((0, 2, 40), {}, (0, 0)),
    ],
    ids=[
        "it fits",
        "float64",
        "sm_75",
        "no cooperative launch",
        "a refused launch",
        "only backward is launched",
        "too many weights",
        "too many rows",
        "only forward fits",
        "no steps",
        "no rows",
    ],
)
def test_what_cannot_be_resident_runs_stepwise(emulator, sizes, settings, expected):
    case = cases.resident(cases.sequence("lstm", *sizes, dropout=True, in_place=True))
    assert emulator.run(count_loops, case, **settings) == expected


def last_loop(library, case):
    case(library)
    return library.last_loop()


@pytest.mark.parametrize(
    ("options", "settings", "expected"),
    [
        ({}, {}, "resident"),
        ({"recurrence": "stepwise"}, {}, "stepwise"),
        ({"dtype": "float64"}, {}, "stepwise (the dtype is float64)"),
        ({}, {"architecture": 75}, "stepwise (the card, or the build, is older than sm_80)"),
        (
            {},
            {"cooperative": -1},
            "stepwise (the cooperative launch failed with cudaErrorCooperativeLaunchTooLarge)",
        ),
    ],
)
def test_the_library_says_which_loop_ran(emulator, options, settings, expected):
    case = cases.sequence("gru", 2, 2, 8, **{"recurrence": "resident", **options})
    assert emulator.run(last_loop, case, **settings) == expected


@pytest.mark.parametrize("order", [0, 2])
def test_a_block_that_other_work_keeps_off_the_card_is_waited_for(emulator, order):
    """The delay is several times the emulator's bound on any other wait."""
    case = cases.resident(cases.sequence("lstm", 1, 2, 200, "float16"))
    assert emulator.run(count_loops, case, crowded=20000, multiprocessors=4, order=order) == (2, 0)


def with_each_call_replayed(library, case):
    """The second replay finds the workspace as the first left it, which had other weights."""
    enter, replays = library.enter, []

    def capture_and_replay(name, problem, tensors, runtime):
        library.settings.capturing = 1
        status = enter(name, problem, tensors, runtime)
        library.settings.capturing = 0
        weights = np.ctypeslib.as_array(
            (ctypes.c_float * 160).from_address(tensors.recurrent_kernel)
        )
        for keep in (1, 0):
            weights *= -1
            library.c.emulator_replay(keep)
            replays.append(library.settings.microseconds)
        return status

    library.enter = capture_and_replay
    try:
        return case(library), replays
    finally:
        del library.enter


def test_a_captured_graph_can_be_replayed(emulator):
    case = cases.resident(cases.sequence("lstm", 3, 1, 40, max_gradient_growth=1.5))
    replayed, launches = emulator.run(with_each_call_replayed, case, order=2, multiprocessors=9)
    assert launches == [1, 2, 4, 6]
    direct = emulator.run(case, multiprocessors=9)
    assert [name for name in direct if direct[name].tobytes() != replayed[name].tobytes()] == []


def with_tf32_vetoed(library, case):
    with mock.patch.dict(os.environ, NVIDIA_TF32_OVERRIDE="0"):
        return case(library)


@pytest.mark.parametrize("recurrence", ["stepwise", "resident"])
def test_both_loops_follow_the_tf32_switch(emulator, recurrence):
    full, fast = (
        cases.sequence("gru", 3, 2, 40, allow_tf32=allow, recurrence=recurrence)
        for allow in (False, True)
    )
    exact, rounded = emulator.run(full), emulator.run(fast)
    vetoed = emulator.run(with_tf32_vetoed, fast)
    for name in ("y", "dh"):
        assert abs(exact[name] - rounded[name]).max() > 1e-5
        np.testing.assert_array_equal(vetoed[name], exact[name])
