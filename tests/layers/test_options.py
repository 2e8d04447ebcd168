"""What is particular to TensorFlow and Sonnet in the recurrent options, and in odd inputs.

tests/backends checks each option against float64.
"""

import keras
import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

import ln_layers
from tests.support import reference
from tests.support.compare import STATES, assert_close, random_mask
from tests.support.tf_helpers import (
    CELLS,
    LAYERS,
    assert_all_close,
    both_cells,
    both_paths,
    normal,
    outputs_and_gradients,
    randomize,
    variables,
)

SHAPE = BATCH, STEPS, _ = 5, 6, 3


def sonnet(kind, unrolled, units=4, **options):
    name = f"{'Unrolled' * unrolled}LayerNorm{kind.upper()}"
    return getattr(ln_layers.sonnet, name)(units, dtype=tf.float64, **options)


@both_cells
@pytest.mark.parametrize("options", [{}, {"activation": "elu"}], ids=str)
def test_packed_episodes_are_separate_sequences(kind, options):
    layer = LAYERS[kind](4, return_sequences=True, dtype="float64", **options)
    layer.build(SHAPE)
    reset, weights = np.tile(np.arange(STEPS) == 2, (BATCH, 1)), variables(randomize(layer))
    packed = outputs_and_gradients(lambda x: layer(x, reset=reset), [normal(0, SHAPE)], weights)
    apart = outputs_and_gradients(
        lambda x: tf.concat([layer(x[:, :2]), layer(x[:, 2:])], 1), [normal(0, SHAPE)], weights
    )
    assert_all_close(packed, apart, 1e-10)


@both_paths
@both_cells
def test_sonnet_with_every_option_matches_float64(kind, path):
    module = sonnet(kind, True, dropconnect=0.25, input_offset=True, max_gradient_growth=1, seed=1)
    rng, x = np.random.default_rng(0), normal(0, SHAPE).numpy()
    lengths, reset = rng.integers(0, STEPS + 1, BATCH), rng.random((BATCH, STEPS)) < 0.3
    live, state = np.arange(STEPS) < lengths[:, None], module.initial_state(BATCH)
    given = np.where(live[..., None], x, np.nan).swapaxes(0, 1)
    module(given, state, is_training=False)
    randomize(module).scale_h.assign(6 * module.scale_h)
    dy = normal(1, (BATCH, STEPS, 4)).numpy()
    with path(), tf.GradientTape() as tape:
        y, _ = module(given, state, lengths, is_training=True, reset=reset.T)
    actual = tape.gradient(y, [module.w_i, module.w_h, module.x_offset], dy.swapaxes(0, 1))

    kept = (actual[1].numpy() != 0) / np.float64(np.float32(0.75))
    params = {"input_gamma": module.scale_i, "recurrent_gamma": module.scale_h, "bias": module.b}
    if kind == "lstm":
        params |= {"state_gamma": module.scale_c, "state_beta": module.offset_c}
    zeros = [np.zeros((BATCH, 4))] * STATES[kind]
    expected, _, backward = reference.sequence(
        kind,
        x @ module.w_i.numpy() + module.x_offset.numpy(),
        module.w_h.numpy() * kept,
        zeros,
        params,
        live,
        reset=reset,
        max_gradient_growth=1,
        normalize_carry=False,
    )
    grads = backward(dy, zeros)
    assert grads["times_limited"]
    assert 0.5 < (kept > 0).mean() < 1
    dw_i = np.einsum("bsf,bsg->fg", x, grads["xw"])
    wanted = [
        expected.swapaxes(0, 1),
        dw_i,
        grads["recurrent_kernel"] * kept,
        grads["xw"].sum((0, 1)),
    ]
    assert_all_close([y, *actual], wanted, 1e-6)


@both_cells
def test_a_sonnet_core_keeps_one_mask_for_a_sequence_as_its_twin_does(kind):
    core, twin = (
        sonnet(kind, u, dropconnect=0.5, input_offset=True, seed=7) for u in (False, True)
    )
    x, state = normal(0, SHAPE), twin.initial_state(STEPS)
    core(x[0], state, is_training=False)
    twin(x, state, is_training=False)
    for source, target in zip(core.variables, twin.variables, strict=True):
        target.assign(source)

    @tf.function
    def unroll():
        step = lambda x, state: core(x, state, is_training=tf.constant(True))  # noqa: E731
        return snt.dynamic_unroll(step, x, core.initial_state(STEPS))[0]

    first, second = unroll(), unroll()
    assert np.any(first != second)
    assert_all_close(
        [twin(x, state, is_training=True)[0] for _ in range(2)], [first, second], 1e-10
    )


@both_cells
@pytest.mark.parametrize("options", [{}, {"input_offset": True}], ids=str)
def test_the_offset_is_the_last_weight_and_trained_only_on_request(kind, options):
    carry = {"normalize_carry": False} if kind == "lstm" else {}
    plain, options = LAYERS[kind](64, input_offset=False, **carry), options | carry
    layer = LAYERS[kind](64, **options)
    module = sonnet(kind, True, 64, **options)
    for each in (plain, layer):
        each.build(SHAPE)
    module(normal(0, SHAPE), module.initial_state(STEPS))
    assert [w.shape for w in layer.weights[:-1]] == [w.shape for w in plain.weights]
    for last in (layer.weights[-1], module.variables[-1]):
        assert "offset" in last.name
        assert last.trainable == ("input_offset" in options)
    assert np.std(layer.weights[-1].numpy()) > 0.4
    assert_close(module.variables[-1].numpy(), layer.weights[-1].numpy(), 0)


@both_cells
@pytest.mark.parametrize("options", [{}, {"unroll": True}, {"activation": "elu"}], ids=str)
@both_paths
@pytest.mark.sampled(3)
def test_the_default_guard_leaves_other_derivatives_plain(kind, options, path):
    def derivatives(**more):
        layer, x = LAYERS[kind](4, dtype="float64", **options, **more), normal(0, SHAPE)
        layer.build(SHAPE)
        randomize(layer)
        with path(), tf.autodiff.ForwardAccumulator(x, x) as forward:
            y = layer(x)
        with path():
            first = lambda x: outputs_and_gradients(layer, [x])[1]  # noqa: E731
            return [forward.jvp(y), *outputs_and_gradients(first, [x])]

    assert_all_close(derivatives(), derivatives(max_gradient_growth=None), 0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ln_layers.LayerNormLSTMCell(4, max_gradient_growth=9), "growth=9 needs the whole"),
        (lambda: ln_layers.sonnet.LayerNormGRU(4, max_gradient_growth=9), "UnrolledLayerNormGRU"),
        (lambda: ln_layers.LayerNormGRU(4, unroll=True, max_gradient_growth=9), "growth=9 cannot"),
        (lambda: ln_layers.LayerNormGRU(4, max_gradient_growth=0.5), "growth must be .* got 0.5"),
        (
            lambda: ln_layers.LayerNormGRU(4, max_gradient_growth=np.inf),
            "growth must be .* got inf",
        ),
        (lambda: ln_layers.LayerNormGRU(4, max_gradient_growth="on"), "growth must be .* got 'on'"),
        (lambda: ln_layers.LayerNormGRU(4, dropconnect=1), "dropconnect must be .* got 1"),
        (
            lambda: ln_layers.LayerNormGRU(4, input_offset="yes"),
            "input_offset must be .* got 'yes'",
        ),
        (
            lambda: ln_layers.LayerNormGRU(4)(tf.ones(SHAPE), reset=tf.ones([STEPS, BATCH])),
            r"reset must have shape \(5, 6\), got \(6, 5\)",
        ),
        (
            lambda: sonnet("gru", True)(normal(0, SHAPE), normal(0, (6, 4)), reset=tf.ones([1, 6])),
            r"reset must have shape \(5, 6\), got \(1, 6\)",
        ),
        (
            lambda: ln_layers.LayerNormGRU(4, dropout=0.5)(tf.ones(SHAPE), training=tf.ones(2)),
            r"training must have shape \(\), got \(2,\)",
        ),
        (
            lambda: sonnet("gru", True, dropconnect=0.5)(normal(0, SHAPE), normal(0, (STEPS, 4))),
            "is_training must be given, since dropconnect is 0.5",
        ),
    ],
)
def test_bad_options(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@both_cells
@pytest.mark.parametrize("whole", [False, True], ids=["cell", "layer"])
def test_training_as_a_tensor_in_one_trace(kind, whole):
    options = {"dropout": 0.5, "recurrent_dropout": 0.5, "zoneout": 0.5, "dropconnect": 0.5}
    layer = LAYERS[kind](4, **options) if whole else keras.layers.RNN(CELLS[kind](4, **options))
    x = normal(0, SHAPE, "float32")
    expected, function = layer(x), tf.function(lambda flag: layer(x, training=flag))
    assert_close(function(tf.constant(False)), expected, 1e-5)
    assert np.abs(function(tf.constant(True)) - expected).max() > 1e-3
    assert function.experimental_get_tracing_count() == 1


@both_cells
def test_no_output_of_any_op_holds_uninitialised_memory(kind):
    layer, mask = LAYERS[kind](4), random_mask(np.random.default_rng(0), BATCH, STEPS)
    layer.build(SHAPE)
    tf.debugging.enable_check_numerics()
    try:
        for _ in range(5):
            for width in (4, 12, 16):  # Leaves NaN in the blocks that the op will be given.
                [tf.constant(np.full(BATCH * STEPS * width, np.nan, "float32")) for _ in range(9)]
            results = outputs_and_gradients(
                lambda x: layer(x, mask=mask), [normal(0, SHAPE, "float32")], variables(layer)
            )
    finally:
        tf.debugging.disable_check_numerics()
    assert all(np.isfinite(result).all() for result in results)


@both_paths
@pytest.mark.parametrize("axis", [-1, 1, (1, 2), (0, 2)], ids=str)
@pytest.mark.parametrize("cls", [ln_layers.FusedLayerNorm, ln_layers.FusedRMSNorm])
def test_a_built_norm_takes_an_input_of_unknown_rank(cls, axis, path):
    layer, x = cls(axis=axis), normal(0, SHAPE, "float32")
    layer.build(SHAPE)
    with path():
        function = tf.function(randomize(layer), input_signature=[tf.TensorSpec(None)])
        assert_close(function(x), layer(x), 1e-6)


def test_a_saved_model_keeps_the_guard(tmp_path):
    root = tf.Module()
    root.gru = sonnet("gru", True, max_gradient_growth=1, scale_init=snt.initializers.Constant(4))
    x = normal(0, SHAPE)

    def call(x):
        return root.gru(x, root.gru.initial_state(STEPS))[0]

    expected = outputs_and_gradients(call, [x])
    root.serve = tf.function(call, input_signature=[tf.TensorSpec(SHAPE, tf.float64)])
    tf.saved_model.save(root, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    actual = outputs_and_gradients(loaded.serve, [x])
    assert_all_close(actual, expected, 1e-9)
