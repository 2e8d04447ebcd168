"""Checks the builds for other systems. `windows` runs under Wine, and `arm` under QEMU.

`here` is this system, with its wheel from dist/.
"""

import argparse
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.platforms.systems import ROOT, SYSTEMS, Emulated
from tests.support.seed import SEED

BACKENDS = "tensorflow", "jax", "torch"
KERNEL_TESTS = [f"tests/kernels/test_{name}.py" for name in ("cpu", "int8", "threads", "huge_rows")]
# Like the other files, the first needs a compiler. The rest take up to minutes under QEMU.
LEFT_OUT = "plans_for", "64_threads", "busy_pool", "large_enough"


def require_tools(systems):
    problems = []
    if missing := [package for system in systems for package in system.missing()]:
        problems.append(f"Debian packages are missing. Run: apt-get install {' '.join(missing)}")
    if systems and not shutil.which("micromamba"):
        problems.append("micromamba is missing. It fetches each system's Python from conda-forge")
    if problems:
        sys.exit("\n".join(problems))


def build(system, *options):
    script = ROOT / "scripts/build_wheels.py"
    subprocess.run([sys.executable, script, *options, system.platform], check=True)


def kernels(system):
    """A few cases of each kernel test, with no framework."""
    build(system, "--cpu-only", f"--sets={system.instruction_set}")
    system.create()
    system.install("ml_dtypes", "numpy", "pytest", "wrapt")
    return not system.run(
        *("-m", "pytest", "-q", "-p", "no:cacheprovider", *KERNEL_TESTS),
        *("-k", f"not ({' or '.join(LEFT_OUT)})"),
        cwd=ROOT,
        label=f"{system.name}: ",
        LN_TEST_LIBRARY=str(ROOT / "build/wheels" / system.platform / "lib" / system.library),
        LN_TEST_TARGETS=system.instruction_set,
        LN_TEST_SAMPLE=os.environ.get("LN_TEST_SAMPLE", str(system.sample)),
        LN_TEST_SEED=SEED,
    )


def install_wheel(system):
    if not (found := list(ROOT.glob(f"dist/ln_layers-*-{system.wheel_tag}.whl"))):
        sys.exit(f"dist/ has no wheel for {system.wheel_tag}. Run `make wheels` on Linux")
    system.create()
    # The release that the other tests use, since a newer one may need more than Wine has.
    pins = ["torch==2.13.0"] * isinstance(system, Emulated)
    system.install(f"{max(found, key=os.path.getmtime)}[jax,torch]", *pins)


def wheel(system):
    """The self-check and the README's models, on every backend."""
    install_wheel(system)
    statuses = [
        system.run(
            ROOT / "tests/platforms/installed.py",
            cwd=system.folder,
            label=f"{system.name}, {backend}: ",
            PYTHONPATH="",
            KERAS_BACKEND=backend,
            LN_LAYERS_KERNELS="require",
            TF_CPP_MIN_LOG_LEVEL="2",
        )
        for backend in BACKENDS
    ]
    return not any(statuses)


def bench(system):
    """The benchmarks' suite `platforms`, on one core and then on two."""
    install_wheel(system)
    # In the checkout, its own package would come before the installed one.
    shutil.copytree(ROOT / "benchmarks", system.folder / "benchmarks", dirs_exist_ok=True)
    cores, statuses = sorted(os.sched_getaffinity(0)), []
    for chosen in cores[:1], cores[:2]:
        os.sched_setaffinity(0, chosen)  # Of this thread, and so of what it starts.
        out = ROOT / f"runs/bench/{system.name}-{len(chosen)}"
        arguments = "-m", "benchmarks", "--suite=platforms", f"--out={out}"
        statuses.append(
            system.run(*arguments, cwd=system.folder, PYTHONPATH="", NPROC=str(len(chosen)))
        )
    return not any(statuses)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.platforms", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for check, names in (wheel, [*SYSTEMS]), (kernels, ["windows", "arm"]), (bench, ["windows"]):
        command = commands.add_parser(check.__name__, help=check.__doc__)
        command.add_argument("systems", nargs="+", choices=names)
    command = commands.add_parser("python", help="Runs a system's Python, after a check there.")
    command.add_argument("systems", nargs=1, choices=SYSTEMS)
    command.add_argument("arguments", nargs=argparse.REMAINDER)
    given = parser.parse_args()

    systems = [SYSTEMS[name] for name in dict.fromkeys(given.systems)]
    require_tools(emulated := [system for system in systems if isinstance(system, Emulated)])
    if given.command == "python":
        systems[0].create()
        return systems[0].run(*given.arguments)
    if given.command == "kernels":
        passed = list(map(kernels, systems))
    else:
        for system in emulated:  # One at a time, since they share the source tree.
            build(system)
        with ThreadPoolExecutor() as pool:
            passed = list(pool.map(bench if given.command == "bench" else wheel, systems))
    for system, verdict in zip(systems, passed, strict=True):
        print(f"{system.name}: {'passed' if verdict else 'FAILED'}")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
