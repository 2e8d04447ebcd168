"""Building and installing the package. The slow tests need a package index."""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from scripts import build_libraries
from scripts.cuda_compiler import WHEELS
from tests.install import scenarios
from tests.install.processes import run

ROOT = Path(__file__).resolve().parents[2]
BUILT = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "lib", "runs")
LIBRARIES = "ln_layers/_native/lib"
OFFLINE = "--no-index", "--no-build-isolation"


def call(*command, cwd=None, **environment):
    # A checkout on the caller's path would hide the package that was just installed.
    environment = {**os.environ, "PYTHONPATH": "", "LN_LAYERS_CUDA_ARCHS": "none", **environment}
    done = subprocess.run(
        [str(part) for part in command],
        cwd=cwd,
        env={name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def checkout(folder):
    """A copy of the project in which nothing has been built."""
    return Path(shutil.copytree(ROOT, folder / "checkout", ignore=BUILT))


def committed(folder):
    """Such a copy, as a git repository."""
    project = checkout(folder)
    git = "git", "-C", project, "-c", "user.name=Test", "-c", "user.email=test@example.com"
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        call(*git, *arguments)
    return project


def install(source, target, *options, **environment):
    pip = sys.executable, "-m", "pip", "install", "--no-deps", "--no-cache-dir"
    call(*pip, "--target", target, *options, source, **environment)
    return target


def use(folder, *path, **environment):
    outcome = run(scenarios.use, path=path, LN_LAYERS_CACHE=folder / "cache", **environment)
    assert Path(outcome.ok()["file"]).is_relative_to(path[0])
    return outcome


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """An sdist, and the wheel that this system's compiler builds from it."""
    project = checkout(tmp_path_factory.mktemp("release"))
    # `make setup` has built every instruction set, so one will do here.
    (settings := project.parent / "settings.cmake").write_text(
        'set(LN_CPU_TARGETS baseline CACHE STRING "")'
    )
    call(
        sys.executable,
        "-m",
        "build",
        "--no-isolation",
        "--skip-dependency-check",
        project,
        CMAKE_TOOLCHAIN_FILE=settings,
    )
    return {path.suffix: path for path in (project / "dist").iterdir()}


@pytest.fixture(scope="module")
def installed(dist, tmp_path_factory):
    """That wheel, with the C++ adapters that the manylinux one also holds."""
    site = install(dist[".whl"], tmp_path_factory.mktemp("site"), *OFFLINE)
    script = "import build_wheels; exec(build_wheels.COPY_ADAPTERS)"
    call(sys.executable, "-c", script, site / LIBRARIES, cwd=ROOT, PYTHONPATH="scripts")
    return site


@pytest.mark.parametrize(
    ("python", "system", "machine", "wanted"),
    [
        ("3.11", "linux", "x86_64", True),
        ("3.14", "darwin", "arm64", True),
        ("3.12", "win32", "AMD64", True),
        ("3.15", "linux", "x86_64", False),
        ("3.12", "darwin", "x86_64", False),
        ("3.12", "win32", "ARM64", False),
    ],
)
def test_tensorflow_is_required_only_where_it_has_a_wheel(python, system, machine, wanted):
    given = {"python_version": python, "sys_platform": system, "platform_machine": machine}
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    names = {r.name for r in map(Requirement, listed) if not r.marker or r.marker.evaluate(given)}
    assert names == {"keras", "numpy", "wrapt", *["tensorflow", "dm-sonnet"] * wanted}


@pytest.mark.parametrize(
    ("system", "machine", "programs", "target", "wanted"),
    [
        ("linux", "x86_64", "g++ make", None, "jaxlib"),
        ("linux", "x86_64", "clang++", None, "ninja jaxlib"),
        ("linux", "aarch64", "make", "aarch64-linux-gnu.2.28", "ziglang jaxlib"),
        ("linux", "riscv64", "", None, ""),
        ("musl", "x86_64", "g++ make", None, ""),
        ("win32", "amd64", "g++ make", "x86_64-windows-gnu", "ziglang ninja jaxlib"),
        ("win32", "arm64", "", "aarch64-windows-gnu", "ziglang ninja"),
        ("darwin", "arm64", "c++ make", "aarch64-macos.11.0", "ziglang ninja jaxlib"),
        ("darwin", "x86_64", "", "x86_64-macos.11.0", "ziglang ninja"),
        ("monterey", "arm64", "c++ make", None, ""),
        ("freebsd14", "amd64", "c++ make", None, ""),
    ],
)
def test_an_install_fetches_only_what_it_lacks_and_can_get(
    system, machine, programs, target, wanted, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.delenv("CXX", raising=False)
        patch.setattr(sys, "platform", {"musl": "linux", "monterey": "darwin"}.get(system, system))
        patch.setattr(platform, "mac_ver", lambda: ("12.7" if system == "monterey" else "13.0",))
        patch.setattr(platform, "libc_ver", lambda: ("glibc" * (system == "linux"), ""))
        patch.setattr(platform, "machine", lambda: machine)
        patch.setattr(sysconfig, "get_platform", lambda: f"win-{machine}")
        patch.setattr(shutil, "which", lambda name: name in programs.split())
        chosen, listed = build_libraries.zig_target(), build_libraries.requirements()
    assert (chosen, [Requirement(each).name for each in listed]) == (target, wanted.split())


def test_the_wheels_use_the_oldest_supported_jax_and_the_same_zig_as_an_install():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = extras["optional-dependencies"]
    assert f"jax>={min(build_libraries.OLDEST_JAXLIB.items())[1]}" in extras["jax"]
    assert build_libraries.ZIG in extras["wheel"]


def test_the_sdist_holds_no_binaries(dist):
    with tarfile.open(dist[".gz"]) as archive:
        names = archive.getnames()
    suffixes = {Path(name).suffix for name in names}
    assert {Path(name).name for name in names} >= {"build_backend.py", "zig.cmake"}
    assert suffixes >= {".py", ".cc", ".cu", ".cmake", ".map"}
    assert not suffixes & {".so", ".o", ".pyc"}


def test_the_wheel_holds_only_the_package(dist):
    with zipfile.ZipFile(dist[".whl"]) as archive:
        names = archive.namelist()
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"ln_layers"}
    assert "ln_layers/py.typed" in names
    built = {f"{LIBRARIES}/libln_layers_{name}.so" for name in ("cpu", "jax", "tensorflow")}
    assert built <= set(names)
    assert "-py3-none-linux_" in dist[".whl"].name


def test_the_wheel_runs_natively_with_no_compiler(installed, tmp_path):
    outcome = use(tmp_path, installed, CXX="absent", LN_LAYERS_KERNELS="require")
    assert outcome.value["ran"]
    assert Path(outcome.value["adapter"]).is_relative_to(installed)
    assert outcome.value["xla"] == any(installed.glob(f"{LIBRARIES}/xla-tf*.so"))
    assert "LN_LAYERS_CUDA_ARCHS was 'none'" in outcome.value["cuda_problem"]
    assert outcome.warnings == []
    assert not (tmp_path / "cache").exists()


def test_a_lower_instruction_set_can_be_forced():
    info = run(scenarios.use, path=[ROOT], LN_LAYERS_ISA="baseline").ok()
    assert (info["ran"], info["instruction_set"]) == (True, "baseline")


def test_an_unbuilt_checkout_uses_the_installed_kernels(installed, tmp_path):
    project = checkout(tmp_path)
    script = "import ln_layers; print(ln_layers.__file__, ln_layers.info()['adapter'])"
    output = call(sys.executable, "-c", script, cwd=project, PYTHONPATH=installed, CXX="absent")
    assert f"{project}/ln_layers/__init__.py {installed}/ln_layers/" in output


def test_with_no_compiler_the_install_succeeds_and_import_warns_once(dist, tmp_path):
    site = install(dist[".gz"], tmp_path / "site", *OFFLINE, CXX="absent")
    outcome = use(tmp_path, site, CXX="absent")
    (warning,) = outcome.warnings
    assert "no working C++ compiler" in warning
    assert "Install g++" in warning
    assert not outcome.value["ran"]


def new_environment(folder):
    """A virtual environment that borrows this one's packages. Returns its Python."""
    call(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    (site,) = folder.glob("venv/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "venv" / "bin" / "python"


def self_check(python, folder, **environment):
    output = call(python, "-m", "ln_layers", cwd=folder, LN_LAYERS_KERNELS="require", **environment)
    assert "native: True" in output
    assert "self-check: passed" in output
    return output


@pytest.mark.slow
def test_install_from_the_sdist(dist, tmp_path):
    site = install(dist[".gz"], tmp_path / "site")
    assert {path.name.split("-")[0] for path in site.iterdir()} == {"ln_layers"}
    output = self_check(sys.executable, tmp_path, PYTHONPATH=site)
    assert "cuda_problem: libln_layers_cuda.so is missing because LN_LAYERS_CUDA_ARCHS" in output


@pytest.mark.slow
def test_install_from_a_git_url(tmp_path):
    project = committed(tmp_path)
    site = install(f"git+file://{project}", tmp_path / "site")
    shutil.rmtree(project)
    assert use(tmp_path, site, LN_LAYERS_XLA="off").value["ran"]


@pytest.mark.slow
def test_editable_install(tmp_path):
    project, python = checkout(tmp_path), new_environment(tmp_path)
    call(python, "-m", "pip", "install", "--no-deps", "--ignore-installed", "-e", project)
    assert (project / "ln_layers/_native/lib/libln_layers_cpu.so").is_file()
    self_check(python, tmp_path)


@pytest.mark.slow
def test_install_with_nvcc_from_pip_then_run_the_example_from_the_checkout(tmp_path):
    project, python = checkout(tmp_path), new_environment(tmp_path)
    pip = python, "-m", "pip", "install", "--ignore-installed"
    call(*pip, WHEELS)
    home = call(python, "-c", "import nvidia.cu13 as m; print(m.__path__[0])").strip()
    cuda = {"CUDA_HOME": home, "CUDACXX": "", "LN_LAYERS_CUDA_ARCHS": "90"}
    call(*pip, "--no-deps", ".", cwd=project, **cuda)

    output = self_check(python, tmp_path, CUDA_VISIBLE_DEVICES="")
    assert "cuda_architectures: sm_90" in output
    assert "cuda_problem: TensorFlow sees no GPU" in output
    assert "ln-layers is using" not in output

    pairs = tmp_path / "pairs.tsv"
    pairs.write_text("".join(f"number {n} is here\tle nombre {n} est ici\n" for n in range(200)))
    train = "train", "--train", pairs, "--dev", pairs, "--minutes", 0.02, "--out", tmp_path / "run"
    output = call(
        python, "-m", "examples.translate", *train, cwd=project, LN_LAYERS_KERNELS="require"
    )
    assert "BLEU" in output
