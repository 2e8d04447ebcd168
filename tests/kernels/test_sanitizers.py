"""The CPU kernels under the address, undefined-behaviour and thread sanitizers.

Those builds emulate the bfloat16 and VNNI instructions, so their paths are tested on any processor.
"""

import os
import subprocess
import sys

import pytest

from tests.kernels.conftest import ROOT

LIBRARY = "libln_layers_cpu.so"
FILES = [f"tests/kernels/test_{name}.py" for name in ("cpu", "int8", "threads", "huge_rows")]


def build(folder, sanitizers, targets):
    options = (
        "-DLN_CUDA=OFF",
        f"-DLN_SANITIZE={sanitizers}",
        f"-DLN_CPU_TARGETS={';'.join(targets)}",
    )
    subprocess.run(["cmake", "-S", ROOT, "-B", folder, *options], check=True)
    subprocess.run(["cmake", "--build", folder, "--parallel", "2"], check=True)
    return folder / LIBRARY


def run_tests(library, targets, chosen, **variables):
    runtimes = [
        subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = {
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0",  # Python leaks by design.
        "LN_TEST_TARGETS": " ".join(targets),
        "LN_TEST_LIBRARY": str(library),
        "LN_TEST_PAIRS": "avx512_bf16",
    }
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-qxs",
        "-p",
        "no:cacheprovider",
        *FILES,
        "-k",
        chosen,
    ]
    result = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-5000:]


@pytest.mark.parametrize("which", ["best", pytest.param("others", marks=pytest.mark.slow)])
def test_no_bad_access_or_undefined_behaviour(tmp_path, machine_targets, which):
    targets = machine_targets[-1:] if which == "best" else machine_targets[:-1]
    if not targets:
        pytest.skip("this processor has one instruction set")
    library = build(tmp_path, "address,undefined", targets)
    # The rare path is one template, and a 16-bit type asks the most of its addressing.
    run_tests(library, targets, "test_cpu or random_layers or thread_count or bfloat16")
    if wide := [target for target in targets if target != "baseline"]:  # AMX needs wide panels.
        run_tests(library, wide, "bfloat16", LN_EMULATE_AMX="1", LN_TEST_PAIRS="amx_bf16")
        # Instructions that fail their first-use check give way to the next best.
        wrong = "a test product gave the wrong answer on amx_bf16"
        for fault, left, problem in [
            ("2", "avx512_bf16", wrong),
            ("1", "none", f"{wrong} and on avx512_bf16"),
        ]:
            expected = {"LN_TEST_PAIRS": left, "LN_TEST_PAIRS_PROBLEM": problem}
            cases = "random_layers or (random_sequences and bfloat16)"
            chosen = f"best_instructions or (gru_sum and ({cases}))"
            run_tests(library, wide, chosen, LN_EMULATE_AMX="1", LN_EMULATE_FAULT=fault, **expected)


def test_teams_have_no_data_race(tmp_path, machine_targets):
    library, program = build(tmp_path, "thread", machine_targets[-1:]), tmp_path / "run_teams"
    source = ROOT / "tests/kernels/run_teams.cc"
    flags = "-std=c++17", "-fsanitize=thread", "-pthread", f"-I{ROOT}", f"-Wl,-rpath,{tmp_path}"
    subprocess.run(["c++", *flags, source, library, "-o", program], check=True)
    # Older runtimes cannot place their shadow memory if addresses are drawn from a wide range.
    fixed = ["setarch", "-R"] if subprocess.call(["setarch", "-R", "true"]) == 0 else []
    result = subprocess.run([*fixed, program], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "5 threads\n"), result.stderr[-5000:]
