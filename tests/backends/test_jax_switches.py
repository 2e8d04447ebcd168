"""What JAX's precision and determinism switches put in a sequence's problem."""

import importlib
import re

import pytest

import ln_layers
from ln_layers._native import abi
from tests.backends.support import framework as jax
from tests.backends.support import only_on

only_on("jax")
switches = importlib.import_module("ln_layers._backends.jax.switches")

# Significant bits of a factor. TF32 has 11.
PRECISIONS = {
    **{None: 11, "default": 11, "high": 11, "tensorfloat32": 11, "bfloat16": 8},
    **{"highest": 24, "float32": 24, "F32_F32_F32": 24, "F64_F64_F64": 53},
    **{"ANY_F8_ANY_F8_F32": 4, "F16_F16_F32": 11, "BF16_BF16_F32": 8, "TF32_TF32_F32": 11},
    **{"BF16_BF16_F32_X3": 16, "BF16_BF16_F32_X6": 24, "BF16_BF16_F32_X9": 24},
    "TF32_TF32_F32_X3": 22,
}


@pytest.mark.parametrize("precision", PRECISIONS)
def test_tf32_is_allowed_only_where_it_has_the_bits_that_were_asked_for(precision):
    with jax.default_matmul_precision(precision):
        assert switches.fields()["allow_tf32"] == (PRECISIONS[precision] <= 11)


@pytest.mark.parametrize(
    ("flags", "recurrence"),
    [
        ("", "auto"),
        ("--xla_gpu_deterministic_ops=true", "repeatable"),
        ("--xla_gpu_exclude_nondeterministic_ops --xla_gpu_autotune_level=0", "repeatable"),
        ("--xla_gpu_deterministic_ops=false", "auto"),
        ("--xla_gpu_deterministic_ops=1 --xla_gpu_deterministic_ops=0", "auto"),
    ],
)
def test_xlas_flags_for_determinism(monkeypatch, flags, recurrence):
    monkeypatch.setenv("XLA_FLAGS", flags)
    assert abi.RECURRENCES[switches.fields()["recurrence"]] == recurrence


def test_both_directions_get_the_switches(monkeypatch):
    def fields(units):
        layer, x = ln_layers.LayerNormGRU(units), jax.numpy.ones((2, 3, 4), "float32")
        layer.build(x.shape)
        text = jax.jit(jax.grad(lambda x: layer(x).sum())).lower(x).as_text()
        return re.findall(r"allow_tf32 = (\d).*? recurrence = (\d)", text)

    assert fields(17) == [("1", str(abi.RECURRENCES.index("auto")))] * 2
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_deterministic_ops=true")
    with jax.default_matmul_precision("TF32_TF32_F32_X3"):
        assert fields(19) == [("0", str(abi.RECURRENCES.index("repeatable")))] * 2
