"""Builds, on Linux, an sdist and wheels that need no compiler, into dist/.

Each wheel holds the CPU kernels and the adapters for JAX and TensorFlow. zig compiles them, except
for linux-x86_64. That wheel also holds the CUDA kernels and the C++ adapters for the running
TensorFlow, which conda-forge's compilers build against an old glibc. What is compiled stays in
build/wheels, so a second run compiles only what has changed.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from build_libraries import (
    OLDEST_JAXLIB,
    ROOT,
    ZIG_SYSTEMS,
    BuildError,
    build,
    configure,
    zig_options,
)

BUILD, DIST = ROOT / "build/wheels", ROOT / "dist"
# Each platform's wheel tag, and its target if zig builds it.
PLATFORMS = {
    "linux-x86_64": ("manylinux_2_28_x86_64", None),
    "linux-aarch64": ("manylinux_2_28_aarch64", f"aarch64-{ZIG_SYSTEMS['linux']}"),
    "windows-x86_64": ("win_amd64", f"x86_64-{ZIG_SYSTEMS['win32']}"),
    "macos-arm64": ("macosx_11_0_arm64", f"aarch64-{ZIG_SYSTEMS['darwin']}"),
}
# Code from nvcc 12 runs on drivers from 525, and from nvcc 13 only on those from 580.
TOOLCHAIN = "cuda-nvcc-impl=12", "cuda-cudart-static", "gxx=12", "sysroot_linux-64=2.28"
# manylinux's C++ library is older than the compiler's, so each file holds its own, hidden.
STATIC = "-static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL"
# TensorFlow has loaded these by the time that it loads an adapter.
BORROWED = "libtensorflow_framework.so.2", "libtensorflow_cc.so.2"
COPY_ADAPTERS = """
import shutil, sys
from ln_layers._backends.tensorflow import adapters
for adapter in adapters.gpu, adapters.xla:
    if obstacle := adapter.obstacle():
        sys.exit(f"The wheel would lack an adapter: {obstacle}.")
    shutil.copy(adapter.path, sys.argv[1])
"""
NO_CUDA = (
    "the wheel for {} has none. They run on Linux only, where an install from source builds them"
)


def _run(*command: object, **environment: object) -> None:
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    subprocess.run([str(part) for part in command], env=variables, check=True)


def _toolchain() -> dict[str, str]:
    """Installs it if it is not there, and returns the variables that choose it."""
    folder = ROOT / "build/toolchain"
    if not (folder / "bin/nvcc").exists():
        if not (installer := shutil.which("micromamba") or shutil.which("conda")):
            raise BuildError("its compilers come from conda-forge. Install micromamba")
        _run(installer, "create", "--yes", "--prefix", folder, "-c", "conda-forge", *TOOLCHAIN)
    # These would write the toolchain's own folder into each file, as a place to find libraries.
    for specs in folder.glob("lib/gcc/*/*/specs"):
        specs.unlink()
    compiler, nvcc = str(folder / "bin/g++"), str(folder / "bin/nvcc")
    return {"CXX": f"{compiler} {STATIC}", "CUDAHOSTCXX": compiler, "CUDACXX": nvcc}


def _xla_headers() -> Path:
    """The oldest jaxlib's, which are the same in each of its wheels."""
    python, version = min(OLDEST_JAXLIB.items())
    folder = BUILD / f"jaxlib-{version}"
    if not folder.is_dir():
        with tempfile.TemporaryDirectory() as name:
            wanted = "--no-deps", "--only-binary=:all:", f"--python-version={python}"
            _run(
                sys.executable,
                "-m",
                "pip",
                "download",
                "--dest",
                name,
                *wanted,
                f"jaxlib=={version}",
            )
            with zipfile.ZipFile(next(Path(name).glob("*.whl"))) as wheel:
                headers = (path for path in wheel.namelist() if path.startswith("jaxlib/include/"))
                wheel.extractall(folder, headers)
    return folder / "jaxlib/include"


def _compile(platform: str, options: list[str], *targets: str) -> Path:
    """Returns the folder of the libraries."""
    folder, (_, target) = BUILD / platform, PLATFORMS[platform]
    # A library of an earlier run may have no source any more. Linking again takes little time.
    shutil.rmtree(folder / "lib", ignore_errors=True)
    if target:
        configure(folder, folder / "lib", [*options, *zig_options(target), "-DLN_CUDA=OFF"], {})
    else:
        stripped = "-DCMAKE_SHARED_LINKER_FLAGS=-s"  # The C++ library brings its debugging data.
        configure(folder, folder / "lib", [*options, stripped], _toolchain())
    if not build(folder, *targets):
        raise BuildError("the compiler failed")
    return folder / "lib"


def package(libraries: Path, tag: str, output: Path) -> None:
    """Writes the sdist, and from that a wheel with these libraries."""
    options = "--no-isolation", "--skip-dependency-check", f"-C--build-option=--plat-name={tag}"
    _run(sys.executable, "-m", "build", ROOT, *options, "-o", output, LN_LAYERS_BUNDLE=libraries)


def _wheel(platform: str, options: list[str]) -> None:
    tag, target = PLATFORMS[platform]
    libraries = _compile(platform, [*options, f"-DLN_XLA_INCLUDE={_xla_headers()}"])
    if target:
        (libraries / "libln_layers_cuda.txt").write_text(NO_CUDA.format(platform))
        return package(libraries, tag, DIST)
    if not (libraries / "libln_layers_cuda.so").is_file():
        raise BuildError("CMake left the CUDA kernels out, for the reason above")
    cache = BUILD / platform / "adapters"
    _run(sys.executable, "-c", COPY_ADAPTERS, libraries, **_toolchain(), LN_LAYERS_CACHE=cache)
    # zig is told which glibc to link against. With these compilers, auditwheel has to check.
    with tempfile.TemporaryDirectory() as name:
        package(libraries, "linux_x86_64", Path(name))
        (wheel,), (sdist,) = Path(name).glob("*.whl"), Path(name).glob("*.tar.gz")
        repair = "repair", "--plat", tag, *(f"--exclude={soname}" for soname in BORROWED)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # for patchelf
        _run(sys.executable, "-m", "auditwheel", *repair, "-w", DIST, wheel, PATH=path)
        shutil.copy(sdist, DIST)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "platforms",
        nargs="*",
        default=list(PLATFORMS),
        help=f"any of {', '.join(PLATFORMS)} (default: all)",
    )
    parser.add_argument("--sets", help="the instruction sets, such as baseline,avx2 (default: all)")
    parser.add_argument(
        "--cpu-only",
        action="store_true",
        help="build just the CPU library, into build/wheels/PLATFORM/lib, and no wheel",
    )
    given = parser.parse_args()
    if unknown := set(given.platforms) - set(PLATFORMS):
        parser.error(f"platforms must be among {', '.join(PLATFORMS)}, got {min(unknown)}")
    # CMake would keep an earlier run's choice.
    sets = f"-DLN_CPU_TARGETS={given.sets.replace(',', ';')}" if given.sets else "-ULN_CPU_TARGETS"
    for platform in given.platforms:
        try:
            if given.cpu_only:
                _compile(platform, [sets], "ln_layers_cpu")
            else:
                _wheel(platform, [sets])
        except BuildError as error:
            raise SystemExit(f"{platform} was not built: {error}.") from None


if __name__ == "__main__":
    main()
