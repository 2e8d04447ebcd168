"""Chooses the nvcc that an install uses, to suit the GPU driver. With none, says what to do."""

import ctypes
import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# Only CUDA 13's wheels have the nvcc program.
WHEELS = "cuda-toolkit[nvcc,crt,nvvm,cudart,cccl]==13.0.*"
REINSTALL = "reinstall ln-layers with pip's --no-cache-dir"
_GET_NVCC_12 = (
    "Update the driver to 580 or later and reinstall ln-layers, or run these in its source folder "
    "(conda works in place of micromamba): "
    "`micromamba create -y -p /tmp/nvcc12 -c conda-forge cuda-nvcc-impl=12 cuda-cudart-static`, "
    "then `CUDACXX=/tmp/nvcc12/bin/nvcc pip install --no-cache-dir .`"
)


@dataclass(frozen=True)
class Choice:
    nvcc: str | None = None
    problem: str | None = None  # With no nvcc: the cause, then the cure.
    fetch: bool = False  # Whether WHEELS are, or would be, the nvcc.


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


def choose() -> Choice:
    if os.environ.get("LN_LAYERS_CUDA_ARCHS", "").lower() == "none":
        cause = "LN_LAYERS_CUDA_ARCHS was 'none' at install time"
        return Choice(problem=f"{cause}. Unset it, then {REINSTALL}")
    # Taken as it is, since the build may be for another machine.
    if named := os.environ.get("CUDACXX"):
        return Choice(named)
    driver, installed = driver_cuda(), _installed()
    for nvcc, major in installed.items():
        if driver is None or major <= driver:
            return Choice(nvcc)
    if driver is None:
        cause = "there was no NVIDIA driver and no nvcc 12 or 13 at install time"
        cure = f"With a driver of 580 or later, or with nvcc on PATH, {REINSTALL}"
        return Choice(wheel) if (wheel := _from_wheels()) else Choice(problem=f"{cause}. {cure}")
    if driver < 12:
        cause = "the NVIDIA driver was older than 525 at install time"
        return Choice(problem=f"{cause}. Update it to 580 or later, then {REINSTALL}")
    if driver == 12:
        found = f"{next(iter(installed))} is nvcc 13" if installed else "there was no nvcc 12"
        cause = f"the NVIDIA driver was older than 580 at install time, and {found}"
        return Choice(problem=f"{cause}. {_GET_NVCC_12}")
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        cause = "there was no nvcc 12 or 13 at install time"
        return Choice(problem=f"{cause}. Put one on PATH, then {REINSTALL}")
    if wheel := _from_wheels():
        return Choice(wheel, fetch=True)
    cause = "there was no nvcc 12 or 13 at install time, and build isolation was off"
    return Choice(problem=f"{cause}. Run `pip install '{WHEELS}'`, then {REINSTALL}", fetch=True)
