"""layer_norm and rms_norm: native, composite and float64 NumPy against one another."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import ln_layers
from tests.support import reference
from tests.support.compare import TOLERANCE, assert_close, parameter_dtype
from tests.support.tf_helpers import assert_all_close, both_paths, native_ops, normal


def run(x, dy, gamma, beta, axis=-1, rms=False):
    sources = [t for t in (x, gamma, beta) if t is not None]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        if rms:
            y = ln_layers.rms_norm(x, gamma, axis, 1e-3)
        else:
            y = ln_layers.layer_norm(x, gamma, beta, axis)
    assert y.dtype == x.dtype
    return [y, *tape.gradient(y, sources, dy)]


def check(shape, dtype="float32", axis=-1, scale=True, center=True, rms=False, mean=0, spread=1):
    wide = parameter_dtype(dtype)
    sizes = [shape[a] for a in sorted(np.atleast_1d(axis) % len(shape))]
    x, dy = tf.cast(mean + spread * normal(0, shape), dtype), normal(1, shape, dtype)
    gamma = normal(2, sizes, wide) if scale else None
    beta = normal(3, sizes, wide) if center and not rms else None
    y, backward = reference.norm(x, gamma, beta, axis, 1e-3, rms)
    present = [True, True, gamma is not None, beta is not None]
    expected = list(itertools.compress([y, *backward(dy)], present))
    native = run(x, dy, gamma, beta, axis, rms)
    with ln_layers.standard_ops():
        composite = run(x, dy, gamma, beta, axis, rms)
    # A norm of one or two values has almost no gradient: terms of size 1 cancel in it.
    cancelling = float(np.prod(sizes) <= 2)
    for a, b in [(native, expected), (composite, expected), (native, composite)]:
        assert_all_close(a[:2], b[:2], TOLERANCE[dtype], cancelling)
        assert_all_close(a[2:], b[2:], TOLERANCE[wide], cancelling)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(
    "shape", [(10, 300), (100, 10, 10, 4), (100, 10, 10, 16), (100, 10, 10, 64)], ids=str
)
def test_parity(shape, dtype):
    for scale, center in itertools.product([True, False], repeat=2):
        check(shape, dtype, scale=scale, center=center)
    check(shape, dtype, rms=True)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_shape_and_axes(data):
    shape = data.draw(st.lists(st.sampled_from([1, 2, 3, 7, 8, 17]), min_size=1, max_size=4))
    axes = data.draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, unique=True))
    axes = [a - len(shape) * data.draw(st.booleans()) for a in axes]
    options = {name: data.draw(st.booleans()) for name in ("scale", "center", "rms")}
    check(shape, data.draw(st.sampled_from(list(TOLERANCE))), axes, **options)


@pytest.mark.parametrize(("shape", "axis"), [((9, 300), -1), ((2, 40000), -1), ((3, 50, 11), 1)])
def test_large_mean_and_constant_rows(shape, axis):
    check(shape, axis=axis, mean=1e4)
    check(shape, axis=axis, mean=1e4 + 0.1, spread=0)


@pytest.mark.parametrize("shape", [(5, 1), (0, 4), (4, 0), (2, 0, 3)], ids=str)
def test_width_one_and_empty(shape):
    check(shape)
    check(shape, axis=0)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize(("shape", "axis"), [((20, 10), 1), ((3, 40000), 1), ((10, 20), 0)])
def test_a_nan_stays_in_its_row(shape, axis, poison):
    x = normal(0, shape, "float32").numpy()
    x[1, 1] = poison
    expected = np.broadcast_to(~np.isfinite(x).all(axis, keepdims=True), shape)
    for result in run(tf.constant(x), normal(1, shape, "float32"), None, None, axis):
        np.testing.assert_array_equal(np.isnan(result), expected)


@pytest.mark.parametrize(("axis", "rms"), [(-1, False), (1, False), ((0, 2), False), (-1, True)])
def test_finite_differences(axis, rms):
    def function(x, gamma, beta):
        return (
            ln_layers.rms_norm(x, gamma + beta, axis)
            if rms
            else ln_layers.layer_norm(x, gamma, beta, axis)
        )

    sizes = [(2, 3, 4)[a] for a in np.atleast_1d(axis)]
    inputs = [normal(0, (2, 3, 4)), normal(1, sizes), normal(2, sizes)]
    assert_all_close(*tf.test.compute_gradient(function, inputs, delta=1e-5), 1e-8)


@both_paths
@pytest.mark.parametrize(
    ("spec", "axis"),
    [([None, None, 5], -1), ([None] * 3, 1), ([None] * 3, (0, 2)), (None, (-2, -1))],
)
def test_unknown_sizes(spec, axis, path):
    x = normal(0, (2, 3, 5))
    gamma = normal(1, [x.shape[a] for a in np.atleast_1d(axis)])
    y, backward = reference.norm(x, gamma, None, axis)
    function = tf.function(
        lambda x: run(x, x, gamma, None, axis), input_signature=[tf.TensorSpec(spec, tf.float64)]
    )
    with path():
        assert_all_close(function(x), [y, *backward(x)[:2]], 1e-11)


def test_an_unaligned_slice():
    x = normal(0, (9, 7), "float32")
    assert_close(ln_layers.layer_norm(x[1:]), reference.norm(x[1:])[0], 2e-5)


def test_inputs_are_not_overwritten():
    x, dy = normal(0, (4, 8)), normal(1, (4, 8))
    tf.function(run)(x, dy, None, None)
    run(x, dy, None, None)
    assert_all_close([x, dy], [normal(0, (4, 8)), normal(1, (4, 8))], 0)


@pytest.mark.parametrize("axis", [-1, 1, (1, 2), (0, 2)])
def test_one_native_op_each_way(axis):
    x = normal(0, (2, 3, 4))
    counts = native_ops(lambda: run(x, x, None, None, axis))
    assert counts == {"LnLayersNorm": 1, "LnLayersNormGrad": 1}
    with ln_layers.standard_ops():
        assert not native_ops(lambda: run(x, x, None, None, axis))


def test_backward_keeps_the_input_and_two_numbers_a_row():
    x = normal(0, (6, 50))
    graph = tf.function(run).get_concrete_function(x, x, None, None).graph
    (op,) = (op for op in graph.get_operations() if op.type == "LnLayersNormGrad")
    assert [t.op.type for t in op.inputs] == ["Placeholder", "Placeholder", "LnLayersNorm"]
    assert op.inputs[2].value_index == 1
    stats = ln_layers._backends.tensorflow.loading.kernels.ops.ln_layers_norm(
        x, [], [], [], P=tf.float64
    ).stats
    assert tf.size(stats) == 2 * 6


@both_paths
@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": np.ones((2, 3), np.int32)}, TypeError, "x must be float.* got int32"),
        ({"axis": 2}, ValueError, "axis 2 is out of range"),
        ({"axis": (1, -1)}, ValueError, r"each only once, got \(1, -1\)"),
        ({"axis": ()}, ValueError, "at least one axis"),
        ({"axis": 1.0}, TypeError, "axis must be an int .* got 1.0"),
        ({"epsilon": -1e-3}, ValueError, "epsilon must be .* got -0.001"),
        ({"epsilon": float("nan")}, ValueError, "epsilon must be .* got nan"),
        ({"epsilon": "small"}, TypeError, "epsilon must be .* got 'small'"),
        ({"gamma": [1.0]}, ValueError, r"gamma must have shape \(3,\), got \(1,\)"),
        ({"beta": np.ones((1, 3))}, ValueError, r"beta must have shape \(3,\), got \(1, 3\)"),
    ],
)
def test_bad_arguments(arguments, error, message, path):
    with path(), pytest.raises(error, match=message):
        ln_layers.layer_norm(**{"x": np.ones((2, 3), np.float32), **arguments})


@both_paths
def test_a_gamma_that_only_turns_out_wrong_at_run_time(path):
    function = tf.function(
        lambda x: ln_layers.layer_norm(x, [2.0]), input_signature=[tf.TensorSpec([2, None])]
    )
    with path(), pytest.raises(tf.errors.InvalidArgumentError):
        function(tf.ones([2, 3]))


@pytest.mark.slow
@pytest.mark.parametrize("rows", [10**k for k in range(1, 8)])
def test_a_hundred_million_elements(rows):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, 10**8 // rows), np.float32)
    gamma, beta = rng.standard_normal((2, x.shape[1]), np.float32)
    y, backward = reference.norm(x, gamma, beta)
    for dy in (rng.standard_normal(x.shape, np.float32), np.ones_like(x)):
        actual = run(*map(tf.constant, (x, dy, gamma, beta)))
        dx, dgamma, dbeta = backward(dy)
        errors = [
            np.abs(a.numpy() - b).max() for a, b in zip(actual, [y, dx, dgamma, dbeta], strict=True)
        ]
        errors[2:] = errors[2] / np.abs(dgamma).max(), errors[3] / np.abs(dbeta).max()
        print(rows, *(f"{error:.1e}" for error in errors))
        assert np.max(errors) < 1e-4


def test_large_outputs_are_reused_only_once_they_are_free():
    x = normal(0, (1024, 4096))  # So large that the adapter manages the memory.
    expected = reference.norm(x)[0]
    held = ln_layers.layer_norm(x)
    rows = ln_layers.layer_norm(x, beta=tf.ones(4096, tf.float64))[8:16]
    for offset in (2.0, 3.0):
        y = ln_layers.layer_norm(x, beta=np.full(4096, offset))
        assert_close(y, expected + offset, 1e-11)
        del y
    assert_all_close([held, rows], [expected, expected[8:16] + 1], 1e-11)
