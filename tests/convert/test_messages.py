"""What `convert` rejects, and what it says of the layers that it leaves."""

import types
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import ln_layers
from tests.convert.support import LateBlock, X, assert_same_outputs, chain


def test_only_models_are_taken():
    with pytest.raises(TypeError, match=r"model must be a keras\.Model, got <Dense"):
        ln_layers.convert(layers.Dense(2))


def test_one_warning_names_the_norms_out_of_reach():
    outside = layers.LayerNormalization(name="outside")

    class Doubled(layers.LayerNormalization):
        def call(self, x):
            return 2 * super().call(x)

    class Hiding(keras.Layer):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.parts = types.SimpleNamespace(norms=[layers.LayerNormalization(name="hidden")])
            self.outside = outside

        def call(self, x):
            return self.parts.norms[0](x) + self.outside(x)

    model = chain(Doubled(name="doubled"), layers.LayerNormalization(name="plain"), Hiding())
    model.layers[-1].parts.norms[0].beta.assign(np.arange(6.0))
    with pytest.warns(UserWarning, match="convert left these norms unfused") as caught:
        copy = ln_layers.convert(model)
    (message,) = [str(w.message) for w in caught if "convert" in str(w.message)]
    assert all(name in message for name in ("doubled", "hidden", "outside"))
    assert "plain" not in message
    assert type(outside) is layers.LayerNormalization
    assert_same_outputs(model, copy, X)


def test_warning_for_a_block_that_is_not_built_yet():
    with pytest.warns(UserWarning, match="any that late creates when it is built"):
        ln_layers.convert(keras.Sequential([LateBlock(name="late")]))


def test_inplace_must_be_a_boolean():
    with pytest.raises(TypeError, match="inplace must be True or False, got 'no'"):
        ln_layers.convert(chain(layers.LayerNormalization()), inplace="no")


def test_custom_norms_are_named_unless_they_are_fused_inside():
    class LlamaRMSNorm(keras.Layer):
        def call(self, x):
            return x * keras.ops.rsqrt(keras.ops.mean(x * x, -1, keepdims=True))

    class OurRMSNorm(keras.Layer):
        def call(self, x):
            return ln_layers.rms_norm(x)

    class PreLayerNorm(LateBlock):
        pass

    class Transforms(layers.Identity):
        pass

    model = chain(LlamaRMSNorm(name="own"), OurRMSNorm(), PreLayerNorm(), Transforms())
    with pytest.warns(UserWarning, match=r"unfused: own \(LlamaRMSNorm\)\. It reaches"):
        ln_layers.convert(model)


def test_a_method_that_keeps_its_own_traces_is_named():
    class Traced(LateBlock):
        @tf.function
        def call(self, x):
            return self.norm(x)

    model = keras.Sequential([Traced(name="traced")])
    model(X)
    with pytest.warns(UserWarning, match="graphs that traced's own methods have traced"):
        ln_layers.convert(model, inplace=True)


def test_a_warning_raised_as_an_error_leaves_the_model_as_it_was():
    model = keras.Sequential([layers.LayerNormalization(), LateBlock()])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(UserWarning, match="convert left"):
            ln_layers.convert(model, inplace=True)
    assert type(model.layers[0]) is layers.LayerNormalization
