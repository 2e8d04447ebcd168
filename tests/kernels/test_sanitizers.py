"""Runs the other tests here against a build with ASan and UBSan.

That build also emulates the bfloat16 dot instruction, so its path is tested on any processor.
"""

import os
import subprocess
import sys

import pytest

from tests.kernels.conftest import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("which", ["best", "others"])
def test_the_kernels_are_clean(tmp_path, machine_targets, which):
    targets = machine_targets[-1:] if which == "best" else machine_targets[:-1]
    if not targets:
        pytest.skip("this processor has one instruction set")
    options = ["-DLN_CUDA=OFF", "-DLN_SANITIZE=ON", f"-DLN_CPU_TARGETS={';'.join(targets)}"]
    subprocess.run(["cmake", "-S", ROOT, "-B", tmp_path, *options], check=True)
    subprocess.run(["cmake", "--build", tmp_path, "--parallel", "2"], check=True)
    runtimes = [
        subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = {
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0",  # Python leaks by design.
        "LN_TEST_TARGETS": " ".join(targets),
        "LN_TEST_LIBRARY": str(tmp_path / "libln_layers_cpu.so"),
    }
    result = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-qxs",
            "-p",
            "no:cacheprovider",
            "tests/kernels/test_cpu.py",
            "tests/kernels/test_threads.py",
            "tests/kernels/test_huge_rows.py",
            # The rare path is one template, and a 16-bit type asks the most of its addressing.
            *("-k", "test_cpu or thread_count or bfloat16"),
        ],
        cwd=ROOT,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-5000:]
