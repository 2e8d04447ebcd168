"""Builds the kernel libraries with CMake. If that fails, the package installs without them."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent.resolve()
sys.path.append(str(ROOT / "scripts"))
from cuda_compiler import REINSTALL, choose  # noqa: E402

LIBRARIES = Path("ln_layers", "_native", "lib")
ADAPTER_SOURCES = (
    *("*/ln_*.h", "*/fields.h", "cells/kinds*.h", "ops/huge_pages.h", "ops/adapter/*"),
    *("*/tensorflow/*.h", "*/tensorflow/*.cc", "*/xla/*"),
)


def build_library(device: str, output: Path) -> str | None:
    """Returns why the library could not be built and what cures that, or None."""
    if sys.platform != "linux":
        return f"it is built on Linux only, not on {sys.platform}. LN_LAYERS_KERNELS=off hides this"
    environment = dict(os.environ)
    if device == "cuda":
        choice = choose()
        if not choice.nvcc:
            return choice.obstacle
        environment |= {"CUDACXX": choice.nvcc, "CUDAHOSTCXX": choice.host or ""}
    # Without build isolation, pip's CMake is beside Python, which need not be on PATH.
    cmake = shutil.which("cmake") or shutil.which("cmake", path=Path(sys.executable).parent)
    if not cmake:
        return f"CMake was not found at install time. Run `pip install cmake`, then {REINSTALL}"
    other = {"cpu": "CUDA", "cuda": "CPU"}[device]
    with tempfile.TemporaryDirectory() as folder:
        options = [f"-DLN_{other}=OFF", f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={output}"]
        configured = subprocess.run(
            [cmake, "-S", ROOT, "-B", folder, *options],
            env=environment,
            stdout=subprocess.PIPE,
            text=True,
        )
        print(configured.stdout, end="", flush=True)
        if configured.returncode:
            cause = "CMake found no working C++ compiler or no make at install time"
            return f"{cause}. Install g++ and make, then {REINSTALL}"
        if skipped := re.search("building without CUDA: (.*)", configured.stdout):
            return (
                f"at install time, {skipped[1]}. Set CUDACXX to an nvcc 12 or 13 that suits the "
                "driver and LN_LAYERS_CUDA_ARCHS, and CUDAHOSTCXX to a g++ that it accepts, "
                f"then {REINSTALL}"
            )
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(len(os.sched_getaffinity(0)))
        if subprocess.call([cmake, "--build", folder, "--parallel", jobs], env=environment):
            return f"it failed to compile at install time. To see why, {REINSTALL} and -v"
    return None


class BuildKernels(build_ext):
    def run(self) -> None:
        output = (ROOT if self.inplace else Path(self.build_lib).resolve()) / LIBRARIES
        shutil.rmtree(output, ignore_errors=True)
        output.mkdir(parents=True)
        for device in ("cpu", "cuda"):
            if obstacle := build_library(device, output):
                # pip hides build output, so the import's warning repeats this.
                (output / f"libln_layers_{device}.txt").write_text(obstacle)
                print(f"ln-layers: no {device} kernels, because {obstacle}", file=sys.stderr)
        if self.inplace:
            return
        for source in (path for pattern in ADAPTER_SOURCES for path in ROOT.glob(pattern)):
            target = output / "src" / source.relative_to(ROOT)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target)
        if prebuilt := os.environ.get("LN_LAYERS_BUNDLE"):  # `make wheel` sets it.
            for adapter in Path(prebuilt).glob("*.so"):
                shutil.copy(adapter, output)


class NativeDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class AnyPythonWheel(bdist_wheel):
    """The libraries do not use Python's C API, so one wheel serves every Python 3."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    distclass=NativeDistribution,
    cmdclass={"build_ext": BuildKernels, "bdist_wheel": AnyPythonWheel},
)
