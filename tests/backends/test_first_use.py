"""The first-use check and the fallback on JAX and PyTorch, with the CPU standing in for a GPU."""

import pytest

import ln_layers
from ln_layers import _backends
from ln_layers._native import checks
from ln_layers._native.libraries import libraries
from tests.backends.support import BACKEND, kernels_used, normal, sampled_on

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


@pytest.mark.parametrize(("part", "dtype"), [("step", "float32"), ("sequence", "bfloat16")])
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
