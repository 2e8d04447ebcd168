"""What `convert` must get right on each backend: old traces and buffers."""

import keras
import numpy as np
import pytest
from keras import layers

import ln_layers
from ln_layers import _backends
from tests.backends.support import kernels_used, normal, randomized
from tests.support.compare import assert_close

X = np.random.default_rng(0).normal(size=(3, 4, 16)).astype("float32")
# `randomized` replaces the weights, and drawing them first takes seconds on JAX.
ZEROS = {"kernel_initializer": "zeros"}


def test_a_trained_model_runs_the_fused_ops_after_converting_in_place(monkeypatch):
    def trained():
        stack = [keras.Input(X.shape[1:]), layers.Dense(4, **ZEROS), layers.LayerNormalization()]
        model = randomized(keras.Sequential(stack), None)
        model.compile(keras.optimizers.SGD(0.1, momentum=0.9), "mse")
        return model, run(model)

    def run(model):
        results, y = [], X[..., :4]
        for step in (model.train_on_batch, model.test_on_batch):
            results.append((step(X, y), len(calls)))
        return [*results, (model.predict_on_batch(X), len(calls))]

    native, calls = _backends.of_keras().native, []
    norm = native.norm
    monkeypatch.setattr(native, "norm", lambda *args: calls.append(args) or norm(*args))
    (model, _), (twin, _) = trained(), trained()
    expected, jit_compile = run(twin), model.jit_compile
    # While these live, so do the compiler's traces.
    old = model.train_function, model.test_function, model.predict_function
    assert all(old)
    assert not calls

    assert ln_layers.convert(model, inplace=True) is model
    assert (model.compiled, model.jit_compile) == (True, jit_compile)
    results, counts = zip(*run(model), strict=True)
    assert 0 < counts[0] < counts[1] < counts[2]
    for result, (value, _) in zip(results, expected, strict=True):
        assert_close(result, value, 2e-5)  # So the momentum was kept.
    assert kernels_used(model, normal(0, X.shape, "float32")) == {"norm_forward", "norm_backward"}


def test_training_the_copy_leaves_the_originals_weights():
    model = keras.Sequential([keras.Input(X.shape[1:]), layers.LayerNormalization()])
    copy = ln_layers.convert(model)
    copy.compile("sgd", "mse")
    copy.train_on_batch(X, -X)
    assert (model.get_weights()[0] == 1).all()
    assert (copy.get_weights()[0] < 1).all()


@pytest.mark.parametrize("method", ["enable_lora", "quantize"])
def test_lora_and_quantized_models(method):
    inputs = keras.Input(X.shape[1:])
    attention, norm = layers.MultiHeadAttention(2, 4, **ZEROS), layers.RMSNormalization()
    model = keras.Model(inputs, norm(attention(inputs, inputs)))
    getattr(attention.query_dense, method)(2 if method == "enable_lora" else "int8")
    expected = randomized(model, None).predict_on_batch(X)
    with pytest.raises(ValueError, match=rf"all that {method} changed\. .*inplace=True"):
        ln_layers.convert(model)
    ln_layers.convert(model, inplace=True)
    assert_close(model.predict_on_batch(X), expected, 2e-5)
    assert kernels_used(norm, normal(0, X.shape, "float32")) == {"norm_forward", "norm_backward"}


def test_a_norm_under_an_attribute_gets_the_public_class():
    class Block(keras.Layer):
        def __init__(self):
            super().__init__()
            self.norm = layers.LayerNormalization()

    block = Block()
    ln_layers.convert(keras.Sequential([block]), inplace=True)
    assert type(block.norm) is ln_layers.FusedLayerNorm
