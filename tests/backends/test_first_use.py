"""The first-use check and the fallback on JAX and PyTorch, with the CPU standing in for a GPU."""

import subprocess
import sys

import pytest

import ln_layers
from ln_layers import _backends
from ln_layers._native import checks
from ln_layers._native.libraries import libraries
from tests.backends.support import BACKEND, framework, kernels_used, normal, sampled_on

pytestmark = pytest.mark.skipif(BACKEND == "tensorflow", reason="tests/install has TensorFlow's")


@pytest.fixture
def native(monkeypatch):
    native = _backends.of_keras().native
    assert native.obstacle() is None  # On JAX, this registers the handlers.
    card = native.device(None)._replace(kind="cuda")
    monkeypatch.setattr(native, "_described" if BACKEND == "torch" else "device", lambda _: card)
    monkeypatch.setattr(checks, "_verdicts", {})
    for name, value in {"mode": "auto", "cuda_obstacle": None, "_told": {}}.items():
        monkeypatch.setattr(libraries, name, value)
    return native


@pytest.mark.parametrize(
    ("part", "dtype"), [("step", "float32"), ("sequence", "bfloat16"), ("layer", "float16")]
)
@sampled_on("jax", 1)
def test_working_kernels_pass(native, part, dtype):
    assert (
        checks.obstacle(_backends.of_keras(), checks.Use(part), dtype, native.device(None)) is None
    )


def test_the_check_runs_once_even_inside_a_trace(native):
    assert kernels_used(ln_layers.layer_norm, normal(0, (2, 5))) == {
        "norm_forward",
        "norm_backward",
    }
    assert list(checks._verdicts.values()) == [None]


def test_a_wrong_kernel_gives_a_warning_and_standard_ops(native, monkeypatch):
    norm, x = native.norm, normal(0, (2, 5))
    monkeypatch.setattr(native, "norm", lambda *arguments: (2 * norm(*arguments)[0], None))
    with pytest.warns(RuntimeWarning, match="its GPU kernels: .* gave the wrong answer") as caught:
        assert kernels_used(ln_layers.layer_norm, x) == set()
    assert sum("ln-layers" in str(warning.message) for warning in caught) == 1
    monkeypatch.setattr(libraries, "mode", "require")
    with pytest.raises(RuntimeError, match="LN_LAYERS_KERNELS is 'require'"):
        ln_layers.layer_norm(x)


on_torch = pytest.mark.skipif(BACKEND != "torch", reason="once is enough, or it is PyTorch's own")


@on_torch
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_norm_on_a_card_compiles_as_one_graph(native, dynamic):
    x, gamma = normal(0, (2, 3, 20)), normal(1, (3, 20))

    def norm(x):
        return ln_layers.layer_norm(x, gamma, axis=(1, 2))

    compiled = framework.compile(norm, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    assert framework.equal(compiled(x), norm(x))
    assert [use.width for _, use, *_ in checks._verdicts] == [64]


@on_torch
def test_the_check_runs_in_a_thread_that_outlives_the_main_one():
    script = """
import threading
from ln_layers._backends import torch as xp
from ln_layers._native import checks

def late():
    threading.main_thread().join()
    print(checks.obstacle(xp, checks.Use("norm"), "float32", xp.native.CPU))

threading.Thread(target=late).start()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "None\n", done.stderr


def test_bfloat16_instructions_that_fail_give_one_warning(monkeypatch):
    monkeypatch.setattr(libraries, "_told", {})
    monkeypatch.setattr(libraries.cpu, "ln_bfloat16_problem", lambda: b"amx_bf16 is wrong")
    with pytest.warns(RuntimeWarning, match="slower instructions .* amx_bf16 is wrong") as caught:
        ln_layers.layer_norm(ln_layers.layer_norm(normal(0, (2, 5), "bfloat16")))
    assert sum("ln-layers" in str(warning.message) for warning in caught) == 1
