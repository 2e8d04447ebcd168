"""A layer op asks for the first-use check where it runs. The CPU stands in for a card."""

import numpy as np
import pytest
import tensorflow as tf

import ln_layers
from ln_layers._backends import tensorflow as xp
from ln_layers._backends.tensorflow import landing, native
from ln_layers._backends.tensorflow.loading import kernels
from ln_layers._native import checks
from ln_layers._native.libraries import libraries


@pytest.fixture
def watched(monkeypatch):
    evaluate = native.evaluate
    monkeypatch.setattr(
        native, "evaluate", lambda f, a, dtypes, _: evaluate(f, a, dtypes, native.CPU)
    )
    monkeypatch.setattr(checks, "_verdicts", {})
    monkeypatch.setattr(libraries, "cuda_obstacle", None)
    yield lambda: landing.watch(xp, gpu=False)
    kernels.library.ln_adapter_use_check(False, None)


@pytest.mark.parametrize("compiled", [False, True], ids=["graph", "XLA"])
@pytest.mark.parametrize("works", [True, False])
@pytest.mark.sampled(2)
def test_a_traced_layer_is_checked_once(watched, monkeypatch, compiled, works):
    layer, x = ln_layers.LayerNormLSTM(9), tf.random.normal([2, 3, 4])
    expected, run = layer(x), native.layer
    graph = tf.function(layer, jit_compile=compiled, autograph=False).get_concrete_function(x)
    if not works:
        monkeypatch.setattr(native, "layer", lambda *a: (2 * run(*a)[0], run(*a)[1]))
    watched()
    for _ in range(2):
        if works:
            np.testing.assert_allclose(graph(x), expected, atol=1e-6)
        else:
            with pytest.raises(tf.errors.OpError, match=r"traced for a CPU.*gave the wrong answer"):
                graph(x)
    assert [use.width for _, use, *_ in checks._verdicts if use.part == "layer"] == [9]
