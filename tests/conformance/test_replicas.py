"""Two logical CPU devices against one."""

import functools

import keras
import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

import ln_layers
from tests.conformance.table import KERAS, RARER, SHAPE, TABLE, each, keras_model
from tests.support.compare import TOLERANCE
from tests.support.tf_helpers import assert_all_close, normal, variables

# This must precede TensorFlow's first op, and pytest imports every file before it runs a test.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
DEVICES = ["/CPU:0", "/CPU:1"]


@functools.cache
def _strategy(is_keras):
    """Two strategies that both use collective ops in one process would clash over their keys."""
    if is_keras:
        return tf.distribute.MirroredStrategy(DEVICES)
    return snt.distribute.Replicator(DEVICES, tf.distribute.ReductionToOneDevice())


def make_strategy(entry):
    return _strategy(entry.is_keras)


def trainer(entry, strategy, dtype, shape, **options):
    """A function that takes one SGD step on a batch cut at `cut`, and returns all its results.

    Every step starts from the same weights, so that float16's rounding does not compound.
    """
    with strategy.scope():
        module, call = entry.make(dtype, shape, **options)
    weights = variables(module)
    start = [weight.numpy() for weight in weights]

    def step(x):
        with tf.GradientTape() as tape:
            y = call(x)
            loss = tf.reduce_sum(tf.sin(3 * y))
        context = tf.distribute.get_replica_context()
        return y, context.all_reduce("sum", tape.gradient(loss, weights))

    def run(x, cut):
        for weight, value in zip(weights, start, strict=True):
            weight.assign(value)
        parts = [x[:cut], x[cut:]] if strategy.num_replicas_in_sync == 2 else [x]
        spread = strategy.experimental_distribute_values_from_function(
            lambda context: parts[context.replica_id_in_sync_group]
        )
        local = strategy.experimental_local_results(strategy.run(step, [spread]))
        gradients = local[-1][1]
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.assign_sub(tf.cast(0.01 * gradient, weight.dtype))
        return tf.concat([y for y, _ in local], 0), gradients, [w + 0 for w in weights]

    spec = tf.TensorSpec([None, *shape[1:]], dtype.removeprefix("mixed_"))
    return tf.function(run, input_signature=[spec, tf.TensorSpec([], tf.int32)])


@each(TABLE, slow=RARER)
@pytest.mark.parametrize(
    "dtype", ["float64", pytest.param("mixed_float16", marks=pytest.mark.slow)]
)
@pytest.mark.sampled(4)
def test_replicas_equal_one_device_and_the_standard_ops(entry, dtype):
    if entry.options and dtype != "float64":
        pytest.skip("tests/backends has the options in 16 bits, and this test is slow")
    compute = dtype.removeprefix("mixed_")
    layouts = (
        [((4, 3, 2, 5), {"axis": axis}) for axis in (1, -1)] if entry.is_norm else [(SHAPE, {})]
    )
    for shape, options in layouts:
        one, two, standard = (
            trainer(entry, strategy, dtype, shape, **options)
            for strategy in (
                tf.distribute.get_strategy(),
                make_strategy(entry),
                make_strategy(entry),
            )
        )
        for cut in (2, 3, 4):  # Even, uneven, and with an empty replica.
            x = normal(cut, shape, compute)
            actual = two(x, cut)
            assert_all_close(actual, one(x, cut), 10 * TOLERANCE[compute])
            with ln_layers.standard_ops():
                assert_all_close(actual, standard(x, cut), 10 * TOLERANCE[compute])


# Every run has one norm and one sequence layer.
@each(KERAS, slow=[e for e in KERAS if e not in (KERAS[0], KERAS[5])])
def test_fit_with_an_uneven_last_batch(entry):
    x = normal(1, (9, *SHAPE[1:]), "float32").numpy()

    def fit():
        with make_strategy(entry).scope():
            model = keras_model(entry)
            model.compile(keras.optimizers.SGD(0.1), "mse")
        model.fit(x, np.ones((9, *model.output_shape[1:])), batch_size=4, shuffle=False, verbose=0)
        return model.get_weights()

    with ln_layers.standard_ops():
        expected = fit()
    assert_all_close(fit(), expected, 1e-5)


@each(TABLE, slow=RARER)
def test_variables_and_optimizer_on_another_device(entry):
    def train(home):
        with tf.device(home):
            module, call = entry.make()
            optimizer = keras.optimizers.Adam(0.01)
            optimizer.build(variables(module))
        with tf.device(DEVICES[1]), tf.GradientTape() as tape:
            y = call(normal(1, SHAPE))
            loss = tf.reduce_sum(tf.sin(y))
        assert y.device.endswith("CPU:1")
        assert variables(module)[0].device.endswith(home[1:])
        with tf.device(home):
            optimizer.apply(tape.gradient(loss, variables(module)), variables(module))
        return variables(module)

    assert_all_close(train(DEVICES[0]), train(DEVICES[1]), 1e-12)
