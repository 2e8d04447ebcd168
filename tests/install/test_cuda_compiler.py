"""Which nvcc an install uses or fetches, with a stand-in driver. The slow test needs an index."""

import ctypes
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
WHEELS = "cuda-toolkit[nvcc,crt,nvvm,cudart,cccl]==13.5.*"
# What cuDriverGetVersion says under each driver.
CUDA_VERSIONS = {470: 11040, 550: 12040, 580: 13000}
# The toolkit's stub library fails every call, and also hides this machine's real driver.
NO_DRIVER = None


def fake_nvcc(home, version, accepts="*"):
    """It gives its version, passes a probe whose arguments match `accepts`, and builds nothing."""
    path = home / "bin/nvcc"
    path.parent.mkdir(parents=True)
    path.write_text(
        "#!/bin/sh\n"
        'case "$*" in\n'
        f"  --version) echo 'release {version}, V{version}.1';;\n"
        "  --list-gpu-code) echo sm_90;;\n"
        "  *--verbose*) echo 'fatal: not a real nvcc' >&2; exit 1;;\n"
        f"  {accepts}) ;;\n"
        "  *) echo 'error: unsupported GNU version' >&2; exit 1;;\n"
        "esac\n"
    )
    path.chmod(0o755)
    return path


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """Gives the environment of a machine with that driver, and with these tools but no nvcc."""
    tools = tmp_path_factory.mktemp("tools")
    for folder in filter(Path.is_dir, map(Path, os.get_exec_path())):
        for tool in folder.absolute().iterdir():
            if tool.name != "nvcc" and not (tools / tool.name).is_symlink():
                (tools / tool.name).symlink_to(tool)
    drivers = {}
    for driver, version in {**CUDA_VERSIONS, NO_DRIVER: 0}.items():
        drivers[driver] = tmp_path_factory.mktemp("driver")
        body = f"*version = {version}; return 0;" if version else "return 34;"
        source = f'extern "C" int cuDriverGetVersion(int* version) {{ {body} }}'
        command = ["c++", "-xc++", "-shared", "-fPIC", "-", "-o", drivers[driver] / "libcuda.so.1"]
        subprocess.run(command, input=source, text=True, check=True)

    def environment(driver, nvcc=None, **variables):
        unset = dict.fromkeys(
            ["CUDACXX", "CUDAHOSTCXX", "CXX", "CUDA_HOME", "LN_LAYERS_CUDA_ARCHS"], ""
        )
        path = f"{nvcc.parent}:{tools}" if nvcc else tools
        libraries = filter(None, [str(drivers[driver]), os.environ.get("LD_LIBRARY_PATH")])
        own = {"PATH": path, "LD_LIBRARY_PATH": ":".join(libraries), **variables}
        return {**os.environ, **unset, **{name: str(value) for name, value in own.items()}}

    return environment


@pytest.fixture
def project(tmp_path_factory):
    """A copy of the project in which nothing has been built."""
    built = shutil.ignore_patterns(".*", "*.egg-info", "build", "dist", "lib", "runs", "tests")
    return shutil.copytree(ROOT, tmp_path_factory.mktemp("cuda") / "checkout", ignore=built)


def run(command, environment, cwd=None):
    done = subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def choose(environment):
    """-S hides any compiler wheels that are installed here."""
    code = "import cuda_compiler, json; print(json.dumps(vars(cuda_compiler.choose())))"
    return json.loads(run([sys.executable, "-BSc", code], environment, ROOT / "scripts"))


@pytest.mark.parametrize(
    ("driver", "version", "used", "fetch", "problem"),
    [
        (580, None, False, True, f"isolation was off. Run `pip install '{WHEELS}'`"),
        (580, "11.5", False, True, "no nvcc 12 or 13"),
        (580, "12.9", True, False, None),
        (580, "13.0", True, False, None),
        (550, None, False, False, "older than 580, and there was no nvcc 12. Update"),
        (550, "12.9", True, False, None),
        (550, "13.0", False, False, "bin/nvcc was nvcc 13. Update the driver"),
        (470, "12.9", False, False, "older than 525. Update it"),
        (NO_DRIVER, None, False, False, "no NVIDIA driver, and there was no nvcc 12 or 13. With"),
        (NO_DRIVER, "13.0", True, False, None),
    ],
)
def test_the_choice_suits_the_driver(machine, tmp_path, driver, version, used, fetch, problem):
    nvcc = version and fake_nvcc(tmp_path, version)
    choice = choose(machine(driver, nvcc))
    assert (choice["nvcc"], choice["fetch"]) == (str(nvcc) if used else None, fetch)
    assert problem in choice["obstacle"] if problem else choice["obstacle"] is None


@pytest.mark.parametrize(
    ("driver", "fetch", "cure"),
    [(580, True, "pip install"), (NO_DRIVER, True, "pip install"), (550, False, "micromamba")],
)
def test_an_nvcc_that_cannot_compile_is_passed_over(machine, tmp_path, driver, fetch, cure):
    broken = fake_nvcc(tmp_path / "broken", "12.9", accepts="nothing")
    choice = choose(machine(driver, broken))
    assert (choice["nvcc"], choice["fetch"]) == (None, fetch)
    assert f"{broken} could not compile (error: unsupported GNU version)" in choice["obstacle"]
    assert cure in choice["obstacle"]

    wheel = fake_nvcc(tmp_path / "nvidia/cu13", "13.5")
    choice = choose(machine(driver, broken, PYTHONPATH=tmp_path))
    assert (choice["nvcc"], choice["fetch"]) == (str(wheel) if fetch else None, fetch)
    sound = fake_nvcc(tmp_path / "sound", "12.4")
    assert choose(machine(driver, sound, CUDA_HOME=tmp_path / "broken"))["nvcc"] == str(sound)


def test_the_host_compiler_is_the_first_that_nvcc_accepts(machine, tmp_path):
    def chosen(name, accepts, **variables):
        nvcc = fake_nvcc(tmp_path / name, "12.1", accepts)
        for compiler in ("g++", "g++-9", "g++-10"):
            nvcc.with_name(compiler).symlink_to(nvcc)
        choice = choose(machine(550, nvcc, **variables))
        return choice["nvcc"] and (choice["host"] and Path(choice["host"]).name, "works")

    assert chosen("its own", "*") == (None, "works")
    assert chosen("named", "*", CXX="my++") == ("my++", "works")
    assert chosen("named but rejected", "-std*", CXX="my++") == (None, "works")
    assert chosen("beside it", "*beside*/g++?-std*") == ("g++", "works")
    assert chosen("older", "*g++-9*|*g++-10*") == ("g++-10", "works")
    assert chosen("forced", "-std*", CUDAHOSTCXX="my++") is None


def test_the_variables_come_first(machine, tmp_path):
    old, new = fake_nvcc(tmp_path / "old", "12.9"), fake_nvcc(tmp_path / "new", "13.0")
    assert choose(machine(580, old, CUDA_HOME=tmp_path / "new"))["nvcc"] == str(new)
    assert choose(machine(550, old, CUDA_HOME=tmp_path / "new"))["nvcc"] == str(old)
    assert choose(machine(550, old, CUDACXX=new))["nvcc"] == str(new)
    skipped = choose(machine(580, LN_LAYERS_CUDA_ARCHS="none"))
    assert (skipped["nvcc"], skipped["fetch"]) == (None, False)
    assert "was 'none' at install time. Unset it" in skipped["obstacle"]


def test_the_wheels_are_used_once_fetched_but_not_with_an_old_driver(machine, tmp_path):
    nvcc = fake_nvcc(tmp_path / "nvidia/cu13", "13.0")
    assert choose(machine(580, PYTHONPATH=tmp_path))["nvcc"] == str(nvcc)
    assert choose(machine(550, PYTHONPATH=tmp_path))["nvcc"] is None


def test_an_old_driver_gets_the_documented_commands(machine):
    commands = re.findall("`(.*?)`", choose(machine(550))["obstacle"])
    assert len(commands) == 2
    assert "\n".join(commands) in (ROOT / "docs/cuda.md").read_text()


@pytest.mark.parametrize(("driver", "expected"), [(580, [[WHEELS], [WHEELS], []]), (550, [[]] * 3)])
def test_the_backend_asks_for_the_wheels(machine, project, driver, expected):
    code = (
        "import build_backend as b, json; kinds = 'wheel', 'editable', 'sdist';"
        "print(json.dumps([getattr(b, 'get_requires_for_build_' + k)() for k in kinds]))"
    )
    output = run([sys.executable, "-c", code], machine(driver, PYTHONPATH="scripts"), project)
    asked = json.loads(output.splitlines()[-1])
    assert [[name for name in names if "cuda" in name] for names in asked] == expected
    assert [any("jaxlib" in name for name in names) for names in asked] == [True, True, False]


def test_the_note_holds_the_cause_and_the_cure(machine, project, tmp_path):
    def notes(environment):
        command = [sys.executable, "setup.py", "build_ext", "--build-lib", tmp_path / "built"]
        run(command, environment, project)
        return {path.stem: path.read_text() for path in tmp_path.glob("built/**/lib/*.txt")}

    # With no source to compile, the CPU library takes no time.
    (project / "ops/cpu/cpu.cmake").write_text("")
    old = notes(machine(550))["libln_layers_cuda"]
    broken = notes(machine(580, fake_nvcc(tmp_path, "13.0")))["libln_layers_cuda"]
    bare = notes(machine(580, CXX="absent"))["libln_layers_cpu"]
    rejecting = fake_nvcc(tmp_path / "rejecting", "13.0", accepts="nothing")
    named = notes(machine(580, CUDACXX=rejecting))["libln_layers_cuda"]
    assert re.search(r"could not compile \(error: unsupported GNU version\). Set CUDAHOST", named)
    assert old == choose(machine(550))["obstacle"]
    assert re.search("cannot compile: fatal: not a real nvcc. Set .*CUDAHOSTCXX", broken)
    assert re.search(r"no working C\+\+ compiler.*\. Install g\+\+", bare)


@pytest.mark.slow
def test_pip_fetches_the_compiler_and_builds_with_it(machine, project, tmp_path):
    run([sys.executable, "-m", "venv", tmp_path], os.environ)
    install = [tmp_path / "bin/python", "-m", "pip", "install", "--no-deps", "--no-cache-dir", "."]
    run(install, machine(580, LN_LAYERS_CUDA_ARCHS="90"), project)
    (site,) = tmp_path.glob("lib/*/site-packages")
    assert [path.read_text() for path in site.glob("ln_layers/_native/lib/*.txt")] == []
    library = ctypes.CDLL(str(site / "ln_layers/_native/lib/libln_layers_cuda.so"))
    library.ln_target.restype = ctypes.c_char_p
    assert library.ln_target().startswith(b"sm_90")
    assert not (site / "nvidia").exists()
