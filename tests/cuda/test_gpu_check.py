"""gpu_check's own logic, run against the emulated build so that it wastes no time on a GPU."""

import contextlib
import io
import json
import os
import sys
from functools import partial
from importlib.util import find_spec
from unittest import mock

import pytest

from tests.cuda import cases, gpu_check
from tests.cuda.device_runs import RepeatedNorm
from tests.cuda.devices import NumpyDevice, TorchDevice
from tests.cuda.emulated import CheckFailedError, Emulator
from tests.cuda.report import show
from tests.support import abi

SMALL = gpu_check.Plan(
    groups=("steps-bfloat16",),
    resident_groups=("few",),
    huge_elements=2**15,
    huge_rows=((64, 1), (8, 30)),
    tensor_bytes=2**16,
    widths=(256,),
    norm_shapes=((10, 100),),
    sequences=((2, 8, 16),),
    backends=("absent",),
    seconds=0,
)


def run_main(library, make_device, *options):
    few = cases.RESIDENT_GROUPS["resident_sequences"][:2]
    with (
        contextlib.redirect_stdout(io.StringIO()) as printed,
        mock.patch.dict(cases.RESIDENT_GROUPS, few=few),
        mock.patch.dict(cases.GROUPS, {"steps-bfloat16": cases.GROUPS["steps-bfloat16"][:3]}),
    ):
        status = gpu_check.main(["--library", library.c._name, *options], make_device, SMALL)
    return status, printed.getvalue()


@pytest.mark.parametrize("peer", ["NumPy", "PyTorch"])
def test_a_whole_run(emulator_build, tmp_path, peer):
    if peer == "PyTorch" and (not find_spec("torch") or find_spec("nvidia")):
        pytest.skip("needs a CPU build of PyTorch, which loads no cuBLAS of its own")
    device = NumpyDevice if peer == "NumPy" else partial(TorchDevice, "cpu")
    with Emulator(emulator_build) as fresh:
        status, printed = fresh.run(run_main, device, f"--output={tmp_path}/out", stream=None)
    assert status == 0, printed
    for line in [
        "few: ok, 2 cases",
        "inner 30: ok",
        "in a graph: ok",
        "racecheck: skipped",
        "absent is not installed",
    ]:
        assert line in printed
    assert printed.count(f", {peer} ") == 7
    assert printed.endswith("No check failed.\n")

    table = (tmp_path / "out.md").read_text()
    assert table.count(f"| name | stepwise | resident | auto | {peer} | ratio |") == 2
    assert "| GPU 0, lstm, float32 with TF32, 16 units, batch 1 to 8 | forward resident" in table
    sections = json.loads((tmp_path / "out.json").read_text())["sections"]
    row = sections["Sequences in float16, ms forward / forward plus backward"][1]
    assert row["name"] == "gru float16 2×8×16"
    assert row["ratio"] == pytest.approx(row["auto"][1] / row[peer][1])


def test_the_run_that_the_sanitizer_wraps(emulator):
    status, printed = emulator.run(run_main, NumpyDevice, "--quick", stream=None)
    assert (status, printed) == (0, f"{len(gpu_check.SANITIZER_CASES)} cases match float64.\n")


def test_a_failure_sets_the_status_and_the_run_goes_on(emulator, tmp_path):
    output = f"--output={tmp_path}/out"
    status, printed = emulator.run(run_main, NumpyDevice, output, stream=None, failing_launch=1)
    assert status == 1
    assert "cudaErrorNoKernelImageForDevice" in printed
    assert "norm bfloat16 width 256: ours" in printed
    assert printed.endswith("FAILED: steps-bfloat16\n")
    assert json.loads((tmp_path / "out.json").read_text())["failures"] == ["steps-bfloat16"]


def spoil_the_last_element(library):
    t = RepeatedNorm(abi.Library(library.c._name, NumpyDevice()), 2**14, 64, 1, "float32")
    backward = t.backward

    def spoiled():
        backward()
        t.buffers["dx"][-1, -1] += 1

    t.backward = spoiled
    t.check()


def test_the_huge_check_sees_the_last_element(emulator):
    with pytest.raises(CheckFailedError, match="dx differs between equal rows"):
        emulator.run(spoil_the_last_element, stream=None)


def test_the_huge_check_says_when_memory_is_short():
    library = abi.Library.__new__(abi.Library)
    library.memory = NumpyDevice()
    assert gpu_check.check_huge(library, 2**32, 1024, 1) == "skipped: needs 40 GiB free"


def test_the_norms_targets_are_judged_by_bytes_moved():
    def judged(copy, times):
        row = gpu_check.norm_row(copy, times)
        return [show(row[name]) for name in ("share of its bandwidth", "targets", "fastest")]

    times = {"ours": [1.0, 3.0], "peer": [1.1, 3.1]}
    assert judged(0.9, times) == ["0.900 / 0.675", "met / MISSED", "met"]
    times = {"ours": [1.0, 2.5], "a": [2, 4], "b": [0.9, 3]}
    assert judged(0.8, times) == ["0.800 / 0.800", "MISSED / met", "MISSED"]


def test_the_sequences_targets_are_a_mean_and_a_worst_case():
    assert gpu_check.sequence_summary([0.5, 1.6])["targets"] == [True, False]
    assert gpu_check.sequence_summary([0.8, 1.4])["targets"] == [False, True]


def test_a_trial_that_found_a_fault_is_a_failure():
    with pytest.raises(AssertionError, match="disagree"):
        gpu_check.judge_trial("forward stepwise (the two loops disagree by 0.9 of the result)")


def test_the_sanitizers_outcomes(tmp_path, monkeypatch):
    def sanitize(code, seconds=30):
        return gpu_check.sanitize("memcheck", [sys.executable, "-c", code], seconds)

    monkeypatch.setenv("PATH", str(tmp_path))
    assert sanitize("") == "skipped: compute-sanitizer is not on PATH"
    # It drops its six options and runs the rest.
    (tmp_path / "compute-sanitizer").write_text('#!/bin/sh\nshift 6\nexec "$@"\n')
    os.chmod(tmp_path / "compute-sanitizer", 0o755)
    assert sanitize("") == "ok"
    assert "does not support" in sanitize("exit('Error: Device not supported')")
    assert sanitize("import time; time.sleep(9)", seconds=0.1) == "skipped: out of time"
    with pytest.raises(AssertionError, match="Invalid __global__ write"):
        sanitize("exit('Invalid __global__ write of size 4 bytes')")
