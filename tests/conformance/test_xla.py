import re

import keras
import pytest
import tensorflow as tf

import ln_layers
from ln_layers._backends.tensorflow.devices import accelerators
from tests.conformance.table import KERAS, RARER, SHAPE, TABLE, each, keras_model
from tests.support.tf_helpers import assert_all_close, normal, outputs_and_gradients, variables

pytestmark = pytest.mark.skipif(
    tuple(map(int, tf.__version__.split(".")[:2])) < (2, 22), reason="XLA kernels need 2.22"
)


@each(TABLE)
@pytest.mark.sampled(2)
def test_a_function_that_was_traced_outside_keeps_its_kernels(entry):
    module, call = entry.make()
    spec = [tf.TensorSpec([None, None, SHAPE[-1]], tf.float64)]
    inner = tf.function(call, input_signature=spec)
    inner(normal(0, SHAPE))
    compiled = tf.function(
        lambda x: outputs_and_gradients(inner, [x], variables(module)),
        jit_compile=True,
        input_signature=spec,
    )
    for batch, steps in [(4, 3), (2, 6)]:
        x = normal(1, (batch, steps, SHAPE[-1]))
        with ln_layers.standard_ops():
            expected = outputs_and_gradients(call, [x], variables(module))
        assert_all_close(compiled(x), expected, 1e-10)
    assert 'custom_call_target="ln_layers_' in compiled.experimental_get_compiler_ir(x)("hlo")


@each(KERAS, slow=RARER)
@pytest.mark.sampled(3)
def test_fit_gives_the_same_weights(entry):
    x, trained = normal(1, (10, *SHAPE[1:]), "float32"), []
    # XLA has random numbers of its own, so a seeded layer must only repeat there.
    for jit_compile in (True,) * 3 if "seed" in dict(entry.options) else (False, True, "auto"):
        model = keras_model(entry)
        model.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=jit_compile)
        assert jit_compile == "auto" or model.jit_compile is jit_compile or accelerators()
        model.fit(x, tf.zeros_like(model(x)), batch_size=4, shuffle=False, verbose=0)
        trained.append(model.get_weights())
    assert_all_close(trained[1:], [trained[0]] * 2, 1e-5)
    assert (trained[0][0] != keras_model(entry).get_weights()[0]).any()


def test_shapes_that_depend_on_the_data_get_a_clear_error():
    function = tf.function(lambda x: ln_layers.layer_norm(x[x[:, 0] > 0]), jit_compile=True)
    with pytest.raises(tf.errors.OpError, match="standard_ops"):
        function(normal(0, (6, 4)))


def custom_calls(function, *arguments):
    hlo = tf.function(function, jit_compile=True).experimental_get_compiler_ir(*arguments)("hlo")
    return {
        re.search(r'target="ln_layers_(\w+)"', line)[1]: line
        for line in hlo.splitlines()
        if "ln_layers_" in line
    }


def test_outputs_that_nobody_reads_are_left_out():
    x, layer = normal(0, (6, 4), "float32"), ln_layers.FusedAddLayerNorm(center=False)
    layer([x, x])

    def call(x):
        return layer([x, x * x])

    def result_count(line):  # One is the workspace.
        return line.partition(" custom-call(")[0].count("[")

    assert result_count(custom_calls(call, x)["norm_forward"]) == 2
    training = custom_calls(lambda x: outputs_and_gradients(call, [x]), x)
    assert [result_count(training[name]) for name in ("norm_forward", "norm_backward")] == [4, 3]
    # A gradient that comes after all is still right.
    late = outputs_and_gradients(tf.function(call, jit_compile=True), [x], variables(layer))
    assert_all_close(late, outputs_and_gradients(call, [x], variables(layer)), 1e-5)


def test_the_saved_activations_are_not_copied():
    x, layer = normal(0, SHAPE, "float32"), ln_layers.LayerNormLSTM(7)
    layer(x)
    function = tf.function(lambda x: outputs_and_gradients(layer, [x]), jit_compile=True)
    hlo = function.experimental_get_compiler_ir(x)("optimized_hlo")
    saved = rf"u8\[{4 * 3 * 10 * 7 * 4}\]\S* "
    assert re.search(saved, hlo)
    assert not re.search(saved + r"(copy|fusion)\(", hlo)
