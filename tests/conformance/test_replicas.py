"""Two logical CPU devices against one."""

import keras
import numpy as np
import tensorflow as tf

import ln_layers
from tests.conformance.table import KERAS, RARER, SHAPE, TABLE, each, keras_model
from tests.support.replicas import DEVICES, strategy_for
from tests.support.tf_helpers import assert_all_close, normal, variables


# Every run has one norm and one sequence layer.
@each(KERAS, slow=[e for e in KERAS if e not in (KERAS[0], KERAS[5])])
def test_fit_with_an_uneven_last_batch(entry):
    x = normal(1, (9, *SHAPE[1:]), "float32").numpy()

    def fit():
        with strategy_for(True).scope():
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
