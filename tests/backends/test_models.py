"""What people do with a Keras model, on whichever backend Keras has."""

import sys
import warnings
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

import ln_layers
from ln_layers import __main__ as command
from tests.backends.support import (
    BACKEND,
    CELLS,
    LAYERS,
    Wrapper,
    array,
    both_cells,
    differentiate,
    kernels_used,
    normal,
    randomized,
    sampled_on,
    tensor,
)
from tests.support.compare import assert_close

FIXTURES = Path(__file__).parents[1] / "conformance/fixtures"
TOKENS = np.array([[1, 2, 3, 0, 0], [4, 5, 0, 0, 0], [7, 6, 8, 2, 9], [1, 2, 3, 4, 0]], "int32")
NOISE = {"dropout": 0.1, "recurrent_dropout": 0.1, "zoneout": 0.1, "dropconnect": 0.1}
LOOPS = {
    "layer": lambda kind, units, **options: LAYERS[kind](units, **options),
    "cell": lambda kind, units, **options: layers.RNN(CELLS[kind](units, **options)),
    "user's": lambda kind, units, **options: layers.RNN(Wrapper(CELLS[kind](units, **options))),
}
every_loop = pytest.mark.parametrize("loop", LOOPS)


def every_class():
    tokens = keras.Input([None], dtype="int32")
    x = ln_layers.FusedLayerNorm()(layers.Embedding(10, 16, mask_zero=True)(tokens))
    lstm = ln_layers.LayerNormLSTM(8, return_sequences=True, **NOISE)
    both_ways = layers.Bidirectional(lstm)
    x = ln_layers.FusedRMSNorm()(ln_layers.FusedAddLayerNorm()([x, both_ways(x)]))
    cells = [cell(16, **NOISE) for cell in CELLS.values()]
    ends = ln_layers.LayerNormGRU(8, input_offset=True)(x) + layers.Dense(8)(layers.RNN(cells)(x))
    return keras.Model(tokens, layers.Dense(1, dtype="float32")(ends))


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
@sampled_on("jax", 1)
def test_fit(policy):
    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy(policy)
    try:
        model, labels = every_class(), np.float32([[1], [-1], [2], [0]])
    finally:
        keras.config.set_dtype_policy("float32")
    model.compile(keras.optimizers.Adam(0.01), "mse")
    before = [array(weight.value) * 1 for weight in model.trainable_weights]
    history = model.fit(np.tile(TOKENS, (30, 1)), np.tile(labels, (30, 1)), 4, verbose=0).history
    assert np.isfinite(history["loss"]).all()
    assert all(
        (a != array(b.value)).any() for a, b in zip(before, model.trainable_weights, strict=True)
    )
    assert np.mean((array(model(TOKENS)) - labels) ** 2) < 0.3
    assert_close(array(model(TOKENS[1:2])), array(model(TOKENS[1:2, :2])), 5e-3)


@pytest.mark.parametrize("version", ["0.1", "0.2"])
def test_a_file_that_tensorflow_saved_gives_the_same_outputs(version):
    model = keras.saving.load_model(FIXTURES / version / "model.keras")
    x = np.random.default_rng(1).normal(size=(4, 3, 5)).astype("float32")
    x *= (np.arange(3) < np.array([[3], [2], [3], [1]]))[..., None]
    *expected, _ = np.load(FIXTURES / version / "keras.npz").values()
    for actual, wanted in zip(model(x), expected, strict=True):
        assert_close(array(actual), wanted, 1e-4)


@both_cells
def test_a_stateful_layer_continues(kind):
    x = normal(0, (2, 6, 16), "float32")
    whole, parts = (randomized(LAYERS[kind](4, stateful=s), (2, None, 16)) for s in (False, True))
    parts(x[:, :2])
    assert_close(array(parts(x[:, 2:])), array(whole(x)), 1e-5)
    model = keras.Sequential([keras.Input([6, 16], batch_size=2), parts])
    model.compile("sgd", "mse")
    losses = model.fit(array(x), np.zeros((2, 4)), 2, 3, shuffle=False, verbose=0).history["loss"]
    assert losses[-1] < losses[0]


@both_cells
def test_the_attached_mask_is_used_with_a_state_or_resets(kind):
    embed, layer = layers.Embedding(10, 16, mask_zero=True), LAYERS[kind](4)
    state = [normal(0, (1, 4), "float32")] * len(layer.state_size)
    for extra in (lambda n: {"initial_state": state}, lambda n: {"reset": np.eye(n)[1:2] > 0}):
        padded, exact = (layer(embed(TOKENS[:1, :n]), **extra(n)) for n in (5, 3))
        assert_close(array(padded), array(exact), 1e-5)


@both_cells
@every_loop
@pytest.mark.parametrize("name", NOISE)
@sampled_on("jax", 5)
def test_noise_follows_the_seed(kind, loop, name):
    def make(seed):
        options = {name: 0.5, "seed": seed}
        layer = LOOPS[loop](kind, 8, **options)
        return randomized(layer, (3, 4, 16))

    x, first = normal(0, (3, 4, 16), "float32"), make(1)
    y, again, same, other = (array(f(x, training=True)) for f in (first, first, make(1), make(2)))
    assert (y == same).all()
    assert (y != again).any()
    assert (y != other).any()


@both_cells
@every_loop
@sampled_on("jax", 3)
def test_dropconnect_keeps_one_mask_for_a_sequence(kind, loop):
    options = {"dropconnect": 0.25, "seed": 3}
    layer = LOOPS[loop](kind, 16, **options)
    x, dy = normal(0, (3, 9, 16), "float32"), normal(1, (3, 16), "float32")
    randomized(layer, x.shape)
    for training, share in ((True, 0.25), (False, 0)):
        gradients = differentiate(layer, lambda x, t=training: layer(x, training=t), [x], [dy])[2]
        assert abs(np.mean(gradients[id(layer.trainable_weights[1])] == 0) - share) <= share / 4


@pytest.mark.parametrize("hold", [lambda cell: cell, Wrapper], ids=["cell", "user's cell"])
def test_zoneout_in_a_cell_loop_is_drawn_anew_at_each_step(hold):
    cell = hold(ln_layers.LayerNormGRUCell(32, zoneout=0.5, seed=0))
    layer, x = layers.RNN(cell, return_sequences=True), np.ones((2, 12, 16), "float32")
    y = array(layer(x, training=True))
    assert (y != array(layer(x, training=True))).any()
    kept = y[:, 1:] == y[:, :-1]
    assert 0.4 < kept.mean() < 0.6
    assert 0.4 < (kept[:, 1:] == kept[:, :-1]).mean() < 0.6


@both_cells
@every_loop
@pytest.mark.parametrize("training", [False, True])
@sampled_on("jax", 3)
def test_training_may_be_a_tensor(kind, loop, training):
    def make():
        options = {**NOISE, "seed": 1}
        layer = LOOPS[loop](kind, 8, **options)
        return randomized(layer, (3, 4, 16))

    x, flag = normal(0, (3, 4, 16), "float32"), tensor(training, "bool")
    assert_close(array(make()(x, training=flag)), array(make()(x, training=training)), 1e-6)


@pytest.mark.parametrize("dtype", ["int32", "uint8", "bool"])
def test_integers_are_cast(dtype):
    x = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 9, (2, 3, 16)).astype(dtype)
    recurrent = [cls(4) for cls in LAYERS.values()] + [layers.RNN(cls(4)) for cls in CELLS.values()]
    for layer in (ln_layers.FusedLayerNorm(), ln_layers.FusedRMSNorm(), *recurrent):
        assert (array(layer(x)) == array(layer(x.astype("float32")))).all()
    add = ln_layers.FusedAddLayerNorm()
    assert (array(add([x, x])) == array(add([x.astype("float32")] * 2))).all()


@both_cells
def test_a_state_or_a_mask_of_one_row_serves_the_batch(kind):
    layer, x = LAYERS[kind](4), normal(0, (3, 2, 16), "float32")
    state, mask = normal(1, (1, 4), "float32"), np.array([[True, False]])

    def call(rows):
        states = [keras.ops.tile(state, [rows, 1])] * len(layer.state_size)
        return array(layer(x, initial_state=states, mask=np.tile(mask, [rows, 1])))

    assert (call(1) == call(3)).all()


def test_convert():
    class Block(keras.Layer):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.norms = [layers.LayerNormalization(), layers.RMSNormalization()]

        def call(self, x):
            return self.norms[1](self.norms[0](x) + x)

    inputs, x = keras.Input([3, 16]), normal(0, (2, 3, 16), "float32")
    y = layers.RNN(ln_layers.LayerNormGRUCell(4))(Block()(layers.LayerNormalization()(inputs)))
    model = randomized(keras.Model(inputs, y), None)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "convert")
        fused = ln_layers.convert(model)
    assert_close(array(fused(x)), array(model(x)), 1e-5)
    assert {name.split("_")[0] for name in kernels_used(fused, x)} == {"norm", "layer"}
    assert {name.split("_")[0] for name in kernels_used(model, x)} == {"layer"}


@pytest.mark.parametrize(
    "make",
    [
        ln_layers.FusedLayerNorm,
        lambda: ln_layers.LayerNormLSTM(16, return_sequences=True, **NOISE),
        lambda: layers.RNN(ln_layers.LayerNormGRUCell(16, **NOISE), True),
    ],
)
@sampled_on("torch", 0)
def test_a_block_with_no_output_shape_takes_open_sizes(make):
    class Block(keras.Layer):
        def __init__(self):
            super().__init__()
            self.inner = make()

        def call(self, x):
            return x + self.inner(x)

    inputs = keras.Input((None, 16))
    model, x = keras.Model(inputs, Block()(inputs)), normal(0, (2, 3, 16), "float32")
    assert model.output_shape == (None, None, 16)
    assert kernels_used(model, x)


def test_the_functions_give_this_backends_tensors():
    for function, expected in ((ln_layers.layer_norm, [-1, 1]), (ln_layers.rms_norm, [0, 2**0.5])):
        y = function(np.float32([[0, 2]]), [1, 1], epsilon=0.0)
        assert keras.ops.is_tensor(y)
        assert_close(array(y), [expected], 1e-6)
    with pytest.raises(ValueError, match=r"gamma must have shape \(2,\), got \(3,\)"):
        ln_layers.layer_norm([[1.0, 2.0]], [1, 1, 1])


def test_the_self_check(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["ln_layers"])
    assert command.main() == 0
    printed = capsys.readouterr().out
    assert f"keras_backend: {BACKEND}\n" in printed
    assert "native: True" in printed
