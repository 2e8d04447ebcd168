import os
import platform
import shutil
from pathlib import Path

import pytest

from tests.support import abi

ROOT = Path(__file__).parents[2]
TARGETS = {"x86_64": ["baseline", "avx2", "avx512"], "aarch64": ["baseline", "neon"]}
# LN_TEST_TARGETS names those of LN_TEST_LIBRARY.
BUILT = os.environ.get("LN_TEST_TARGETS", "").split() or TARGETS.get(
    platform.machine(), ["baseline"]
)
NEEDS = {"avx2": {"avx2", "fma"}, "avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl"}}


@pytest.fixture(scope="session")
def open_library(tmp_path_factory):
    """Opens a fresh copy of the CPU library, which reads LN_LAYERS_ISA once."""
    built = ROOT / "ln_layers/_native/lib/libln_layers_cpu.so"

    def open_with(target):
        copy = shutil.copy(os.environ.get("LN_TEST_LIBRARY", built), tmp_path_factory.mktemp("lib"))
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LN_LAYERS_ISA", target)
            library = abi.Library(copy)
            return library, library.target()

    return open_with


@pytest.fixture(scope="session")
def machine_targets():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    return [target for target in BUILT if NEEDS.get(target, set()) <= flags]


@pytest.fixture(scope="session", params=BUILT)
def library(request, open_library, machine_targets):
    if request.param not in machine_targets:
        pytest.skip(f"this processor has no {request.param}")
    library, target = open_library(request.param)
    assert target == request.param
    return library
