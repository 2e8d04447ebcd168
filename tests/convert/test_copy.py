"""What `convert` reaches, and what its copy keeps."""

import types

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import ln_layers
from ln_layers import (
    FusedLayerNorm,
    FusedRMSNorm,
    LayerNormGRUCell,
    LayerNormLSTMCell,
)
from tests.convert.support import (
    FUSED,
    STOCK,
    TOKENS,
    Block,
    LateBlock,
    Residual,
    Tagger,
    X,
    all_layers,
    assert_same_outputs,
    chain,
    converted,
    randomise,
    reloaded,
    unfused,
)
from tests.support.compare import assert_close


def test_sequential_gets_the_public_classes(tmp_path):
    stack = [
        layers.LayerNormalization(axis=[1, 2], epsilon=0.1, center=False),
        layers.RMSNormalization(epsilon=0.2),
        layers.RNN(LayerNormLSTMCell(4, normalize_carry=False), return_sequences=True),
        layers.RNN(LayerNormGRUCell(3, zoneout=0.25), go_backwards=True),
    ]
    copy = converted(keras.Sequential([keras.Input(X.shape[1:]), *stack]))
    for model in (copy, reloaded(copy, tmp_path)):
        assert type(model) is keras.Sequential
        assert tuple(type(layer) for layer in model.layers) == (*FUSED, layers.RNN, layers.RNN)


def test_unbuilt_sequential():
    copy = ln_layers.convert(keras.Sequential([layers.RMSNormalization()]))
    assert type(copy.layers[0]) is FusedRMSNorm
    np.testing.assert_allclose(copy(X), layers.RMSNormalization()(X), atol=1e-5)


def test_nested_models_and_wrappers(tmp_path):
    inner = chain(keras.Sequential([layers.Dense(6), layers.LayerNormalization()]))
    step = keras.Sequential([layers.RMSNormalization(), layers.Dense(6)])
    wrapped = layers.TimeDistributed(layers.LayerNormalization()), layers.TimeDistributed(step)
    assert unfused(reloaded(converted(chain(inner, *wrapped)), tmp_path)) == []


@pytest.mark.filterwarnings("ignore:`build\\(\\)` was called on layer")
def test_custom_block_with_attributes_lists_and_dicts(tmp_path):
    copy = converted(chain(Block()))
    assert type(copy.layers[1].norm) is FusedLayerNorm
    converted(reloaded(copy, tmp_path))  # The block's constructor made stock layers again.


def test_block_that_creates_its_norm_in_build():
    assert type(converted(chain(LateBlock())).layers[1].norm) is FusedLayerNorm


def test_other_rnns_are_left_alone():
    model = chain(layers.RNN(layers.GRUCell(3), return_sequences=True), layers.LSTM(2))
    with pytest.warns(UserWarning, match="found nothing to fuse"):
        copy = ln_layers.convert(model)
    assert [type(layer) for layer in copy.layers[1:]] == [layers.RNN, layers.LSTM]
    assert_same_outputs(model, copy, X)


def test_stateful_rnn_keeps_its_state():
    rnn = layers.RNN(LayerNormLSTMCell(3), stateful=True)
    model = keras.Sequential([keras.Input(batch_shape=X.shape), rnn])
    assert_same_outputs(model, converted(model), X)


def test_a_shared_layer_stays_shared():
    norm, step = layers.LayerNormalization(), keras.Sequential([layers.RMSNormalization()])
    model = chain(norm, Residual(norm), chain(norm), norm, Residual(step), step)
    copy = converted(model)
    _, norm, block, nested, other_block, step = copy.layers
    assert norm is block.layer is nested.layers[1]
    assert step is other_block.layer
    assert len(copy.weights) == 3


def test_a_shared_cell_stays_shared():
    cell = LayerNormGRUCell(6)
    copy = converted(chain(layers.RNN(cell, return_sequences=True), layers.RNN(cell)))
    for model in (copy, converted(copy)):
        assert model.layers[1].cell is model.layers[2].cell


def test_names_and_the_structure_of_inputs_and_outputs():
    inputs = {"a": keras.Input([5, 6], name="a"), "b": keras.Input([5, 6], name="b")}
    outputs = {"y": layers.LayerNormalization(name="first")(inputs["a"]), "z": Block()(inputs["b"])}
    model = keras.Model(inputs, outputs, name="pair")
    copy = converted(model, {"a": X, "b": -X})
    old, new = ([c.name for c in all_layers(m) if isinstance(c, STOCK)] for m in (model, copy))
    assert (copy.name, new) == ("pair", old)
    assert [layer.name for layer in copy.layers] == [layer.name for layer in model.layers]
    assert copy.output.keys() == outputs.keys()


def test_trainability():
    frozen, partly, block = layers.LayerNormalization(), layers.LayerNormalization(), Block()
    model = chain(frozen, partly, block)
    frozen.trainable = partly.beta.trainable = block.trainable = False
    block.norm.trainable = True
    copy = converted(model)
    assert [c.trainable for c in all_layers(copy)] == [c.trainable for c in all_layers(model)]
    assert len(copy.trainable_weights) == len(model.trainable_weights) == 3


@pytest.mark.parametrize(("policy", "tolerance"), [("float64", 1e-6), ("mixed_float16", 2e-2)])
def test_dtype_policy(policy, tolerance):
    previous = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        model = chain(Block(), layers.RMSNormalization(), layers.RNN(LayerNormGRUCell(3)))
    finally:
        keras.config.set_dtype_policy(previous)
    copy = converted(model, tolerance=tolerance)
    assert keras.config.dtype_policy() == previous
    for old, new in zip(all_layers(model), all_layers(copy), strict=True):
        if isinstance(old, (*STOCK, layers.Dense)):
            assert new.dtype_policy.name == old.dtype_policy.name == policy


def test_lambdas_and_operations():
    offset = tf.constant(0.5)
    inputs = keras.Input(X.shape[1:])
    x = layers.Lambda(lambda v, power: tf.sin(v) ** power + offset, arguments={"power": 2})(inputs)
    x = layers.TimeDistributed(layers.Lambda(lambda v: tf.cos(v)))(x)
    x = layers.Dense(6, activation=lambda v: tf.nn.relu(v))(x)
    x = layers.LayerNormalization()(2 * x + inputs)
    converted(keras.Model(inputs, keras.ops.mean(x[:, 1:, ::2], axis=1)))


def test_unregistered_activation_and_initialiser():
    class Halves(keras.Initializer):
        def __call__(self, shape, dtype=None):
            return tf.fill(shape, 0.5)

    def cube(x):
        return x**3

    converted(chain(layers.LayerNormalization(gamma_initializer=Halves()), layers.Dense(2, cube)))


def test_adapted_preprocessing_layers():
    text = tf.constant(["a b c", "c c d", "e a"])
    words = layers.TextVectorization(output_mode="count", max_tokens=6, pad_to_max_tokens=True)
    words.adapt(text)
    scaling = layers.Normalization()
    scaling.adapt(X[0])
    stack = [keras.Input([], dtype="string"), words, scaling, layers.LayerNormalization()]
    converted(keras.Sequential(stack), text)


def _rnn(**kwargs):
    return layers.RNN(LayerNormGRUCell(6), return_sequences=True, **kwargs)


def _with_state(layer, count):
    return lambda x: layer(x, initial_state=[keras.ops.tanh(x[:, 0]) for _ in range(count)])


MASKED = {
    "layer norm": layers.LayerNormalization,
    "RMS norm": layers.RMSNormalization,
    "RNN": _rnn,
    "backwards": lambda: _rnn(go_backwards=True),
    "with a state": lambda: _with_state(_rnn(), 1),
    "bidirectional with a state": lambda: _with_state(layers.Bidirectional(_rnn()), 2),
}


@pytest.mark.parametrize("middle", MASKED)
def test_a_mask_goes_exactly_as_far_as_before(middle, tmp_path):
    embedding, pool = layers.Embedding(10, 6, mask_zero=True), layers.GlobalAveragePooling1D()
    copy = converted(chain(embedding, MASKED[middle](), pool, x=TOKENS), TOKENS)
    reloaded(copy, tmp_path, TOKENS)


def test_subclassed_model(tmp_path):
    copy = converted(Tagger(units=4, name="tagger"), TOKENS)
    assert (type(copy), copy.name) == (Tagger, "tagger")
    reloaded(copy, tmp_path, TOKENS)


def test_arguments_that_a_config_leaves_out():
    class Forgetful(keras.Model):
        def __init__(self, depth=1, epsilon=1e-3, activation=None, gain=1.0, **kwargs):
            super().__init__(**kwargs)
            self.dense = keras.Sequential([layers.Dense(4, activation) for _ in range(depth)])
            self.norm = layers.LayerNormalization(epsilon=epsilon)
            self.gain = gain

        def call(self, x):
            return self.gain * self.norm(self.dense(x))

        def get_config(self):
            return {}

    converted(Forgetful(epsilon=0.5, activation="relu", gain=3.0))
    with pytest.raises(ValueError, match=r"cannot be cloned: rebuilt from its config"):
        converted(Forgetful(depth=2))


def test_converting_twice_changes_nothing():
    once = converted(chain(Residual(_rnn()), layers.RMSNormalization(), _rnn()))
    twice = converted(once)
    assert [type(c) for c in all_layers(twice)] == [type(c) for c in all_layers(once)]


def test_a_model_that_cannot_be_cloned():
    class Opaque(keras.Model):
        def __init__(self, settings):
            super().__init__(name="opaque")
            self.norm = layers.LayerNormalization(epsilon=settings.epsilon)

    with pytest.raises(
        ValueError, match=r"(?s)'opaque' cannot be cloned.*get_config.*inplace=True"
    ):
        ln_layers.convert(Opaque(types.SimpleNamespace(epsilon=0.1)))


def test_the_copy_trains_on_native_ops_and_the_original_is_untouched():
    model = chain(layers.LayerNormalization(), layers.RNN(LayerNormLSTMCell(3)), layers.Dense(1))
    model.compile("sgd", lambda y, prediction: tf.abs(y - prediction))
    config, weights = model.get_config(), model.get_weights()
    copy = ln_layers.convert(model)
    assert not copy.compiled

    graph = tf.function(copy).get_concrete_function(X).graph
    native = {op.type for op in graph.get_operations() if op.type.startswith("LnLayers")}
    assert native == {"LnLayersNorm", "LnLayersLayer"}
    copy.compile(keras.optimizers.Adam(0.02), "mse")
    losses = copy.fit(X, X[:, -1, :1], epochs=15, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2

    assert model.get_config() == config
    for before, original, trained in zip(weights, model.weights, copy.weights, strict=True):
        np.testing.assert_array_equal(original, before)
        assert np.array_equal(trained, before) != trained.trainable


@pytest.mark.parametrize("inplace", [False, True])
def test_public_classes_take_what_constructed_ones_take(inplace):
    model = chain(layers.LayerNormalization(), layers.RMSNormalization(), _rnn())
    randomise(model, X)
    _, *norms, _ = ln_layers.convert(model, inplace=inplace).layers
    for norm in norms:
        unknown_rank = tf.function(norm.call, input_signature=[tf.TensorSpec(None)])
        assert_close(unknown_rank(X), norm(X), 1e-6)


def test_a_weights_file_moves_between_stock_and_fused_models(tmp_path):
    def stock():
        return chain(layers.LayerNormalization(), _rnn())

    source, file = stock(), tmp_path / "model.weights.h5"
    randomise(source, X)
    source.save_weights(file)
    with pytest.raises(ValueError, match=r"no weights for <FusedLayerNorm.*then call .*convert"):
        chain(ln_layers.FusedLayerNorm(), _rnn()).load_weights(file)
    fused = stock()
    fused.load_weights(file)
    ln_layers.convert(fused, inplace=True).save_weights(file)
    assert_same_outputs(source, fused, X)

    target = stock()
    reader = ln_layers.convert(target)
    reader.load_weights(file)
    target.set_weights(reader.get_weights())
    assert_same_outputs(source, target, X, 0)
