"""Builds an sdist, and from it a wheel that needs no compiler.

The wheel holds the CPU and CUDA kernels, and the adapters for the running TensorFlow and JAX.
conda-forge's compilers build them against an old glibc, so that auditwheel accepts it.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PLATFORM = "manylinux_2_28_x86_64"
# Code from nvcc 12 runs on drivers from 525, and from nvcc 13 only on those from 580.
TOOLCHAIN = "cuda-nvcc-impl=12", "cuda-cudart-static", "gxx=12", "sysroot_linux-64=2.28"
# manylinux's C++ library is older than the compiler's, so each file holds its own, hidden.
STATIC = "-static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL"
# The frameworks have loaded these by the time that they load an adapter.
BORROWED = "libtensorflow_framework.so.2", "libtensorflow_cc.so.2"
COPY_ADAPTERS = """
import shutil, sys
from ln_layers._backends import jax
from ln_layers._backends.tensorflow.loading import kernels
if obstacle := kernels.xla_obstacle or jax.native.obstacle():
    sys.exit(f"The wheel would have no XLA kernels: {obstacle}.")
for path in kernels.adapter_path, kernels.xla_path, jax.native.details()["adapter"]:
    shutil.copy(path, sys.argv[1])
"""


def _run(*command: object, **environment: object) -> None:
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    subprocess.run([str(part) for part in command], env=variables, check=True)


def _toolchain(folder: Path) -> dict[str, object]:
    """Installs it if it is not there, and returns the variables that choose it."""
    if not (folder / "bin/nvcc").exists():
        if not (installer := shutil.which("micromamba") or shutil.which("conda")):
            raise SystemExit("The wheel's compilers come from conda-forge. Install micromamba.")
        _run(installer, "create", "--yes", "--prefix", folder, "-c", "conda-forge", *TOOLCHAIN)
    # These would write the toolchain's own folder into each file, as a place to find libraries.
    for specs in folder.glob("lib/gcc/*/*/specs"):
        specs.unlink()
    compiler, nvcc = folder / "bin/g++", folder / "bin/nvcc"
    return {"CXX": f"{compiler} {STATIC}", "CUDAHOSTCXX": compiler, "CUDACXX": nvcc}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--local", action="store_true", help="use this system's compilers and packages, offline"
    )
    local = parser.parse_args().local
    with tempfile.TemporaryDirectory() as name:
        bundle, built = Path(name, "bundle"), ROOT / "dist" if local else Path(name, "built")
        bundle.mkdir()
        tools = {} if local else _toolchain(ROOT / "build/toolchain")
        cache = {} if local else {"LN_LAYERS_CACHE": Path(name, "cache")}
        _run(sys.executable, "-c", COPY_ADAPTERS, bundle, **tools, **cache)
        build = sys.executable, "-m", "build", ROOT, "--outdir", built, *["--no-isolation"] * local
        _run(*build, LN_LAYERS_BUNDLE=bundle, **tools)
        if local:
            return
        (wheel,), (sdist,) = built.glob("*.whl"), built.glob("*.tar.gz")
        with zipfile.ZipFile(wheel) as archive:
            for note in (name for name in archive.namelist() if "libln_layers" in name):
                if note.endswith(".txt"):  # An install leaves it in place of a library.
                    raise SystemExit(f"The wheel lacks kernels: {archive.read(note).decode()}.")
        repair = "repair", "--plat", PLATFORM, *(f"--exclude={name}" for name in BORROWED)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # for patchelf
        _run(sys.executable, "-m", "auditwheel", *repair, "-w", ROOT / "dist", wheel, PATH=path)
        shutil.copy(sdist, ROOT / "dist")


if __name__ == "__main__":
    main()
