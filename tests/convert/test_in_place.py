"""`convert(model, inplace=True)`. backends/test_convert.py has the rest."""

import types

import keras
import pytest
from keras import layers

import ln_layers
from ln_layers._native import choice
from tests.convert.support import Block, X, chain, randomise, reloaded, unfused
from tests.support.compare import assert_close


@pytest.mark.filterwarnings("ignore:`build\\(\\)` was called on layer")
def test_nested_models_keep_their_variables_and_forget_their_traces(tmp_path):
    inner = keras.Sequential([layers.RMSNormalization()])
    model = chain(inner, Block())
    randomise(model, X)
    inner.predict_on_batch(X)
    expected, weights = model(X), [id(weight) for weight in model.weights]
    ln_layers.convert(model, inplace=True)
    assert unfused(model) == []
    assert inner.predict_function is None
    assert [id(weight) for weight in model.weights] == weights
    assert_close(model(X), expected, 2e-5)
    reloaded(model, tmp_path)


def test_a_model_that_cannot_be_cloned():
    class Opaque(keras.Model):
        def __init__(self, settings):
            super().__init__()
            self.norm = layers.LayerNormalization(epsilon=settings.epsilon)

    model = ln_layers.convert(Opaque(types.SimpleNamespace(epsilon=0.1)), inplace=True)
    assert isinstance(model.norm, ln_layers.FusedLayerNorm)


@pytest.mark.parametrize("can_compile", [True, False])
def test_jit_compile_stays_on_if_the_kernels_can_be_compiled(can_compile, monkeypatch):
    model = chain(layers.LayerNormalization())
    model.compile("sgd", "mse", jit_compile=True)
    expected = model.test_on_batch(X, X)
    if not can_compile:
        monkeypatch.setattr(choice, "supports_jit", lambda *_: False)
    ln_layers.convert(model, inplace=True)
    assert model.jit_compile is can_compile
    assert_close(model.test_on_batch(X, X), expected, 2e-5)


def test_kernels_that_fail_to_load_leave_the_model_as_it_was(monkeypatch):
    def fail(*_):
        raise RuntimeError("no kernels")

    model = chain(layers.LayerNormalization(name="a"), layers.RMSNormalization(name="b"))
    model.compile("sgd", "mse", jit_compile=True)
    monkeypatch.setattr(choice, "supports_jit", fail)
    with pytest.raises(RuntimeError, match="no kernels"):
        ln_layers.convert(model, inplace=True)
    assert (unfused(model), model.jit_compile) == (["a", "b"], True)
