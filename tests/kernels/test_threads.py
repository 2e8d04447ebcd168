"""How the CPU kernels share their work: the same bits on any pool, and plans for many cores."""

import functools
import itertools
import subprocess

import numpy as np
import pytest

from tests.kernels import pools
from tests.kernels.conftest import ROOT
from tests.support import abi
from tests.support.abi_checks import (
    CellTensors,
    check_matmul,
    check_norm,
    check_sequence,
    check_step,
)

# Wide weights and few rows, so that teams share the columns.
FOR_TEAMS = [
    functools.partial(check_sequence, kind="lstm", batch=1, steps=3, units=300),
    functools.partial(check_sequence, kind="gru", batch=3, steps=18, units=330, mask=True),
    functools.partial(
        check_sequence,
        **{"kind": "lstm", "batch": 5, "steps": 4, "units": 260, "dtype": "bfloat16"},
        **{"reset": True, "dropout": True, "zoneout": "each", "max_gradient_growth": 2},
    ),
    functools.partial(check_sequence, kind="lstm", batch=2, steps=9, units=300, features=70),
    functools.partial(
        check_sequence,
        **{"kind": "lstm_sum", "batch": 9, "steps": 30, "units": 150, "dtype": "bfloat16"},
        **{"features": 50, "projection": 90, "mask": True, "compact": True, "reset": True},
    ),
]
CASES = [
    functools.partial(
        check_sequence, kind="gru", batch=70, steps=12, units=40, features=33, mask=True
    ),
    functools.partial(check_sequence, kind="lstm", batch=24, steps=12, units=64, features=64),
    *(functools.partial(check_norm, shape=s) for s in [(30001, 10, 1), (700, 1000, 1)]),
    *(functools.partial(check_norm, shape=s) for s in [(5, 100001, 1), (7, 40, 2500)]),
    functools.partial(check_step, kind="lstm", batch=300, units=100),
    functools.partial(check_sequence, kind="lstm", batch=37, steps=5, units=70, mask=True),
    functools.partial(check_sequence, kind="gru", batch=200, steps=3, units=70),
    *FOR_TEAMS,
    *(
        functools.partial(check_matmul, form=form, rows=rows, depth=depth, columns=630, live=0.8)
        for form, (rows, depth) in itertools.product(abi.FORMS, [(9, 1100), (700, 150)])
    ),
]


def describe(case):
    return "-".join([case.func.__name__, *map(str, list(case.keywords.values())[:2])])


def assert_same_bits(case, library, settings):
    alone = case(library)
    for threads, run in settings:
        pooled = pools.pooled(library, threads, run)
        for name, value in case(pooled).items():
            assert value.tobytes() == alone[name].tobytes(), f"{name} with {threads} threads"
        assert 1 < max(pooled.counts) <= threads


@pytest.mark.parametrize("case", CASES, ids=describe)
def test_thread_count_changes_no_bit(library, case):
    assert_same_bits(case, library, [(threads, pools.together) for threads in (2, 3, 7)])


@pytest.mark.parametrize("case", FOR_TEAMS, ids=describe)
def test_a_busy_pool_does_not_stop_a_team(open_library, case):
    settings = itertools.product((2, 16), (pools.one_by_one, pools.two_at_a_time))
    assert_same_bits(case, open_library("")[0], settings)


@pytest.mark.parametrize("batch", [1, 6, 70])
def test_one_to_64_threads_give_the_same_bits(open_library, batch):
    library, units, steps = open_library("")[0], 512, 600 // (batch + 8)
    t = CellTensors(library, "float32", 0, 0)
    problem = t.set_up("lstm", batch, units, True, True, None, 1e-3)
    problem.steps = steps
    t.random("xw", (batch, steps, 4 * units))
    t.random("recurrent_kernel", (units, 4 * units))
    t.output_states("new_")
    results, most = set(), []
    for threads in range(1, 65):
        t.library = pools.pooled(library, threads, pools.two_at_a_time)
        t.output("y", (batch, units))
        t.call("sequence_forward", problem)
        results.add(t.buffers["y"].tobytes())
        most.append(t.library.counts[-1] if t.library.counts else 1)
    assert len(results) == 1
    assert np.isfinite(t.buffers["y"]).all()
    assert most[:2] == [1, 2]
    assert most[-1] >= 8


def test_plans_for_one_to_64_threads(tmp_path):
    program = tmp_path / "print_plans"
    source = ROOT / "tests/kernels/print_plans.cc"
    subprocess.run(["c++", "-std=c++17", f"-I{ROOT}", source, "-o", program], check=True)
    batches, widths = (1, 2, 8, 33, 64, 1000, 5000), (8, 128, 512, 1024, 2048)
    cases = list(itertools.product(batches, widths, range(1, 65)))
    text = "".join(f"{batch} {units} {threads}\n" for batch, units, threads in cases)
    lines = subprocess.check_output([program], input=text, text=True).splitlines()
    plans = {case: tuple(map(int, line.split())) for case, line in zip(cases, lines, strict=True)}
    for (batch, units, threads), (stripes, team, _, *backward) in plans.items():
        assert 1 <= stripes <= batch
        assert team == 1 or stripes * team <= threads
        assert 2 * stripes * team >= threads, "most of the threads would idle"
        assert backward == list(plans[batch, units, 1][3:]), "the sums would depend on the threads"
    assert plans[1, 512, 2][:3] == plans[1, 1024, 2][:3] == (1, 2, True)
    assert plans[1, 128, 64][:3] == (1, 64, False)
    assert plans[64, 128, 2][:2] == (2, 1)
    assert plans[8, 128, 2][3] == 2, "a team is slower than two stripes"
    assert plans[33, 1024, 64][2]
