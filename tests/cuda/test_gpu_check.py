"""gpu_check's own logic, run against the emulated build so that it wastes no time on a GPU."""

import contextlib
import dataclasses
import io
import json
import os
import re
import shutil
import sys
from functools import partial
from importlib.util import find_spec
from unittest import mock

import pytest

from tests.cuda import cases, crowding, gpu_check, loops
from tests.cuda.device_runs import RepeatedNorm
from tests.cuda.devices import NumpyDevice, TorchDevice
from tests.cuda.emulated import CheckFailedError, Emulator
from tests.cuda.report import show
from tests.cuda.toolchain import run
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
    loops=(("lstm", 2, 3, 16, "float16"),),
    backends=("absent",),
    module_seconds=0,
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
@pytest.mark.slow
def test_a_whole_run(emulator_build, tmp_path, peer):
    if peer == "PyTorch" and (not find_spec("torch") or find_spec("nvidia")):
        pytest.skip("needs a CPU build of PyTorch, which loads no cuBLAS of its own")
    device = NumpyDevice if peer == "NumPy" else partial(TorchDevice, "cpu")
    with Emulator(emulator_build) as fresh:
        status, printed = fresh.run(run_main, device, f"--output={tmp_path}/out", stream=None)
    assert status == 0, printed
    for line in [
        "few: ok, 2 cases, 8 calls resident\n",
        "inner 30: ok",
        "in a graph: ok, resident / resident",
        "on another stream: ok, resident / resident",
        "lstm float16 2×16: no mask",
        "racecheck: skipped",
        "absent is not installed",
    ]:
        assert line in printed
    assert printed.count(f", {peer} ") == 7
    assert "FAILED" not in printed
    assert re.search(r"SKIPPED, and so not checked: .*racecheck.*\n$", printed)

    table = (tmp_path / "out.md").read_text()
    columns = f"| name | stepwise | resident | auto | {peer} | ratio | resident ran | auto ran |"
    assert table.count(columns) == 2
    assert "| GPU 0, lstm, float32 with TF32, 16 units, batch 1 to 8 | forward resident" in table
    sections = json.loads((tmp_path / "out.json").read_text())["sections"]
    row = sections["Sequences in float16, ms forward / forward plus backward"][1]
    assert row["name"] == "gru float16 2×8×16"
    assert row["ratio"] == pytest.approx(row["auto"][1] / row[peer][1])
    assert row["resident ran"] == row["auto ran"] == ["resident", "resident"]


def run_on_card(emulator_build, tmp_path, card, **settings):
    """Returns the report."""
    device = partial(NumpyDevice, card)
    with Emulator(emulator_build) as fresh:
        status, _ = fresh.run(run_main, device, f"--output={tmp_path}/out", stream=None, **settings)
    report = json.loads((tmp_path / "out.json").read_text())
    assert status == bool(report["failures"])
    return report


@pytest.mark.slow
def test_a_t4_passes_and_nothing_is_called_resident(emulator_build, tmp_path):
    t4 = {"architecture": 75, "multiprocessors": 40, "max_shared_bytes": 64 << 10}
    report = run_on_card(emulator_build, tmp_path, "75", **t4)
    assert report["failures"] == []
    stepwise = f"stepwise ({loops.TOO_OLD})"
    few, _, crowded = report["sections"]["The resident kernel against float64"]
    assert few["outcome"] == f"ok, 2 cases, 8 calls {stepwise}"
    assert crowded["outcome"] == f"skipped: it runs {stepwise}"
    row = report["sections"]["Sequences in float16, ms forward / forward plus backward"][0]
    assert ("resident" in row, row["resident ran"]) == (False, [stepwise] * 2)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"cooperative": -1}, "cudaErrorCooperativeLaunchTooLarge"), ({"architecture": 75}, "sm_80")],
    ids=["a refused launch", "an old build on a new card"],
)
@pytest.mark.slow
def test_a_refusal_without_cause_fails_the_run(emulator_build, tmp_path, settings, reason):
    report = run_on_card(emulator_build, tmp_path, "80", **settings)
    assert {"few", "in a graph", "gru float16 2×8×16"} <= set(report["failures"])
    assert reason in report["sections"]["The resident kernel against float64"][0]["outcome"]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc on PATH")
def test_the_long_kernel_assembles(tmp_path):
    (tmp_path / "spin.ptx").write_bytes(crowding.PTX)
    run(["nvcc", "-arch=sm_80", "-cubin", tmp_path / "spin.ptx", "-o", tmp_path / "spin.cubin"])
    assert b".text.spin" in (tmp_path / "spin.cubin").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("backend", gpu_check.Plan.backends)
def test_fit_is_timed_with_and_without_masks_or_skipped(backend, monkeypatch):
    def fit(device):
        options = ("device", device), ("sizes", (4, 6, 8)), ("updates", 2)
        return gpu_check.fit_on(backend, None, dataclasses.replace(SMALL, fit=options))

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert fit("cuda") == f"skipped: this build of {backend} does not run on cuda"
    rows = fit("cpu")
    kinds, masks = ("norm", "lstm", "gru"), ("unmasked", "masked")
    assert list(rows) == [f"{kind}, {mask}" for kind in kinds for mask in masks]
    assert all(row["ratio"] == pytest.approx(row["ours"] / row["Keras"]) for row in rows.values())


def test_a_framework_below_our_floor_is_not_tried(monkeypatch):
    monkeypatch.setattr("importlib.metadata.packages_distributions", lambda: {"keras": ["keras"]})
    assert gpu_check.unusable("keras") is None
    monkeypatch.setattr("importlib.metadata.version", lambda _: "3.8.0+local")
    assert gpu_check.unusable("keras").startswith("keras is 3.8.0+local, and ln-layers needs 3.")


def test_the_run_that_the_sanitizer_wraps(emulator):
    status, printed = emulator.run(run_main, NumpyDevice, "--quick", stream=None)
    assert (status, printed) == (0, f"{len(gpu_check.SANITIZER_CASES)} cases match float64.\n")


def test_a_failure_sets_the_status_and_the_run_goes_on(emulator, tmp_path):
    output = f"--output={tmp_path}/out"
    status, printed = emulator.run(run_main, NumpyDevice, output, stream=None, failing_launch=1)
    assert status == 1
    assert "cudaErrorNoKernelImageForDevice" in printed
    assert "norm bfloat16 width 256: ours" in printed
    assert "\nFAILED: steps-bfloat16\n" in printed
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


@pytest.mark.parametrize(
    "reason",
    [
        "the two loops disagree by 0.9 of the result",
        "the resident kernel's blocks waited for each other in vain",
        "the card cannot hold all of the blocks",
        "the card was too full for a trial",
    ],
)
def test_a_trial_that_went_wrong_is_a_failure(reason):
    lost = "forward stepwise (2.0 us a step resident, 1.0 stepwise)"
    assert loops.judged(lost, NumpyDevice()) == lost
    with pytest.raises(AssertionError, match=reason):
        loops.judged(f"{lost}, backward stepwise ({reason})", NumpyDevice())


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
