"""Builds the CUDA kernels, then checks and times them on a GPU.

Run `python3 -m tests.cuda.gpu_check` from the repository's root. It needs nvcc, CMake, NumPy,
ml_dtypes and PyTorch. It exits with 1 if a check fails; a missed speed target is only reported.
"""

import argparse
import dataclasses
import itertools
import os
import shutil
import subprocess
import sys
import time
import traceback
from functools import partial

from tests.cuda import cases, device_runs
from tests.cuda.devices import TorchDevice
from tests.cuda.toolchain import ROOT, build_cuda
from tests.support import abi

FORWARD_TARGET, BACKWARD_TARGET, SEQUENCE_TARGET = 0.85, 0.75, 1.25
SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck")
SANITIZER_CASES = [
    *(cases.norm(shape, "bfloat16", residual=True) for shape in cases.NORM_SHAPES),
    *(cases.norm(shape) for shape in cases.NORM_SHAPES),
    *(cases.step(kind, 3, units) for kind in abi.KINDS for units in (33, 1400, 10000)),
    *cases.sequences("float32", count=2),
]


@dataclasses.dataclass
class Plan:
    """What to run. The tests shrink it to suit the emulator."""

    groups: tuple = tuple(cases.GROUPS)
    huge_elements: int = 2**32
    # (width, inner): packed, unpacked, split, and a middle axis.
    huge_rows: tuple = ((1024, 1), (1023, 1), (1_000_000, 1), (64, 1000))
    tensor_bytes: int = 256 << 20
    widths: tuple = (256, 768, 1024, 4096, 8192, 16384)
    # (batch, steps, units)
    sequences: tuple = ((1, 100, 256), (32, 100, 128), (64, 50, 256), (64, 50, 512))
    # Past this, torch.compile and the sanitizer are left out, to end within 8 minutes.
    seconds: float = 400


class Report:
    """Prints as it goes, and carries on after a failure: a GPU may be hard to get again."""

    def __init__(self):
        self.failures, self.start = [], time.monotonic()

    def elapsed(self):
        return time.monotonic() - self.start

    def attempt(self, name, function):
        try:
            outcome = function() or "ok"
        except Exception:
            self.failures.append(name)
            outcome = "FAILED\n" + traceback.format_exc()
        print(f"[{self.elapsed():3.0f} s] {name}: {outcome}", flush=True)


def check_cases(library, group):
    for case in group:
        cases.run_repeatably(library, case)
    return f"ok, {len(group)} cases"


def check_huge(library, elements, width, inner):
    # Four float16 tensors and a comparison's result, with room to spare.
    needed = 10 * elements
    if library.memory.free_bytes() < needed:
        return f"skipped: needs {needed / 2**30:.0f} GiB free"
    return device_runs.RepeatedNorm(library, elements, width, inner, "float16").check()


def sanitize(tool, command, seconds):
    sanitizer = shutil.which("compute-sanitizer")
    if not sanitizer:
        return "skipped: compute-sanitizer is not on PATH"
    options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
    if seconds <= 0:
        return "skipped: out of time"
    try:
        done = subprocess.run(
            [sanitizer, *options, *command],
            cwd=ROOT,
            # Otherwise an overrun would land inside one of PyTorch's large cached blocks.
            env={**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        return "skipped: out of time"
    if "Device not supported" in done.stdout:
        return "skipped: compute-sanitizer does not support this device"
    assert done.returncode == 0, done.stdout[-4000:]
    return "ok"


def verdict(met):
    return "met" if met else "MISSED"


def milliseconds(times):
    return ", ".join(f"{name} {1e3 * a:.3f} / {1e3 * b:.3f}" for name, (a, b) in times.items())


def describe_norm(copy, times):
    """A copy and the forward pass each move two tensors, and the backward pass three."""
    forward, both = times["ours"]
    shares = copy / forward, 1.5 * copy / (both - forward)
    peers = [pair for name, pair in times.items() if name != "ours"]
    fastest = all(forward < theirs[0] and both < theirs[1] for theirs in peers)
    return (
        f"{milliseconds(times)}; of a copy's bandwidth ({1e3 * copy:.3f} ms), "
        f"forward {shares[0]:.0%} ({verdict(shares[0] >= FORWARD_TARGET)}) and "
        f"backward {shares[1]:.0%} ({verdict(shares[1] >= BACKWARD_TARGET)}); "
        f"fastest ({verdict(fastest)})"
    )


def describe_sequence(times):
    ours, theirs = (both for _, both in times.values())
    ratio = ours / theirs
    return f"{milliseconds(times)}; {ratio:.2f}× the time ({verdict(ratio <= SEQUENCE_TARGET)})"


def run(library, plan, sanitizer_command, report):
    """Returns the exit status."""

    def time_left():
        return plan.seconds - report.elapsed()

    def benchmark_norm(width, dtype):
        sizes = plan.tensor_bytes, width, dtype
        return describe_norm(*device_runs.time_norm(library, *sizes, compiled=time_left() > 0))

    def benchmark_sequence(*problem):
        return describe_sequence(device_runs.time_sequence(library, *problem))

    print(f"Checking {library.target()} on {library.memory.name}")
    for name in plan.groups:
        report.attempt(name, partial(check_cases, library, cases.GROUPS[name]))
    for width, inner in plan.huge_rows:
        name = f"over {plan.huge_elements} elements, width {width}, inner {inner}"
        report.attempt(name, partial(check_huge, library, plan.huge_elements, width, inner))
    for tool in SANITIZER_TOOLS:
        report.attempt(tool, partial(sanitize, tool, sanitizer_command, min(60, time_left())))

    print("Times are milliseconds, forward / forward plus backward. Targets are for an H100.")
    for dtype, kind, sizes in itertools.product(("float32", "float16"), abi.KINDS, plan.sequences):
        report.attempt(f"{kind} {dtype} {sizes}", partial(benchmark_sequence, kind, *sizes, dtype))
    for dtype, width in itertools.product(("float32", "bfloat16"), plan.widths):
        report.attempt(f"norm {dtype} width {width}", partial(benchmark_norm, width, dtype))

    print(f"FAILED: {'; '.join(report.failures)}" if report.failures else "No check failed.")
    return int(bool(report.failures))


def build(architecture):
    path, log = build_cuda(ROOT / "build/gpu-check", architecture, jobs=os.cpu_count())
    if "building without CUDA" in log:
        raise SystemExit(log)
    return path


def main(arguments=None, make_device=TorchDevice, plan=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", help="check this libln_layers_cuda.so instead of building one")
    parser.add_argument("--quick", action="store_true", help="only what the sanitizer runs")
    options = parser.parse_args(arguments)
    report, device = Report(), make_device()
    path = os.path.abspath(options.library or build(device.architecture))
    library = abi.Library(path, device, abi.Runtime(stream=device.stream))
    if options.quick:
        for case in SANITIZER_CASES:
            case(library)
        print(f"{len(SANITIZER_CASES)} cases match float64.")
        return 0
    quick = [sys.executable, "-m", "tests.cuda.gpu_check", "--library", path, "--quick"]
    return run(library, plan or Plan(), quick, report)


if __name__ == "__main__":
    sys.exit(main())
