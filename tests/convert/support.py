"""Models to convert, and the checks that every conversion must pass."""

import warnings

import keras
import numpy as np
from keras import layers

import ln_layers
from ln_layers import (
    FusedLayerNorm,
    FusedRMSNorm,
    LayerNormGRUCell,
    LayerNormLSTMCell,
)

X = np.random.default_rng(0).normal(size=(4, 5, 6)).astype("float32")
TOKENS = np.array([[1, 2, 3, 0, 0], [0, 0, 4, 5, 6], [7, 0, 8, 0, 9], [1, 2, 3, 4, 5]], "int32")
STOCK = layers.LayerNormalization, layers.RMSNormalization
FUSED = FusedLayerNorm, FusedRMSNorm


class Block(keras.Layer):
    """Holds norms in every way that Keras tracks, and builds them only when called."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.norm = layers.LayerNormalization()
        self.stack = [layers.RMSNormalization(), layers.Dense(6), layers.LayerNormalization()]
        self.named = {"last": layers.LayerNormalization()}
        self.inner = keras.Sequential([layers.Dense(6), layers.LayerNormalization()])
        self.rnn = layers.RNN(LayerNormGRUCell(6), return_sequences=True)
        self.rnns = [layers.RNN(LayerNormLSTMCell(6), return_sequences=True)]

    def call(self, x):
        for layer in (self.norm, *self.stack, self.named["last"], self.inner, self.rnn, *self.rnns):
            x = x + layer(x)
        return x


class LateBlock(keras.Layer):
    """Creates its norm in `build`, which leaves it unbuilt."""

    def build(self, input_shape):
        self.norm = layers.LayerNormalization()

    def call(self, x):
        return self.norm(x)

    def compute_output_shape(self, input_shape):
        return input_shape


class Residual(keras.Layer):
    def __init__(self, layer, **kwargs):
        super().__init__(**kwargs)
        self.layer = layer

    def call(self, x):
        return x + self.layer(x)

    def get_config(self):
        return {**super().get_config(), "layer": keras.saving.serialize_keras_object(self.layer)}

    @classmethod
    def from_config(cls, config):
        return cls(**{**config, "layer": keras.saving.deserialize_keras_object(config["layer"])})


class Tagger(keras.Model):
    def __init__(self, units, **kwargs):
        super().__init__(**kwargs)
        self.units = units
        self.embedding = layers.Embedding(10, units, mask_zero=True)
        self.norm = layers.LayerNormalization()
        self.rnn = layers.RNN(LayerNormLSTMCell(units))

    def call(self, tokens):
        return self.rnn(self.norm(self.embedding(tokens)))

    def get_config(self):
        return {**super().get_config(), "units": self.units}


CUSTOM = {cls.__name__: cls for cls in (Block, Residual, Tagger)}


def chain(*stack, x=X, **kwargs):
    y = inputs = keras.Input(x.shape[1:], dtype=x.dtype.name)
    for layer in stack:
        y = layer(y)
    return keras.Model(inputs, y, **kwargs)


def all_layers(model):
    return model._flatten_layers()


def unfused(model):
    stock = (layer for layer in all_layers(model) if isinstance(layer, STOCK))
    return [layer.name for layer in stock if not isinstance(layer, FUSED)]


def assert_same_outputs(a, b, x, tolerance=2e-5):
    for old, new in zip(*(keras.tree.flatten(model(x)) for model in (a, b)), strict=True):
        assert new.dtype == old.dtype
        np.testing.assert_allclose(new, old, atol=tolerance, rtol=tolerance)


def randomise(model, x):
    model(x)
    rng = np.random.default_rng(1)
    for weight in model.trainable_weights:
        weight.assign(weight + rng.normal(0, 0.2, weight.shape).astype(weight.dtype))


def converted(model, x=X, tolerance=2e-5):
    """Converts, and checks what must always hold."""
    randomise(model, x)
    classes = [type(layer) for layer in all_layers(model)]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "convert left")
        copy = ln_layers.convert(model)
    assert unfused(copy) == []
    assert [type(layer) for layer in all_layers(model)] == classes
    assert not {id(w) for w in model.weights} & {id(w) for w in copy.weights}
    for old, new in zip(model.weights, copy.weights, strict=True):
        assert (new.name, new.dtype, new.trainable) == (old.name, old.dtype, old.trainable)
        np.testing.assert_array_equal(new, old)
    assert_same_outputs(model, copy, x, tolerance)
    return copy


def reloaded(model, folder, x=X):
    model.save(folder / "model.keras")
    loaded = keras.saving.load_model(folder / "model.keras", custom_objects=CUSTOM)
    assert_same_outputs(model, loaded, x)
    return loaded
