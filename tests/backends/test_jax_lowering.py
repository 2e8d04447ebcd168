"""What a kernel's call becomes in an export, or on a card that it was not traced for."""

import numpy as np
import pytest

import ln_layers
from ln_layers._backends.jax import devices, native
from ln_layers._native import checks
from ln_layers._native.libraries import libraries
from tests.backends.support import CELLS, LAYERS, normal, only_on, randomized
from tests.backends.support import framework as jax
from tests.support.compare import assert_close

only_on("jax")

X, F64 = normal(0, (2, 5, 6)), {"dtype": "float64"}
MASK = np.array([[1, 1, 0, 1, 1], [1, 1, 1, 0, 0]], bool)


def as_on_a_card(monkeypatch):
    card = native.CPU._replace(kind="cuda")
    monkeypatch.setattr(devices, "first_card", lambda: card)
    monkeypatch.setattr(checks, "_verdicts", {})
    for name, value in {"mode": "auto", "cuda_obstacle": None, "_told": {}}.items():
        monkeypatch.setattr(libraries, name, value)
    return card


def with_gradients(layer, shape, call):
    """A jitted function, and its arguments."""
    variables = randomized(layer, shape).trainable_variables

    def loss(weights, x):
        def run(*args, **kwargs):
            return layer.stateless_call(weights, layer.non_trainable_variables, *args, **kwargs)[0]

        return sum((y**3).sum() for y in jax.tree.leaves(call(run, x)))

    return jax.jit(jax.value_and_grad(loss, (0, 1))), ([v.value for v in variables], X)


def guarded_layer():
    options = {"projection_units": 3, "max_gradient_growth": 1, "return_state": True}
    layer = LAYERS["lstm"](4, **options, **F64)
    return with_gradients(layer, X.shape, lambda run, x: run(x, mask=MASK))


CASES = {
    "norm": lambda: with_gradients(
        ln_layers.FusedAddLayerNorm(**F64), [X.shape] * 2, lambda run, x: run([x, x**2])
    ),
    "step": lambda: with_gradients(
        CELLS["gru"](6, **F64), (1, 6), lambda run, x: run(x[:1, 0], [x[:1, 1]])
    ),
    "layer": guarded_layer,
    "sequence": guarded_layer,
}


@pytest.mark.parametrize("part", CASES)
def test_an_export_holds_standard_ops_even_after_a_native_trace(part, monkeypatch):
    if part == "sequence":
        card = as_on_a_card(monkeypatch)
        monkeypatch.setattr(native, "device", lambda _: card)
        monkeypatch.setattr(checks, "obstacle", lambda *_: None)
    function, arguments = CASES[part]()
    expected = function(*arguments)
    assert f"ln_layers_{part}_backward" in function.lower(*arguments).as_text()
    exported = jax.export.export(function)(*arguments)
    assert "custom_call @ln_layers" not in exported.mlir_module()
    for pair in zip(*map(jax.tree.leaves, (exported.call(*arguments), expected)), strict=True):
        assert_close(*pair, 1e-10)


@pytest.mark.parametrize("fault", [None, "a test call gave the wrong answer"])
@pytest.mark.filterwarnings("ignore:ln-layers is using slower")
def test_a_layer_that_was_traced_for_a_cpu_is_checked_on_a_card(monkeypatch, fault):
    as_on_a_card(monkeypatch)
    asked = set()
    monkeypatch.setattr(checks, "obstacle", lambda _, use, *rest: asked.add(use.part) or fault)
    function, arguments = guarded_layer()
    text = function.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    assert asked == {"layer"}
    assert ("ln_layers_layer" in text) == (fault is None)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.ones(5, "float32"), 6, "needs 6 of F32 in slot 1, got 5 of F32"),
        (np.ones(6, "float16"), 6, "needs 6 of F32 in slot 1, got 6 of F16"),
        (np.ones(6, "float32"), 2, "needs 6 of F32 in slot 5, got 2 of F32"),
    ],
)
def test_the_handler_checks_its_buffers(x, y, message):
    assert native.obstacle() is None
    results = [jax.ShapeDtypeStruct((y,), "float32"), jax.ShapeDtypeStruct((0,), "uint8")]
    slots = {"inputs": np.int32([1]), "outputs": np.int32([5])}
    sizes = {"outer": np.int64(2), "width": np.int64(3), "inner": np.int64(1)}
    with pytest.raises(Exception, match=message):
        jax.block_until_ready(
            jax.ffi.ffi_call("ln_layers_norm_forward", results)(x, **slots, **sizes)
        )
