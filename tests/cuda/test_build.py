"""The build with nvcc, and the library that it gives on a machine with no GPU."""

import ctypes.util
import os
import re
import shutil
import sys

import pytest

from tests.cuda import cases
from tests.cuda.toolchain import CMAKE, ROOT, build_cuda, run
from tests.support import abi

SKIPPED = "-- ln-layers: building without CUDA: "


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The library for an A100 and an H100, with warnings as errors, and ptxas's report."""
    folder = tmp_path_factory.mktemp("cuda")
    path, log = build_cuda(folder, "80,90", "-DLN_WERROR=ON", NVCC_APPEND_FLAGS="-Xptxas=-v")
    if SKIPPED + "no nvcc" in log:
        pytest.skip("there is no nvcc")
    assert path.exists(), log
    return path, log


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_no_float32_or_16_bit_kernel_spills(built, architecture):
    pattern = rf"entry function '(\w+)' for '{architecture}'\n.*\s+(\d+) bytes stack frame"
    # In a mangled name, "Id" opens template arguments that start with double.
    found = re.findall(pattern, built[1])
    stacks = {name: int(size) for name, size in found if not re.search(r"Id(L|EE)", name)}
    counts = {"NormForward": 18, "NormBackward": 9, "CellStep": 20, "Resident": 30}
    for family, count in counts.items():
        assert sum(family + "I" in name for name in stacks) == count
    # On sm_80, two LSTMs' resident backward kernels are some registers short at two units a thread.
    short = r"ResidentILi[03]E.*DirectionE1ELi2E"
    allowed = {name: 64 for name in stacks if architecture == "sm_80" and re.search(short, name)}
    assert {name: size for name, size in stacks.items() if size > allowed.get(name, 0)} == {}


def test_only_the_c_interface_is_exported(built):
    headers = "".join(path.read_text() for path in ROOT.glob("*/ln_*.h"))
    declared = set(re.findall(r"^LN_API .*?(ln_\w+)\(", headers, re.MULTILINE))
    # Only the CPU library has these.
    declared -= {"ln_run_tasks_on_openmp", "ln_bfloat16_problem"}
    declared -= {"ln_int8_instructions", "ln_int8_problem"}
    exported = run(["nm", "--dynamic", "--defined-only", "--format=posix", built[0]])
    assert {line.split()[0] for line in exported.splitlines()} == declared


def test_nothing_of_cudas_is_linked_dynamically(built):
    assert not re.search(r"NEEDED.*libcu", run(["readelf", "--dynamic", built[0]]))
    assert not re.search(r" _*cu", run(["nm", "--dynamic", "--undefined-only", built[0]]))


def test_loads_quietly_and_names_its_architectures(built):
    code = f"from tests.support import abi; print(abi.Library({str(built[0])!r}).target())"
    assert run([sys.executable, "-c", code]) == "sm_80 sm_90 compute_80\n"


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="there is a driver")
@pytest.mark.parametrize(
    "case",
    [cases.norm((3, 8, 1)), cases.step("lstm", 2, 8), cases.sequence("gru", 2, 2, 8)],
    ids=["norm", "step", "sequence"],
)
def test_a_call_with_no_driver_is_a_device_error(built, case):
    message = "status 3: .* failed with cudaErrorInsufficientDriver: CUDA driver version is insuff"
    with pytest.raises(abi.KernelError, match=message):
        case(abi.Library(built[0]))


@pytest.fixture(scope="module")
def configure(tmp_path_factory):
    """Configures the project with these variables, and returns the one line that CUDA prints."""
    folder = tmp_path_factory.mktemp("configure")

    def status_line(**variables):
        unset = {"CUDACXX": "", "CUDA_HOME": "", "LN_LAYERS_CUDA_ARCHS": ""}
        log = run([CMAKE, "-S", ROOT, "-B", folder, "-DLN_CPU=OFF"], **unset | variables)
        (line,) = (line for line in log.splitlines() if re.match("-- ln-layers: .*CUDA", line))
        return line

    status_line(LN_LAYERS_CUDA_ARCHS="none")
    return status_line


def broken_nvcc(folder, version):
    """It answers questions about itself, but compiles nothing."""
    path = folder / "bin/nvcc"
    path.parent.mkdir(parents=True)
    path.write_text(
        "#!/bin/sh\n"
        'case "$1" in\n'
        f"  --version) echo 'Cuda compilation tools, release {version}, V{version}.1';;\n"
        "  --list-gpu-code) echo sm_75 sm_80 sm_86 sm_90;;\n"
        "  *) echo 'error: unsupported GNU version' >&2; exit 1;;\n"
        "esac\n"
    )
    path.chmod(0o755)
    return path


def test_without_a_usable_nvcc_one_line_says_why(configure, tmp_path):
    old, broken = broken_nvcc(tmp_path / "old", "11.8"), broken_nvcc(tmp_path / "new", "12.4")
    for variables, reason in [
        ({"PATH": str(tmp_path)}, "no nvcc in CUDACXX, CUDA_HOME or PATH"),
        ({"LN_LAYERS_CUDA_ARCHS": "none"}, "LN_LAYERS_CUDA_ARCHS is none"),
        ({"CUDACXX": "/missing/nvcc"}, "/missing/nvcc is not nvcc 12 or 13"),
        ({"CUDACXX": str(old)}, f"{old} is not nvcc 12 or 13"),
        ({"CUDACXX": str(broken)}, f"{broken} cannot compile: error: unsupported GNU version"),
        (
            {"CUDACXX": str(broken), "LN_LAYERS_CUDA_ARCHS": "8.6,sm_120"},
            "LN_LAYERS_CUDA_ARCHS names 120, which nvcc 12.4 does not support",
        ),
    ]:
        assert configure(**variables) == SKIPPED + reason


def test_nvcc_keeps_its_own_host_compiler_unless_one_is_named(configure, tmp_path):
    nvcc = broken_nvcc(tmp_path, "12.4")
    nvcc.write_text(nvcc.read_text().replace("'error: unsupported GNU version'", '"error: $*"'))
    assert "-ccbin" not in configure(CUDACXX=str(nvcc), CUDAHOSTCXX="")
    assert "-ccbin g++-11" in configure(CUDACXX=str(nvcc), CUDAHOSTCXX="g++-11")


def test_cudacxx_comes_before_cuda_home_and_that_before_path(configure, tmp_path):
    first, second, third = (broken_nvcc(tmp_path / name, "11.8") for name in "abc")
    variables = {"PATH": f"{third.parent}:{os.environ['PATH']}"}
    assert str(third) in configure(**variables)
    variables["CUDA_HOME"] = str(second.parents[1])
    assert str(second) in configure(**variables)
    assert str(first) in configure(**variables, CUDACXX=str(first))


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc on PATH")
def test_the_default_covers_every_major_architecture_sm_86_and_ptx(configure):
    *chosen, ptx = configure().split(" for ")[1].split()
    supported = re.findall(r"sm_\d+", run(["nvcc", "--list-gpu-code"]))
    chosen.remove("sm_86")
    assert sorted(name[:-1] for name in chosen) == sorted({name[:-1] for name in supported})
    assert ptx == "compute_80"
