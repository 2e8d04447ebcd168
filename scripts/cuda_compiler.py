"""Chooses an nvcc that suits the GPU driver, and a host compiler with which it really compiles.

A version number cannot tell that: each nvcc rejects the GCC and glibc releases that came after it.
With no such pair, this says what to do.
"""

import ctypes
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Only CUDA 13's wheels have the nvcc program. This release takes glibc 2.42 and later, and GCC up
# to 16, and its machine code runs on any driver from 580.
WHEELS = "cuda-toolkit[nvcc,crt,nvvm,cudart,cccl]==13.5.*"
REINSTALL = "reinstall ln-layers with pip's --no-cache-dir"
_GET_NVCC_12 = (
    "Update the driver to 580 or later and reinstall ln-layers, or run these in its source folder "
    "(conda works in place of micromamba): "
    "`micromamba create -y -p /tmp/nvcc12 -c conda-forge cuda-nvcc-impl=12 cuda-cudart-static "
    "gxx=12`, then `CUDACXX=/tmp/nvcc12/bin/nvcc pip install --no-cache-dir .`"
)


@dataclass(frozen=True)
class Choice:
    nvcc: str | None = None
    obstacle: str | None = None  # With no nvcc: the cause, then the cure.
    fetch: bool = False  # Whether WHEELS are, or would be, the nvcc.
    host: str | None = None  # The host compiler, or None for nvcc's own choice.


def driver_cuda() -> int | None:
    """The newest major version of CUDA that the driver runs. Asking initialises no GPU."""
    version = ctypes.c_int()
    try:
        failed = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except (OSError, AttributeError):
        return None
    return None if failed else version.value // 1000


def _major_version(nvcc: str) -> int | None:
    try:
        said = subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
    except OSError:
        return None
    return int(found[1]) if (found := re.search(r"release (\d+)\.", said)) else None


def _installed() -> dict[str, int]:
    """Each nvcc 12 or 13 in CUDA_HOME or on PATH, with its major version."""
    home = os.environ.get("CUDA_HOME")
    paths = filter(None, [home and f"{home}/bin/nvcc", shutil.which("nvcc")])
    return {path: major for path in paths if (major := _major_version(path)) in (12, 13)}


def _from_wheels() -> str | None:
    paths = (Path(folder, "nvidia/cu13/bin/nvcc") for folder in sys.path)
    return next((str(path) for path in paths if path.is_file()), None)


def _hosts(nvcc: str) -> list[str | None]:
    """The host compilers to try, in order. A distribution may have given its nvcc an older g++."""
    if named := os.environ.get("CUDAHOSTCXX"):
        return [named]
    beside = shutil.which("g++", path=Path(nvcc).parent)  # conda's, which has its own glibc headers
    numbered = (shutil.which(f"g++-{version}") for version in range(20, 7, -1))
    others = dict.fromkeys(filter(None, [beside, shutil.which("c++"), *numbered]))
    return [*filter(None, [os.environ.get("CXX")]), None, *others]


def _probe(nvcc: str, host: str | None) -> str | None:
    """Compiles a header that needs CUDA's and the host's. Returns the first error, if any."""
    flags = ["-std=c++17", "--expt-relaxed-constexpr", f"-I{ROOT}", "-x", "cu", "-c"]
    command = [nvcc, *(["-ccbin", host] if host else []), *flags, f"{ROOT}/ops/cuda/reduce.cuh"]
    with tempfile.TemporaryDirectory() as folder:
        try:
            done = subprocess.run(
                [*command, "-o", f"{folder}/probe.o"],
                capture_output=True,
                text=True,
                errors="replace",
            )
        except OSError as error:
            return str(error)
    if not done.returncode:
        return None
    found = re.search(r".*(error|fatal).*", done.stderr + done.stdout)
    return found[0].strip() if found else f"it exited with status {done.returncode}"


def _with_host(nvcc: str, fetch: bool = False) -> Choice:
    """This nvcc with the first host compiler that works. Otherwise the cause, without a cure."""
    errors = []
    for host in _hosts(nvcc):
        if not (error := _probe(nvcc, host)):
            return Choice(nvcc, fetch=fetch, host=host)
        errors.append(error)
    return Choice(obstacle=f"{nvcc} could not compile ({errors[0]})", fetch=fetch)


def _without(cause: str, cure: str, fetch: bool = False) -> Choice:
    return Choice(obstacle=f"at install time, {cause}. {cure}", fetch=fetch)


def _or_cure(choice: Choice) -> Choice:
    cure = (
        "Set CUDAHOSTCXX to a g++ that it accepts, or CUDACXX to an nvcc that is as new as this "
        f"system, then {REINSTALL}"
    )
    return _without(choice.obstacle, cure, choice.fetch) if choice.obstacle else choice


def choose() -> Choice:
    if os.environ.get("LN_LAYERS_CUDA_ARCHS", "").lower() == "none":
        cause = "LN_LAYERS_CUDA_ARCHS was 'none' at install time"
        return Choice(obstacle=f"{cause}. Unset it, then {REINSTALL}")
    # Whatever the driver, since the build may be for another machine.
    if named := os.environ.get("CUDACXX"):
        return _or_cure(_with_host(named))
    driver = driver_cuda()
    if driver is not None and driver < 12:
        cure = f"Update it to 580 or later, then {REINSTALL}"
        return _without("the NVIDIA driver was older than 525", cure)
    rejected = []
    for nvcc, major in _installed().items():
        suits = driver is None or major <= driver
        choice = _with_host(nvcc) if suits else Choice(obstacle=f"{nvcc} was nvcc {major}")
        if not choice.obstacle:
            return choice
        rejected.append(choice.obstacle)
    cause = " and ".join(rejected) or f"there was no nvcc {12 if driver == 12 else '12 or 13'}"
    if driver == 12:
        return _without(f"the NVIDIA driver was older than 580, and {cause}", _GET_NVCC_12)
    # With neither a driver nor an nvcc, nothing suggests that CUDA is wanted.
    fetch = bool(driver or rejected)
    if wheel := _from_wheels():
        return _or_cure(_with_host(wheel, fetch))
    if not fetch:
        cure = f"With a driver of 580 or later, or with nvcc on PATH, {REINSTALL}"
        return _without(f"there was no NVIDIA driver, and {cause}", cure)
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        return _without(cause, f"Put one that works on PATH, then {REINSTALL}")
    cure = f"Run `pip install '{WHEELS}'`, then {REINSTALL}"
    return _without(f"{cause}, and build isolation was off", cure, fetch=True)
