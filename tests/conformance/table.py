"""Every public layer, cell and Sonnet module, for the stored files and this folder's tests."""

import dataclasses
from collections.abc import Callable

import keras
import pytest
import sonnet as snt
import tensorflow as tf

import ln_layers
from tests.support.tf_helpers import normal, randomize

SHAPE = (4, 3, 5)  # batch, time, features
UNITS = 4


def apply(module, x):
    return module(x)


def with_residual(module, x):
    return module([x, keras.ops.sin(x)])


def with_resets(module, x):
    return module(x, reset=x[..., 0] > 0.5)


def time_major(unroll):
    def call(module, x):
        y, _ = unroll(module, tf.transpose(x, [1, 0, 2]), module.initial_state(tf.shape(x)[0]))
        return tf.transpose(y, [1, 0, 2])

    return call


@dataclasses.dataclass(frozen=True)
class Entry:
    cls: type
    op: str  # the native op that it must run
    create: Callable  # (cls, dtype policy, **options) -> module
    call: Callable = apply  # (module, x of SHAPE) -> y
    options: tuple = ()  # pairs, for the constructor

    @property
    def is_keras(self):
        return issubclass(self.cls, keras.Layer)

    @property
    def is_norm(self):
        return self.op == "LnLayersNorm"

    @property
    def is_stepped(self):
        return issubclass(self.cls, snt.RNNCore)

    @property
    def name(self):
        return ("" if self.is_keras else "sonnet.") + "+".join(
            [self.cls.__name__, *dict(self.options)]
        )

    @property
    def is_guarded(self):
        return "max_gradient_growth" in dict(self.options)

    def build(self, dtype, **options):
        return self.create(self.cls, dtype, **dict(self.options), **options)

    def make(self, dtype="float64", shape=SHAPE, seed=0, **options):
        """A built module with random weights, and a function that calls it."""
        module = self.build(dtype, **options)
        self.call(module, normal(0, shape, dtype.removeprefix("mixed_")))
        return randomize(module, seed), lambda x: self.call(module, x)


def _norm(cls, dtype, **options):
    return cls(dtype=dtype, **options)


def _cell(cls, dtype, **options):
    return keras.layers.RNN(cls(UNITS, dtype=dtype, **options), return_sequences=True, dtype=dtype)


def _layer(cls, dtype, **options):
    return cls(UNITS, return_sequences=True, dtype=dtype, **options)


def _sonnet_norm(cls, dtype, axis=-1):
    return cls(axis, True, True, data_format="channels_last" if axis == -1 else "NCHW")


def _sonnet_rnn(cls, dtype, **options):
    return cls(UNITS, dtype=dtype.removeprefix("mixed_"), **options)


_core, _unrolled = time_major(snt.dynamic_unroll), time_major(lambda module, *args: module(*args))
_unrolled_with_resets = time_major(
    lambda module, x, state: module(x, state, is_training=False, reset=x[..., 0] > 0.5)
)
PLAIN = [
    Entry(ln_layers.FusedLayerNorm, "LnLayersNorm", _norm),
    Entry(ln_layers.FusedRMSNorm, "LnLayersNorm", _norm),
    Entry(ln_layers.FusedAddLayerNorm, "LnLayersNorm", _norm, with_residual),
    Entry(ln_layers.LayerNormLSTMCell, "LnLayersLayer", _cell),
    Entry(ln_layers.LayerNormGRUCell, "LnLayersLayer", _cell),
    Entry(ln_layers.LayerNormLSTM, "LnLayersLayer", _layer),
    Entry(ln_layers.LayerNormGRU, "LnLayersLayer", _layer),
    Entry(ln_layers.sonnet.LayerNorm, "LnLayersNorm", _sonnet_norm),
    Entry(ln_layers.sonnet.LayerNormLSTM, "LnLayersLayer", _sonnet_rnn, _core),
    Entry(ln_layers.sonnet.LayerNormGRU, "LnLayersLayer", _sonnet_rnn, _core),
    Entry(ln_layers.sonnet.UnrolledLayerNormLSTM, "LnLayersLayer", _sonnet_rnn, _unrolled),
    Entry(ln_layers.sonnet.UnrolledLayerNormGRU, "LnLayersLayer", _sonnet_rnn, _unrolled),
]
_NEW = ("input_offset", True), ("dropconnect", 0.25), ("seed", 1)
_GUARD = (("max_gradient_growth", 1),)
WITH_OPTIONS = [
    Entry(ln_layers.LayerNormGRUCell, "LnLayersLayer", _cell, apply, _NEW),
    Entry(ln_layers.LayerNormLSTM, "LnLayersLayer", _layer, with_resets, _NEW),
    Entry(ln_layers.LayerNormGRU, "LnLayersLayer", _layer, with_resets, _GUARD),
    Entry(
        ln_layers.sonnet.UnrolledLayerNormGRU,
        "LnLayersLayer",
        _sonnet_rnn,
        _unrolled_with_resets,
        _NEW,
    ),
    Entry(
        ln_layers.sonnet.UnrolledLayerNormLSTM,
        "LnLayersLayer",
        _sonnet_rnn,
        _unrolled_with_resets,
        _GUARD,
    ),
]
_SUM = (("norm_placement", "sum"),)
_SPEECH = ("norm_placement", "gates"), ("projection_units", 3), ("cell_clip", 1.5)
FORMS = [
    Entry(ln_layers.LayerNormLSTM, "LnLayersLayer", _layer, with_resets, _SPEECH),
    Entry(ln_layers.LayerNormGRU, "LnLayersLayer", _layer, apply, _SUM),
    Entry(ln_layers.LayerNormLSTMCell, "LnLayersLayer", _cell, apply, _SUM + _SPEECH[1:]),
    Entry(ln_layers.sonnet.LayerNormGRU, "LnLayersLayer", _sonnet_rnn, _core, _SUM),
    Entry(ln_layers.sonnet.UnrolledLayerNormLSTM, "LnLayersLayer", _sonnet_rnn, _unrolled, _SPEECH),
]
TABLE = PLAIN + WITH_OPTIONS + FORMS
# The slowest suites leave these to `make test-slow`. Each op, a form and a Sonnet module stay.
RARER = [e for e in TABLE if e not in (PLAIN[0], PLAIN[4], PLAIN[5], PLAIN[11], FORMS[0])]
KERAS = [entry for entry in TABLE if entry.is_keras]
SONNET = [entry for entry in TABLE if not entry.is_keras]


def each(entries, slow=()):
    """Those in `slow` run under `make test-slow`."""
    cases = [pytest.param(e, id=e.name, marks=[pytest.mark.slow] * (e in slow)) for e in entries]
    return pytest.mark.parametrize("entry", cases)


def keras_model(entry, dtype="float32", batch=None):
    inputs = keras.Input(SHAPE[1:], batch_size=batch, dtype=dtype)
    return randomize(keras.Model(inputs, entry.call(entry.build(dtype), inputs)))
