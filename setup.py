"""Builds the kernel libraries with CMake. If that fails, the package installs without them."""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent.resolve()
sys.path.append(str(ROOT / "scripts"))
import build_libraries as cmake  # noqa: E402
from cuda_compiler import REINSTALL, choose  # noqa: E402

LIBRARIES = Path("ln_layers", "_native", "lib")
ADAPTER_SOURCES = (
    *("*/ln_*.h", "*/fields.h", "cells/kinds*.h", "ops/huge_pages.h", "ops/wait.h"),
    *("ops/adapter/*", "*/tensorflow/adapter*", "*/xla/*.h"),
)


def cpu_options() -> list[str]:
    """The CPU library's build also makes the adapters."""
    options = ["-DLN_CUDA=OFF"]
    if jaxlib := cmake.package_folder("jaxlib"):
        options.append(f"-DLN_XLA_INCLUDE={(jaxlib / 'include').as_posix()}")
    if target := cmake.zig_target():
        options += cmake.zig_options(target)
    return options


def build_library(device: str, output: Path) -> str | None:
    """Returns why the library could not be built and what cures that, or None."""
    if sys.platform != "linux" and (device == "cuda" or not cmake.zig_target()):
        return "it cannot be built for this system. LN_LAYERS_KERNELS=off hides this"
    variables = {}
    if device == "cuda":
        choice = choose()
        if not choice.nvcc:
            return choice.obstacle
        variables = {"CUDACXX": choice.nvcc, "CUDAHOSTCXX": choice.host or ""}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name)
        try:
            options = cpu_options() if device == "cpu" else ["-DLN_CPU=OFF"]
            said = cmake.configure(folder, output, options, variables)
        except cmake.BuildError as error:
            return f"at install time, {error}, then {REINSTALL}"
        if skipped := re.search("building without CUDA: (.*)", said):
            return (
                f"at install time, {skipped[1]}. Set CUDACXX to an nvcc 12 or 13 that suits the "
                "driver and LN_LAYERS_CUDA_ARCHS, and CUDAHOSTCXX to a g++ that it accepts, "
                f"then {REINSTALL}"
            )
        # An adapter that fails to compile must not take the kernels with it.
        if not (cmake.build(folder) or cmake.build(folder, f"ln_layers_{device}")):
            return f"it failed to compile at install time. To see why, {REINSTALL} and -v"
    return None


def build_all(output: Path) -> None:
    obstacles = {device: build_library(device, output) for device in ("cpu", "cuda")}
    if not cmake.package_folder("jaxlib"):
        obstacles["jax"] = (
            f"the install had no jaxlib. Install jax, then {REINSTALL} and --no-build-isolation"
        )
    for name, obstacle in obstacles.items():
        if obstacle:  # pip hides build output, so the fallback's warning repeats this.
            (output / f"libln_layers_{name}.txt").write_text(obstacle, "utf-8")
            print(f"ln-layers: no {name} kernels, because {obstacle}", file=sys.stderr)


class BuildKernels(build_ext):
    def run(self) -> None:
        output = (ROOT if self.inplace else Path(self.build_lib).resolve()) / LIBRARIES
        shutil.rmtree(output, ignore_errors=True)
        output.mkdir(parents=True)
        if prebuilt := os.environ.get("LN_LAYERS_BUNDLE"):  # scripts/build_wheels.py sets it.
            shutil.copytree(prebuilt, output, dirs_exist_ok=True)
        else:
            build_all(output)
        if self.inplace:
            return
        for source in (path for pattern in ADAPTER_SOURCES for path in ROOT.glob(pattern)):
            target = output / "src" / source.relative_to(ROOT)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target)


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
