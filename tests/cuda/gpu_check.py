"""Builds the CUDA kernels, then checks and times them on a GPU.

Run `python3 -m tests.cuda.gpu_check` from the repository's root. It needs nvcc, CMake, NumPy,
ml_dtypes and PyTorch. It exits with 1 if a check fails; a missed speed target is only reported.
Its tables and JSON go to build/gpu-check.md and build/gpu-check.json.
"""

import argparse
import collections
import dataclasses
import importlib.metadata
import importlib.util
import itertools
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from scripts import cuda_compiler
from scripts.build_libraries import package_folder
from tests.cuda import cases, device_runs, loops
from tests.cuda.devices import TorchDevice
from tests.cuda.report import Report
from tests.cuda.toolchain import ROOT, build_cuda, cmake_build
from tests.support import abi

# Shares of a copy's bandwidth; then multiples of cuDNN's time, as a geometric mean and at worst.
FORWARD_TARGET, BACKWARD_TARGET = 0.85, 0.75
MEAN_TARGET, WORST_TARGET = 1, 1.5
LOOP_SIZES = (32, 128), (48, 200), (128, 256), (24, 384), (64, 512), (16, 768), (64, 1024)
# These change a default, so the report gives any that is set.
VARIABLES = (
    *("LN_LAYERS_RECURRENCE", "NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"),
    *("JAX_DEFAULT_MATMUL_PRECISION", "TF_DETERMINISTIC_OPS", "XLA_FLAGS"),
)
SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck")
SANITIZER_CASES = [
    *(cases.norm(shape, "bfloat16", residual=True) for shape in cases.NORM_SHAPES),
    *(cases.norm(shape) for shape in cases.NORM_SHAPES),
    *(cases.step(kind, 3, units) for kind in abi.KINDS for units in (33, 1400, 10000)),
    *cases.sequences("float32", count=2),
    *map(cases.resident, cases.sequences("float16", count=2)),
    cases.resident(cases.sequence("lstm", 3, 2, 300, "bfloat16", mask=True)),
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
    # (kind, batch, steps, units, dtype), for the resident loop alone
    loops: tuple = (
        *(("lstm", batch, 400, units, "float16") for batch, units in LOOP_SIZES),
        ("gru", 64, 400, 256, "float16"),
        ("lstm", 64, 400, 512, "float32"),
    )
    # Longer than the resident kernel's bound on its other waits.
    crowded_seconds: float = 20
    # How long each of ln_layers.torch's modules is timed for. With 0 they are left out.
    module_seconds: float = 0.5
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
    with loops.recorded(library) as ran:
        for case in group:
            cases.run_repeatably(library, case)
    counts = collections.Counter(loops.judged(name, library.memory) for name in ran)
    return ", ".join([f"ok, {len(group)} cases", *(f"{n} calls {k}" for k, n in counts.items())])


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


def sequence_row(times, ran):
    """The peer comes last."""
    ratio = times["auto"][1] / list(times.values())[-1][1]
    which = {f"{name} ran": ran[name] for name in ("resident", "auto")}
    return {**milliseconds(times), "ratio": ratio, **which}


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
    crowded = partial(device_runs.check_crowded, run.library, run.plan.crowded_seconds, *sizes)
    run.report.attempt("beside a long kernel on another stream", crowded)


def loop_times(run):
    run.report.section("The resident loop alone, µs a step forward / forward plus backward")
    for kind, batch, steps, units, dtype in run.plan.loops:
        time = partial(device_runs.time_loop, run.library, kind, batch, steps, units, dtype)
        run.report.attempt(f"{kind} {dtype} {batch}×{units}", time)


def sequence_times(run):
    def time(*problem):
        return sequence_row(*device_runs.time_sequence(run.library, *problem))

    ratios = {}
    for dtype in ("float32", "float16"):
        rows = run.report.section(f"Sequences in {dtype}, ms forward / forward plus backward")
        for kind, sizes in itertools.product(abi.DEFAULT_KINDS, run.plan.sequences):
            shape = "×".join(map(str, sizes))
            run.report.attempt(f"{kind} {dtype} {shape}", partial(time, kind, *sizes, dtype))
        ratios[dtype] = [row["ratio"] for row in rows if "ratio" in row]
    run.report.section("Sequences, as multiples of the peer's time")
    for name, values in ratios.items():
        run.report.attempt(name, partial(sequence_summary, values))
    run.report.section("The loop that each trial chose")
    for line in device_runs.trials(run.library):
        name, outcome = line.split(": ", 1)
        run.report.attempt(name, partial(loops.judged, outcome, run.library.memory))


def fit_on(backend, library, plan):
    return run_script("end_to_end.py", dict(plan.fit), library, KERAS_BACKEND=backend)


def time_modules(library, plan):
    given = {"device": dict(plan.fit)["device"], "shapes": plan.sequences}
    return run_script("modules.py", given | {"seconds": plan.module_seconds}, library)


def run_script(name, given, library, **environment):
    """Runs it on a copy of the package that holds `library`, and the CPU's libraries."""
    with tempfile.TemporaryDirectory() as folder:
        package = Path(folder, "ln_layers")
        shutil.copytree(ROOT / "ln_layers", package, ignore=shutil.ignore_patterns("lib"))
        lib = package / "_native/lib"
        lib.mkdir()
        (lib / "src").symlink_to(ROOT)
        for path in cpu_folder(library).glob("libln_layers_*.so"):
            if "cuda" not in path.name:
                (lib / path.name).symlink_to(path)
        if library:
            (lib / "libln_layers_cuda.so").symlink_to(library)
        arguments = json.dumps({"folder": folder, **given})
        # This process holds part of the card, so the frameworks must not claim most of it.
        modest = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        done = subprocess.run(
            [sys.executable, ROOT / "tests/cuda" / name, arguments],
            env={**os.environ, **modest, **environment},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout.splitlines()[-1])


def cpu_folder(cuda_library):
    """Of the CPU library and the adapters. An install has them beside the CUDA library."""
    beside = [Path(cuda_library).parent] if cuda_library else []
    for folder in (*beside, ROOT / "ln_layers/_native/lib", built := ROOT / "build/gpu-check-cpu"):
        if (folder / "libln_layers_cpu.so").exists():
            return folder
    options = ["-DLN_CUDA=OFF", "-DLN_CPU_TARGETS=baseline"]
    if jaxlib := package_folder("jaxlib"):
        options.append(f"-DLN_XLA_INCLUDE={jaxlib / 'include'}")
    cmake_build(ROOT, built, *options, jobs=os.cpu_count())
    return built


def unusable(name):
    """Why this framework cannot be tried, or None."""
    if not importlib.util.find_spec(name):
        return f"{name} is not installed"
    floor = re.search(rf'"{name}>=([\d.]+)', (ROOT / "pyproject.toml").read_text())[1]
    # The distribution may have another name, such as tensorflow-cpu.
    version = importlib.metadata.version(importlib.metadata.packages_distributions()[name][0])
    found, needed = ([int(n) for n in re.findall(r"\d+", v)[:3]] for v in (version, floor))
    return f"{name} is {version}, and ln-layers needs {floor}" if found < needed else None


def report_rows(run, title, name, packages, find):
    rows = {}

    def attempt():
        if reason := next(filter(None, map(unusable, packages)), None):
            return f"skipped: {reason}"
        if isinstance(found := find(), str):
            return found
        rows.update(found)
        loops.judged(rows.get("the loops", ""), run.library.memory)
        return "ok"

    run.report.section(title)
    run.report.attempt(name, attempt)
    for row in rows:
        run.report.attempt(f"{row} on {name}", partial(rows.get, row))


def modules(run):
    if run.plan.module_seconds:
        find = partial(time_modules, run.library.c._name, run.plan)
        title = "ln_layers.torch beside cuDNN, ms for forward and backward"
        report_rows(run, title, "torch.nn", ["torch"], find)


def end_to_end(run):
    for backend in run.plan.backends:
        find = partial(fit_on, backend, run.library.c._name, run.plan)
        report_rows(run, f"`fit` on {backend}, ms for an update", backend, [backend, "keras"], find)


def sanitizers(run):
    run.report.section("compute-sanitizer")
    for tool in SANITIZER_TOOLS:
        seconds = min(60, run.time_left())
        run.report.attempt(tool, partial(sanitize, tool, run.sanitizer_command, seconds))


# A fault in the resident kernel can end the CUDA context, so what does not use it comes first.
SECTIONS = [
    results,
    norm_times,
    resident_results,
    loop_times,
    sequence_times,
    modules,
    end_to_end,
    sanitizers,
]


def build(architecture):
    choice = cuda_compiler.choose()
    if not choice.nvcc:
        raise SystemExit(
            "gpu_check found no nvcc that works. Pass an installed libln_layers_cuda.so as "
            f"--library, or see what an install would say: {choice.obstacle}."
        )
    compilers = {"CUDACXX": choice.nvcc, "CUDAHOSTCXX": choice.host or ""}
    path, log = build_cuda(ROOT / "build/gpu-check", architecture, jobs=os.cpu_count(), **compilers)
    if "building without CUDA" in log:
        raise SystemExit(log)
    return path


def main(arguments=None, make_device=TorchDevice, plan=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", help="check this libln_layers_cuda.so instead of building one")
    parser.add_argument("--quick", action="store_true", help="only what the sanitizer runs")
    parser.add_argument(
        "--backends", nargs="+", help="only ln_layers.torch and these; a skip is then a failure"
    )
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
    report.about |= {name: os.environ[name] for name in VARIABLES if os.environ.get(name)}
    print(f"Checking {library.target()} on {device.name}. Targets are for an H100.")
    plan = plan or Plan()
    if options.backends:
        plan = dataclasses.replace(plan, backends=tuple(options.backends))
    for section in [modules, end_to_end] if options.backends else SECTIONS:
        section(Run(library, plan, report, quick))
    print("\nWrote {} and {}.".format(*report.paths))
    print(report.summary())
    return int(bool(report.failures or (options.backends and report.skips)))


if __name__ == "__main__":
    sys.exit(main())
