"""Builds the CUDA kernels, then checks and times them on a GPU.

Run `python3 -m tests.cuda.gpu_check` from the repository's root. It needs nvcc, CMake, NumPy,
ml_dtypes and PyTorch. It exits with 1 if a check fails; a missed speed target is only reported.
Its tables and JSON go to build/gpu-check.md and build/gpu-check.json.
"""

import argparse
import dataclasses
import importlib.util
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.cuda import cases, device_runs
from tests.cuda.devices import TorchDevice
from tests.cuda.report import Report
from tests.cuda.toolchain import ROOT, build_cuda
from tests.support import abi

# Shares of a copy's bandwidth; then multiples of cuDNN's time, as a geometric mean and at worst.
FORWARD_TARGET, BACKWARD_TARGET = 0.85, 0.75
MEAN_TARGET, WORST_TARGET = 1, 1.5
SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck")
SANITIZER_CASES = [
    *(cases.norm(shape, "bfloat16", residual=True) for shape in cases.NORM_SHAPES),
    *(cases.norm(shape) for shape in cases.NORM_SHAPES),
    *(cases.step(kind, 3, units) for kind in abi.KINDS for units in (33, 1400, 10000)),
    *cases.sequences("float32", count=2),
    *map(cases.resident, cases.sequences("float16", count=2)),
]


@dataclasses.dataclass
class Plan:
    """What to run. The tests shrink it to suit the emulator."""

    groups: tuple = tuple(cases.GROUPS)
    resident_groups: tuple = tuple(cases.RESIDENT_GROUPS)
    huge_elements: int = 2**32
    # (width, inner): packed, unpacked, split, and a middle axis.
    huge_rows: tuple = ((1024, 1), (1023, 1), (1_000_000, 1), (64, 1000))
    tensor_bytes: int = 256 << 20
    widths: tuple = (256, 768, 1024, 4096, 8192, 16384)
    # (rows, width)
    norm_shapes: tuple = tuple((10**power, 10 ** (8 - power)) for power in range(1, 8))
    # (batch, steps, units)
    sequences: tuple = (
        (1, 100, 256),
        (32, 100, 128),
        (64, 50, 256),
        (64, 50, 512),
        (128, 100, 256),
        (16, 1024, 768),
        (64, 200, 1024),
    )
    # For `fit`: the backends to look for, the device that they must use, a shape, and the updates.
    backends: tuple = ("tensorflow", "jax", "torch")
    fit: tuple = (("device", "cuda"), ("sizes", (32, 50, 256)), ("updates", 10))
    # Past this, torch.compile and the sanitizer are left out.
    seconds: float = 400


@dataclasses.dataclass
class Run:
    """What each of SECTIONS is given."""

    library: abi.Library
    plan: Plan
    report: Report
    sanitizer_command: list

    def time_left(self):
        return self.plan.seconds - self.report.elapsed()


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


def milliseconds(times):
    return {name: [1e3 * seconds for seconds in pair] for name, pair in times.items()}


def norm_row(copy, times, judged=True):
    """A copy and the forward pass each move two tensors, and the backward pass three."""
    forward, both = times["ours"]
    shares = [copy / forward, 1.5 * copy / (both - forward)]
    row = {**milliseconds(times), "copy": 1e3 * copy, "share of its bandwidth": shares}
    if judged:
        peers = [pair for name, pair in times.items() if name != "ours"]
        row["targets"] = [shares[0] >= FORWARD_TARGET, shares[1] >= BACKWARD_TARGET]
        row["fastest"] = all(forward < theirs[0] and both < theirs[1] for theirs in peers)
    return row


def sequence_row(times):
    """The peer comes last."""
    return {**milliseconds(times), "ratio": times["auto"][1] / list(times.values())[-1][1]}


def sequence_summary(ratios):
    mean, worst = statistics.geometric_mean(ratios), max(ratios)
    targets = [mean < MEAN_TARGET, worst <= WORST_TARGET]
    return {"geometric mean": mean, "worst": worst, "targets": targets}


def results(run):
    run.report.section("Results against float64")
    for name in run.plan.groups:
        run.report.attempt(name, partial(check_cases, run.library, cases.GROUPS[name]))
    elements = run.plan.huge_elements
    for width, inner in run.plan.huge_rows:
        name = f"over {elements} elements, width {width}, inner {inner}"
        run.report.attempt(name, partial(check_huge, run.library, elements, width, inner))


def norm_times(run):
    def by_width(width, dtype):
        elements = run.plan.tensor_bytes // abi.DTYPES[dtype](0).itemsize
        sizes = elements // width, width, dtype
        return norm_row(*device_runs.time_norm(run.library, *sizes, run.time_left() > 0))

    def by_shape(*shape):
        times = device_runs.time_norm(run.library, *shape, "float32", compiled=False)
        return norm_row(*times, judged=False)

    run.report.section("Norm, ms forward / forward plus backward")
    for dtype, width in itertools.product(("float32", "bfloat16"), run.plan.widths):
        run.report.attempt(f"norm {dtype} width {width}", partial(by_width, width, dtype))
    for rows, width in run.plan.norm_shapes:
        run.report.attempt(f"norm float32 {rows}×{width}", partial(by_shape, rows, width))


def resident_results(run):
    run.report.section("The resident kernel against float64")
    for name in run.plan.resident_groups:
        run.report.attempt(name, partial(check_cases, run.library, cases.RESIDENT_GROUPS[name]))
    sizes = run.plan.sequences[0]
    run.report.attempt("in a graph", partial(device_runs.check_graph, run.library, *sizes))


def sequence_times(run):
    def time(*problem):
        return sequence_row(device_runs.time_sequence(run.library, *problem))

    ratios = {}
    for dtype in ("float32", "float16"):
        name = "float32 with TF32" if dtype == "float32" else dtype
        rows = run.report.section(f"Sequences in {name}, ms forward / forward plus backward")
        for kind, sizes in itertools.product(abi.KINDS, run.plan.sequences):
            shape = "×".join(map(str, sizes))
            run.report.attempt(f"{kind} {dtype} {shape}", partial(time, kind, *sizes, dtype))
        ratios[name] = [row["ratio"] for row in rows if "ratio" in row]
    run.report.section("Sequences, as multiples of the peer's time")
    for name, values in ratios.items():
        run.report.attempt(name, partial(sequence_summary, values))
    run.report.section("The loop that each trial chose")
    for line in device_runs.trials(run.library):
        name, outcome = line.split(": ", 1)
        run.report.attempt(name, partial(judge_trial, outcome))


def judge_trial(outcome):
    assert "disagree" not in outcome, outcome
    assert "in vain" not in outcome, outcome
    return outcome


def fit_on(backend, library, plan):
    """Runs a copy of the package that holds `library`, and a CPU library from the checkout."""
    with tempfile.TemporaryDirectory() as folder:
        package = Path(folder, "ln_layers")
        shutil.copytree(ROOT / "ln_layers", package, ignore=shutil.ignore_patterns("lib"))
        lib = package / "_native/lib"
        lib.mkdir()
        (lib / "src").symlink_to(ROOT)
        (lib / "libln_layers_cpu.so").symlink_to(cpu_library())
        if library:
            (lib / "libln_layers_cuda.so").symlink_to(library)
        arguments = json.dumps({"folder": folder, **dict(plan.fit)})
        # This process holds part of the card, so the frameworks must not claim most of it.
        modest = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        done = subprocess.run(
            [sys.executable, ROOT / "tests/cuda/end_to_end.py", arguments],
            env={**os.environ, **modest, "KERAS_BACKEND": backend},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout.splitlines()[-1])


def cpu_library():
    """The package uses no kernels without it."""
    for folder in (ROOT / "ln_layers/_native/lib", built := ROOT / "build/gpu-check-cpu"):
        if (path := folder / "libln_layers_cpu.so").exists():
            return path
    configure = ["cmake", "-S", ROOT, "-B", built, "-DLN_CUDA=OFF", "-DLN_CPU_TARGETS=baseline"]
    for command in (configure, ["cmake", "--build", built, "--parallel", str(os.cpu_count())]):
        subprocess.run(command, check=True, capture_output=True)
    return path


def end_to_end(run):
    def fit(backend, rows):
        if missing := [name for name in ("keras", backend) if not importlib.util.find_spec(name)]:
            return f"skipped: {missing[0]} is not installed"
        rows.update(fit_on(backend, run.library.c._name, run.plan))
        return "ok"

    for backend in run.plan.backends:
        run.report.section(f"`fit` on {backend}, ms for an update with masks")
        run.report.attempt(backend, partial(fit, backend, rows := {}))
        for name in rows:
            run.report.attempt(f"{name} on {backend}", partial(rows.get, name))


def sanitizers(run):
    run.report.section("compute-sanitizer")
    for tool in SANITIZER_TOOLS:
        seconds = min(60, run.time_left())
        run.report.attempt(tool, partial(sanitize, tool, run.sanitizer_command, seconds))


# A fault in the resident kernel can end the CUDA context, so what does not use it comes first.
SECTIONS = [results, norm_times, resident_results, sequence_times, end_to_end, sanitizers]


def build(architecture):
    path, log = build_cuda(ROOT / "build/gpu-check", architecture, jobs=os.cpu_count())
    if "building without CUDA" in log:
        raise SystemExit(log)
    return path


def main(arguments=None, make_device=TorchDevice, plan=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", help="check this libln_layers_cuda.so instead of building one")
    parser.add_argument("--quick", action="store_true", help="only what the sanitizer runs")
    parser.add_argument(
        "--output", default=ROOT / "build/gpu-check", help="a path, less .md and .json"
    )
    options = parser.parse_args(arguments)
    report, device = Report(options.output), make_device()
    path = os.path.abspath(options.library or build(device.architecture))
    library = abi.Library(path, device, abi.Runtime(stream=device.stream))
    if options.quick:
        for case in SANITIZER_CASES:
            case(library)
        print(f"{len(SANITIZER_CASES)} cases match float64.")
        return 0
    quick = [sys.executable, "-m", "tests.cuda.gpu_check", "--library", path, "--quick"]
    report.about = {"device": device.name, "kernels": library.target(), **device.versions}
    print(f"Checking {library.target()} on {device.name}. Targets are for an H100.")
    for section in SECTIONS:
        section(Run(library, plan or Plan(), report, quick))
    print("\nWrote {} and {}.".format(*report.paths))
    print(f"FAILED: {'; '.join(report.failures)}" if report.failures else "No check failed.")
    return int(bool(report.failures))


if __name__ == "__main__":
    sys.exit(main())
