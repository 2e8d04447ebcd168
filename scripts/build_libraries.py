"""Runs CMake for setup.py and for the wheels, with this system's compiler or with zig."""

import importlib.util
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# For each Python, the oldest supported jaxlib that has a wheel. An adapter that is built on its
# headers serves all later releases.
OLDEST_JAXLIB = {**dict.fromkeys(["3.11", "3.12", "3.13", "3.14"], "0.8.2"), "3.15": "0.11.1"}
ZIG = "ziglang~=0.17.1"
ZIG_SYSTEMS = {"linux": "linux-gnu.2.28", "win32": "windows-gnu", "darwin": "macos.11.0"}
_PROCESSORS = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}


class BuildError(Exception):
    """The message is the cause, and then the cure."""


def _program(name: str) -> str:
    # Without build isolation, pip's programs are beside Python, which need not be on PATH.
    if not (path := shutil.which(name) or shutil.which(name, path=sysconfig.get_path("scripts"))):
        raise _missing(name)
    return Path(path).as_posix()


def package_folder(name: str) -> Path | None:
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def _own_target() -> str | None:
    """This Python's platform as zig names it, if it is one for which PyPI has zig."""
    # On Windows, machine() names the hardware even to an emulated Python.
    machine = sysconfig.get_platform()[4:] if sys.platform == "win32" else platform.machine()
    is_musl = sys.platform == "linux" and platform.libc_ver()[0] != "glibc"
    is_old_mac = sys.platform == "darwin" and int(platform.mac_ver()[0].split(".")[0]) < 13
    if is_musl or is_old_mac or sys.platform not in ZIG_SYSTEMS or machine not in _PROCESSORS:
        return None
    return f"{_PROCESSORS[machine]}-{ZIG_SYSTEMS[sys.platform]}"


def zig_target() -> str | None:
    """An install's, if it is to use zig. Linux prefers its own compiler, whose code is faster."""
    has_compiler = os.environ.get("CXX") or any(map(shutil.which, ["c++", "g++", "clang++"]))
    return None if sys.platform == "linux" and has_compiler else _own_target()


def _needs_ninja() -> bool:
    return sys.platform != "linux" or not shutil.which("make")


def requirements() -> list[str]:
    """What an install takes from PyPI, which is only what is sure to have a wheel there."""
    if not (target := _own_target()):
        return []
    wanted = [ZIG] * bool(zig_target()) + ["ninja"] * _needs_ninja()
    has_jax = not target.startswith(("x86_64-macos", "aarch64-windows"))
    if has_jax and (version := OLDEST_JAXLIB.get(sysconfig.get_config_var("py_version_short"))):
        wanted.append(f"jaxlib=={version}")
    return wanted


def _missing(package: str) -> BuildError:
    return BuildError(f"{package} was not found. Run `pip install {package}`")


def zig_options(target: str) -> list[str]:
    if not (folder := package_folder("ziglang")):
        raise _missing("ziglang")
    zig = folder / ("zig.exe" if sys.platform == "win32" else "zig")
    toolchain = f"-DCMAKE_TOOLCHAIN_FILE={(ROOT / 'scripts/zig.cmake').as_posix()}"
    return [toolchain, f"-DLN_ZIG={zig.as_posix()}", f"-DLN_ZIG_TARGET={target}"]


def configure(
    folder: Path, output: Path, options: Sequence[str], variables: Mapping[str, str]
) -> str:
    """Prepares `folder` to build libraries into `output`. Returns what CMake said."""
    command = [_program("cmake"), "-S", str(ROOT), "-B", str(folder), *options]
    command.append(f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={output.as_posix()}")
    if _needs_ninja():
        command += ["-GNinja", f"-DCMAKE_MAKE_PROGRAM={_program('ninja')}"]
    environment = {**os.environ, **variables}
    done = subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, text=True, errors="replace"
    )
    print(done.stdout, end="", flush=True)
    if done.returncode:
        cure = "Install g++" if sys.platform == "linux" else "To see why, pass -v to pip"
        raise BuildError(f"CMake found no working C++ compiler. {cure}")
    return done.stdout


def build(folder: Path, *targets: str) -> bool:
    """Builds the targets, or all. Returns whether that worked."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(cores)
    command = [_program("cmake"), "--build", str(folder), "--parallel", jobs]
    command += [word for target in targets for word in ("--target", target)]
    return not subprocess.call(command)
