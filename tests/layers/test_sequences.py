"""LayerNormLSTM and LayerNormGRU against the cell loop on standard ops."""

import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.layers import RNN, Bidirectional

import ln_layers
from ln_layers._functions import noise
from tests.support import reference
from tests.support.compare import STATES, TOLERANCE, random_mask
from tests.support.stepped import STEPPED
from tests.support.tf_helpers import (
    CELLS,
    LAYERS,
    assert_all_close,
    both_cells,
    both_paths,
    native_ops,
    normal,
    offset_of,
    outputs_and_gradients,
    random_loss,
    randomize,
    reference_params,
    variables,
)

SHAPE = BATCH, STEPS, _ = 5, 4, 3
UNITS = 6


def built(layer, shape=SHAPE):
    layer.build(shape)
    return randomize(layer)


@both_cells
@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.slow] * (n >= 13)) for n in range(24)]
)
@pytest.mark.sampled(4)
def test_random_combinations(kind, seed):
    rng = np.random.default_rng(seed)

    def flags(*names):
        return {name: bool(rng.integers(2)) for name in names}

    dtype = ["float64", "float32", "float64", "mixed_float16", "float64", "mixed_bfloat16"][
        seed % 6
    ]
    use = flags("mask", "state", "bidirectional", "graph", "training")
    layer_options = flags("return_sequences", "return_state", "zero_output_for_mask", "stateful")
    layer_options["go_backwards"] = not use["bidirectional"] and bool(rng.integers(2))
    cell_options = flags("normalize_input", "use_bias", *["normalize_carry"] * (kind == "lstm"))
    rates = flags("dropout", "recurrent_dropout", "zoneout")
    # In training the two draw their zoneout masks differently; a test below covers that.
    rates["zoneout"] &= not use["training"]
    cell_options |= {name: 0.25 * on for name, on in rates.items()} | {"seed": 7, "dtype": dtype}

    def make(layer):
        return built(Bidirectional(layer, dtype=dtype) if use["bidirectional"] else layer)

    ours, again = (make(LAYERS[kind](UNITS, **layer_options, **cell_options)) for _ in range(2))
    loop = make(RNN(STEPPED[kind](UNITS, **cell_options), dtype=dtype, **layer_options))
    assert [w.shape for w in ours.weights] == [w.shape for w in loop.weights]
    count = use["state"] * STATES[kind] * (1 + use["bidirectional"])
    shapes = [SHAPE, *[(BATCH, UNITS)] * count]
    inputs = [normal(i, shape, ours.compute_dtype) for i, shape in enumerate(shapes)]
    mask = tf.constant(random_mask(rng, BATCH, STEPS)) if use["mask"] else None

    def runner(layer):
        def call(x, *states):
            return layer(x, initial_state=list(states) or None, mask=mask, training=use["training"])

        return lambda *inputs: outputs_and_gradients(call, inputs, variables(layer))

    run = runner(ours)
    assert set(native_ops(run, *inputs)) == {"LnLayersLayer", "LnLayersLayerGrad"}
    if use["graph"]:
        specs = [
            tf.TensorSpec([None] * (t.shape.rank - 1) + [t.shape[-1]], t.dtype) for t in inputs
        ]
        run = tf.function(run, input_signature=specs)
    for _ in range(2):  # The second call has new dropout masks, and any state that was kept.
        with ln_layers.standard_ops():
            expected, fallback = runner(loop)(*inputs), runner(again)(*inputs)
        assert_all_close(run(*inputs), expected, 5 * TOLERANCE[ours.compute_dtype])
        assert_all_close(fallback, expected, 5 * TOLERANCE[ours.compute_dtype])


@both_paths
@both_cells
def test_training_zoneout_matches_float64_with_the_masks_that_were_drawn(kind, path, monkeypatch):
    drawn, draw = [], noise.zoneout_weights
    monkeypatch.setattr(noise, "zoneout_weights", lambda *a: drawn.append(draw(*a)) or drawn[-1])
    layer = built(
        LAYERS[kind](UNITS, zoneout=0.3, return_sequences=True, go_backwards=True, dtype="float64")
    )
    x, dy = normal(0, SHAPE), normal(1, (BATCH, STEPS, UNITS))
    with path(), tf.GradientTape() as tape:
        tape.watch(x)
        y = layer(x, training=True)
    (weights,), cell = drawn, layer.cell
    zeros, kernel = [np.zeros((BATCH, UNITS))] * STATES[kind], cell.kernel.numpy()
    expected, _, backward = reference.sequence(
        kind,
        x.numpy() @ kernel + offset_of(cell),
        cell.recurrent_kernel,
        zeros,
        reference_params(cell),
        zoneout=weights.numpy(),
        reverse=True,
    )
    dx = backward(dy, zeros)["xw"] @ kernel.T
    assert_all_close([y, tape.gradient(y, x, dy)], [expected, dx], 1e-11)


@both_cells
@pytest.mark.parametrize("fused", [True, False])
def test_zoneout_masks_are_fresh_and_follow_the_seed(kind, fused):
    x = normal(0, (20, 10, 3), "float32")

    def kept(seed):
        options = {"zoneout": 0.3, "seed": seed}
        layer = (
            LAYERS[kind](10, return_sequences=True, **options)
            if fused
            else RNN(STEPPED[kind](10, **options), True)
        )
        run = tf.function(lambda: built_layer(x, training=True))
        built_layer = built(layer)
        return [np.diff(run(), axis=1) == 0 for _ in range(2)]

    first, second = kept(1)
    assert 0.25 < first.mean() < 0.35
    assert (first[:, 0] != first[:, 1]).any()
    assert (first != second).any()
    np.testing.assert_array_equal(kept(1), [first, second])
    assert (kept(2)[0] != first).any()


@both_cells
def test_gradients_when_nothing_was_saved_and_from_a_reused_tape(kind):
    layer, x = built(LAYERS[kind](UNITS, return_sequences=True, dtype="float64")), normal(0, SHAPE)
    with ln_layers.standard_ops():
        expected = outputs_and_gradients(layer, [x], variables(layer))
    inference = tf.function(layer).get_concrete_function(x)
    (op,) = (op for op in inference.graph.get_operations() if op.type == "LnLayersLayer")
    assert not op.get_attr("save")
    for function in (inference, layer):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            loss = random_loss(function(x))
        for _ in range(2):
            assert_all_close(tape.gradient(loss, [x, *variables(layer)]), expected[1:], 1e-11)


@both_cells
@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize(
    "first",
    [
        lambda kind: LAYERS[kind](4, return_sequences=True),
        lambda kind: LAYERS[kind](4, return_sequences=True, go_backwards=True),
        lambda kind: RNN(CELLS[kind](4), return_sequences=True),
        lambda kind: Bidirectional(LAYERS[kind](4, return_sequences=True)),
    ],
    ids=["layer", "backwards", "RNN", "Bidirectional"],
)
def test_padding_does_not_change_a_stack(kind, first, functional):
    y = inputs = keras.Input([None], dtype="int32")
    layers = [
        keras.layers.Embedding(5, 3, mask_zero=True),
        first(kind),
        LAYERS[kind](4),
    ]
    for layer in layers:
        y = layer(y)
    model = keras.Model(inputs, y) if functional else keras.Sequential([inputs, *layers])
    padded = model(tf.constant([[1, 2, 3, 0, 0], [0, 0, 1, 2, 3], [1, 0, 2, 0, 3]]))
    assert_all_close(padded, model(tf.constant([[1, 2, 3]] * 3)), 1e-6)


@both_cells
@pytest.mark.parametrize("functional", [False, True])
def test_an_attached_mask_counts_when_a_state_is_given(kind, functional):
    embed, layer = keras.layers.Embedding(5, 3, mask_zero=True), LAYERS[kind](4)

    def call(tokens, state):
        return layer(embed(tokens), initial_state=[state] * STATES[kind])

    symbolic = [keras.Input([None], dtype="int32"), keras.Input([4])]
    model = keras.Model(symbolic, call(*symbolic))
    run = (lambda *inputs: model(list(inputs))) if functional else call
    state = normal(0, (1, 4), "float32")
    assert_all_close(
        run(tf.constant([[1, 2, 0, 0]]), state), run(tf.constant([[1, 2]]), state), 1e-6
    )


@both_paths
@both_cells
def test_an_empty_batch(kind, path):
    layer = built(LAYERS[kind](UNITS, return_sequences=True, dropout=0.1, zoneout=0.1))
    with path():
        y, dx, *dweights = outputs_and_gradients(
            lambda x: layer(x, training=True), [tf.zeros([0, STEPS, 3])], variables(layer)
        )
    assert (y.shape, dx.shape) == ((0, STEPS, UNITS), (0, STEPS, 3))
    assert not any(np.any(d) for d in dweights)


@both_paths
@both_cells
def test_zero_steps(kind, path):
    layer, x = built(LAYERS[kind](UNITS, return_state=True)), tf.zeros([2, 0, 3])
    states = [normal(0, (2, UNITS), "float32")] * STATES[kind]
    with path():
        with pytest.raises(ValueError, match="at least one step"):
            layer(x)
        unknown = tf.function(
            lambda x: layer(x, initial_state=states), input_signature=[tf.TensorSpec([2, None, 3])]
        )
        assert_all_close(unknown(x), [np.zeros((2, UNITS)), states], 0)


@both_paths
@both_cells
def test_wrong_shapes(kind, path):
    layer, x, count = built(LAYERS[kind](UNITS)), tf.ones(SHAPE), STATES[kind]
    cases = [
        (
            {"initial_state": [tf.ones([2, UNITS])] * count},
            r"state must have shape \(5, 6\), got \(2, 6\)",
        ),
        ({"initial_state": [tf.ones([BATCH, UNITS])] * 3}, "state must hold . tensors, got 3"),
        ({"mask": tf.ones([BATCH, 1], tf.bool)}, r"mask must have shape \(5, 4\), got \(5, 1\)"),
    ]
    with path():
        for arguments, message in cases:
            with pytest.raises(ValueError, match=message):
                layer(x, **arguments)
        for arguments, _ in cases[::2]:
            spec = tf.TensorSpec([None, None, 3])
            with pytest.raises((tf.errors.InvalidArgumentError, ValueError)):
                tf.function(lambda x, a=arguments: layer(x, **a), input_signature=[spec])(x)
        with pytest.raises(ValueError, match=r"inputs must have shape .* got \(5, 4, 2\)"):
            layer(tf.ones([BATCH, STEPS, 2]))


@both_cells
@pytest.mark.parametrize("options", [{"activation": "relu"}, {"unroll": True}], ids=str)
def test_options_that_use_the_cell_loop(kind, options):
    layer, x = built(LAYERS[kind](UNITS, **options)), normal(0, SHAPE, "float32")
    loop = built(RNN(STEPPED[kind](UNITS, activation=layer.activation)))
    assert_all_close(layer(x), loop(x), 1e-6)
    assert native_ops(layer, x).get("LnLayersLayer", 0) == (STEPS if layer.unroll else 0)


@both_cells
def test_it_takes_the_stock_layers_arguments(kind):
    stock = getattr(keras.layers, kind.upper())
    theirs = list(inspect.signature(stock.__init__).parameters)[:-1]
    assert list(inspect.signature(LAYERS[kind].__init__).parameters)[: len(theirs)] == theirs
    config = stock(3, dropout=0.1, kernel_regularizer="l2", go_backwards=True, seed=2).get_config()
    layer = LAYERS[kind].from_config(config)
    assert {name: layer.get_config()[name] for name in config} == config
    assert (layer.units, layer.dropout) == (3, 0.1)
