"""ln_sequence_prepare: the trial of the two loops, and what LN_RECURRENCE_AUTO makes of it.

The emulator's clock counts launches, so a test decides which loop is faster. test_emulator.py has
the trials of a faulty kernel.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import pytest

from tests.cuda import cases
from tests.cuda.emulated import CheckFailedError, Emulator
from tests.cuda.test_kernels import has_real_cublas
from tests.cuda.test_resident import count_loops
from tests.support import abi

AUTO = cases.sequence("gru", 3, 8, 20, recurrence="auto")
RESIDENT, STEPWISE = (2, 0), (0, 16)


def problem(kind="gru", dtype="float32", recurrence="auto", **changes):
    """By default, of AUTO's class."""
    return {
        "kind": abi.KINDS.index(kind),
        "dtype": list(abi.DTYPES).index(dtype),
        "recurrence": abi.RECURRENCES.index(recurrence),
        **{"batch": 2, "steps": 100, "units": 20, **changes},
    }


def prepare(library, fields, with_memory=True):
    """Returns whether it ran a trial, which waits for the stream."""
    size = library.prepare(abi.CellProblem(**fields), with_memory)
    assert size or not library.settings.waits
    return library.settings.waits > 0


def report(library):
    return library.c.ln_recurrence_report().decode()


def with_variable(library, value, function, *arguments):
    with mock.patch.dict(os.environ, LN_LAYERS_RECURRENCE=value):
        return function(library, *arguments)


def handles(library):
    return library.cublas.handles


@pytest.fixture
def fresh(emulator_build):
    """A process that has had no trial."""
    with Emulator(emulator_build) as emulator:
        yield emulator


def test_the_faster_loop_wins_for_its_class_alone(fresh):
    assert fresh.run(report) == ""
    assert fresh.run(prepare, problem()) == 1
    assert fresh.run(prepare, problem(batch=8, steps=9, reverse=1)) == 0
    assert fresh.run(count_loops, AUTO) == RESIDENT

    fresh.run(prepare, problem(allow_tf32=1), cooperative_cost=64)
    assert fresh.run(count_loops, partial(AUTO, allow_tf32=True)) == STEPWISE
    assert fresh.run(report).splitlines() == [
        "GPU 0, gru, float32, 20 units, batch 1 to 8: "
        "forward resident (0.0 us a step resident, 1.0 stepwise), "
        "backward resident (0.1 us a step resident, 1.1 stepwise)",
        "GPU 0, gru, float32 with TF32, 20 units, batch 1 to 8: "
        "forward stepwise (2.0 us a step resident, 1.0 stepwise), "
        "backward stepwise (2.0 us a step resident, 1.1 stepwise)",
    ]
    for sizes in [(3, 7, 20), (3, 8, 21), (3, 8, 20, "float16")]:
        assert fresh.run(count_loops, cases.sequence("gru", *sizes, recurrence="auto"))[0] == 0
    assert fresh.printed() == ""


def test_a_crowded_card_is_not_taken_for_a_fault(fresh):
    """The delay is beyond the emulator's bound on a trial's waits."""
    fresh.run(
        prepare, problem(batch=1, units=160, dtype="float16"), crowded=2000, multiprocessors=4
    )
    assert (fresh.run(report).count("ward resident ("), fresh.printed()) == (2, "")


def test_sound_loops_agree_in_every_arithmetic(fresh):
    classes = [problem("lstm", dtype, units=40) for dtype in ("float32", "float16", "bfloat16")]
    classes += [problem("lstm", allow_tf32=1, units=40), problem("gru", "bfloat16", units=40)]
    classes += [problem("lstm", "bfloat16", units=units, batch=1) for units in (1, 2)]
    for fields in classes:
        fresh.run(prepare, fields)
    assert fresh.run(report).count("ward resident (") == 2 * len(classes), fresh.run(report)


def test_what_cannot_be_resident_is_reported_with_no_trial(fresh):
    for fields, settings, reason in [
        (problem(dtype="float64"), {}, "the dtype is float64"),
        (problem(units=500), {}, "the weights do not fit on chip"),
        (problem(batch=5000), {}, "the batch is too large to gain"),
        (problem(), {"architecture": 75}, "the card, or the build, is older than sm_80"),
        (problem(units=8), {"cooperative": 0}, "the card has no cooperative launch"),
    ]:
        assert fresh.run(prepare, fields, **settings) == 0
        assert f"forward stepwise ({reason}), backward stepwise ({reason})" in fresh.run(report)
    assert fresh.printed() == ""


def test_a_refused_launch_is_reported_with_its_error(fresh):
    fresh.run(prepare, problem(), cooperative=-1)
    reason = "the cooperative launch failed with cudaErrorCooperativeLaunchTooLarge"
    assert f"forward stepwise ({reason}), backward stepwise ({reason})" in fresh.run(report)


def test_a_full_card_means_stepwise_for_good(fresh):
    assert fresh.run(prepare, problem(), False) == 0
    assert "forward stepwise (the card was too full for a trial)" in fresh.run(report)
    assert [fresh.run(prepare, problem()) for _ in range(4)] == [0] * 4
    assert fresh.run(count_loops, AUTO) == STEPWISE


def test_no_later_trial_changes_the_loop_of_a_call(fresh):
    """As when a graph is captured before any trial could run."""
    assert fresh.run(prepare, problem(), capturing=1) == 0
    assert fresh.run(count_loops, AUTO) == STEPWISE
    assert fresh.run(prepare, problem()) == 0
    assert fresh.run(count_loops, AUTO) == STEPWISE
    assert "forward stepwise (it was run or captured before any trial)" in fresh.run(report)


def test_no_timing_has_a_say_in_a_repeatable_call(fresh):
    repeatable = partial(AUTO, recurrence="repeatable")
    assert fresh.run(prepare, problem(recurrence="repeatable")) == 0
    assert (fresh.run(handles), fresh.run(count_loops, repeatable)) == (1, STEPWISE)
    assert fresh.run(prepare, problem()) == 1
    assert fresh.run(count_loops, AUTO) == RESIDENT
    for value, loops in [("auto", STEPWISE), ("stepwise", STEPWISE), ("resident", RESIDENT)]:
        assert fresh.run(with_variable, value, count_loops, repeatable) == loops


def test_a_device_error_is_returned_and_not_remembered(fresh):
    with pytest.raises(CheckFailedError, match=r"status 3: .*cudaErrorNoKernelImageForDevice"):
        fresh.run(prepare, problem(), failing_launch=1)
    assert fresh.run(prepare, problem()) == 1


def test_a_capture_of_this_stream_defers_it_and_of_another_does_not(fresh):
    assert fresh.run(prepare, problem(), capturing=1) == 0
    assert (fresh.run(handles), fresh.run(report)) == (0, "")
    assert fresh.run(prepare, problem(), capturing=2) == 1
    assert fresh.run(count_loops, AUTO) == RESIDENT


def test_the_variable_does_not_override_a_named_loop(fresh):
    assert fresh.run(with_variable, "resident", prepare, problem()) == 0
    assert fresh.run(handles) == 1
    assert fresh.run(with_variable, "resident", count_loops, AUTO) == RESIDENT
    stepwise = partial(AUTO, recurrence="stepwise")
    assert fresh.run(with_variable, "resident", count_loops, stepwise) == STEPWISE
    assert fresh.run(with_variable, "auto", prepare, problem()) == 1
    assert fresh.run(with_variable, "stepwise", count_loops, AUTO) == STEPWISE
    assert fresh.run(with_variable, "", count_loops, AUTO) == RESIDENT
    for call in [(prepare, problem()), (count_loops, AUTO)]:
        with pytest.raises(CheckFailedError, match=r"status 1: LN_LAYERS_RECURRENCE .* got 'fast'"):
            fresh.run(with_variable, "fast", *call)


def prepare_on_two_devices_at_once(library):
    def work(task):
        library.c.emulator_device()[0] = 1 + task % 2
        library.prepare(abi.CellProblem(**problem(units=4, batch=1)))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    return library.cublas.handles


def test_each_device_that_is_used_gets_one_trial(fresh):
    assert fresh.run(prepare_on_two_devices_at_once) == 2
    assert [line[:5] for line in fresh.run(report).splitlines()] == ["GPU 1", "GPU 2"]


def test_missing_cublas_is_an_error(emulator_build):
    with Emulator(emulator_build, cublas=False) as bare:
        if bare.run(has_real_cublas):
            pytest.skip("cuBLAS is installed")
        with pytest.raises(CheckFailedError, match="status 3: sequences need cuBLAS"):
            bare.run(prepare, problem(recurrence="stepwise"))
