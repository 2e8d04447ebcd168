"""The kernels on a GPU, through TensorFlow, against float64 NumPy.

Without a GPU the same bodies run on the CPU, so that they are ready when there is one.
"""

import keras
import numpy as np
import pytest
import tensorflow as tf

import ln_layers
from ln_layers._backends.tensorflow.loading import kernels
from tests.install.scenarios import native_op_types
from tests.support import reference
from tests.support.compare import STATES, TOLERANCE, assert_close, random_mask
from tests.support.stepped import STEPPED

KIND = "GPU" if tf.config.list_physical_devices("GPU") else "CPU"
DEVICE = f"/device:{KIND}:0"
SEQUENCES = {"lstm": ln_layers.LayerNormLSTM, "gru": ln_layers.LayerNormGRU}


@pytest.fixture(autouse=True)
def _no_tf32():
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    yield
    tf.config.experimental.enable_tensor_float_32_execution(before)


@pytest.fixture(params=[False, True], ids=["graph", "xla"])
def jit(request):
    if request.param and (problem := kernels.xla_obstacle):
        pytest.skip(problem)
    return request.param


def run_natively(function, inputs, weights, dy, jit, op):
    """The output, and the gradients of the inputs and weights, from `op` on the device."""

    @tf.function(jit_compile=jit, autograph=False)
    def both(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            y = function(*inputs)
        return y, tape.gradient(y, [*inputs, *weights], tf.cast(dy, y.dtype))

    with tf.device(DEVICE):
        y, gradients = both(*inputs)
        assert {op, f"{op}Grad"} <= native_op_types(both.get_concrete_function(*inputs).graph)
    assert y.device.endswith(DEVICE)
    return y, gradients


def test_the_product_of_a_program_that_was_traced_for_a_cpu(jit):
    rng = np.random.default_rng(0)
    x, kernel, dy = (rng.normal(size=shape) for shape in [(5, 4, 7), (7, 9), (5, 4, 9)])
    live = random_mask(rng, 5, 4)

    @tf.function(jit_compile=jit, autograph=False)
    def both(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            y = kernels.ops.ln_layers_matmul(*inputs, [tf.constant(live)])
        return y, *tape.gradient(y, inputs, tf.constant(dy))

    with tf.device(DEVICE):
        results = both(tf.constant(np.where(live[..., None], x, np.nan)), tf.constant(kernel))
    x, kept = x * live[..., None], dy * live[..., None]
    expected = x @ kernel, kept @ kernel.T, np.tensordot(x, dy, [(0, 1), (0, 1)])
    for result, wanted in zip(results, expected, strict=True):
        assert result.device.endswith(DEVICE)
        assert_close(result, wanted, TOLERANCE["float64"])


def test_the_first_use_check_passes():
    info = ln_layers.info()
    assert info["cuda" if KIND == "GPU" else "native"], info
    assert info["xla_problem"] == kernels.xla_obstacle


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("rms", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis"), [((65, 7), 1), ((9, 1024), 1), ((2, 20001), 1), ((3, 16, 5, 5), 1)]
)
def test_norm(shape, axis, rms, dtype, jit):
    rng = np.random.default_rng(0)
    x, dy = (tf.cast(rng.normal(size=shape), dtype) for _ in range(2))
    wide = "float64" if dtype == "float64" else "float32"
    params = [tf.constant(rng.normal(1, 0.2, shape[axis]), wide) for _ in range(2 - rms)]

    def norm(*inputs):
        return (ln_layers.rms_norm if rms else ln_layers.layer_norm)(*inputs, axis, 1e-3)

    y, gradients = run_natively(norm, [x, *params], [], dy, jit, "LnLayersNorm")
    expected, backward = reference.norm(x, *params, axis=axis, rms=rms)
    for actual, wanted in zip([y, *gradients], [expected, *backward(dy)], strict=False):
        assert_close(actual, wanted, TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("whole_sequence", [False, True], ids=["cell", "sequence"])
@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_recurrent_layer(kind, whole_sequence, dtype, jit):
    rng, (batch, steps, features, units) = np.random.default_rng(0), (5, 6, 7, 33)
    x, dy = (rng.normal(size=(batch, steps, n)).astype(dtype) for n in (features, units))
    mask, options = random_mask(rng, batch, steps), {"return_sequences": True, "dtype": dtype}
    with tf.device(DEVICE):
        if whole_sequence:
            layer = SEQUENCES[kind](units, **options)
        else:
            layer = keras.layers.RNN(STEPPED[kind](units, dtype=dtype), **options)
        layer.build(x.shape)
    cell = layer.cell
    norms = {"input": cell.kernel_norm, "recurrent": cell.recurrent_norm}
    params = {"bias": cell.bias, **{f"{name}_gamma": n.gamma for name, n in norms.items()}}
    values = {name: weight.numpy() for name, weight in params.items()}
    if kind == "lstm":
        params |= {"state_gamma": cell.state_norm.gamma, "state_beta": cell.state_norm.beta}
        values = {name: weight.numpy() for name, weight in params.items()}
        values["bias"] += sum(norm.beta.numpy() for norm in norms.values())

    weights = [cell.recurrent_kernel, *params.values()]
    op = "LnLayersSequence" if whole_sequence else "LnLayersCellStep"
    op = op if "GPU" in DEVICE else "LnLayersLayer"
    y, gradients = run_natively(
        lambda x: layer(x, mask=tf.constant(mask)), [tf.constant(x)], weights, dy, jit, op
    )
    kernel, zeros = reference.f64(cell.kernel), [np.zeros((batch, units))] * STATES[kind]
    expected, _, backward = reference.sequence(
        kind,
        x @ kernel + cell.kernel_offset.offset.numpy(),
        cell.recurrent_kernel,
        zeros,
        values,
        mask,
    )
    grads = backward(dy, zeros)
    wanted = [grads["xw"] @ kernel.T, grads["recurrent_kernel"], *map(grads["params"].get, params)]
    for actual, value in zip([y, *gradients], [expected, *wanted], strict=True):
        assert_close(actual, value, 5 * TOLERANCE[dtype])


def small_model():
    stack = [
        ln_layers.FusedLayerNorm(),
        keras.layers.RNN(ln_layers.LayerNormGRUCell(8), return_sequences=True),
        ln_layers.LayerNormLSTM(8),
        keras.layers.Dense(1),
    ]
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input([5, 6]), *stack])


X = np.random.default_rng(0).normal(size=(16, 5, 6)).astype("float32")


@pytest.mark.parametrize("depth", [1, 3], ids=["norm", "with a sequence layer"])
def test_fit_with_keras_default_for_xla(depth):
    with tf.device(DEVICE):
        model = keras.Sequential([*small_model().layers[:depth], keras.layers.Flatten()])
        model.add(keras.layers.Dense(1))
        model.compile(keras.optimizers.Adam(0.02), "mse")
        losses = model.fit(X, X[:, -1, :1], epochs=10, verbose=0).history["loss"]
    assert model.jit_compile == (KIND == "GPU" and depth == 1 and ln_layers.info()["xla"])
    assert losses[-1] < losses[0]


def test_layers_on_the_device_with_variables_and_optimizer_on_the_cpu():
    def weights_after_a_step(model, device):
        with tf.device("/CPU:0"):
            optimizer = keras.optimizers.SGD(0.1, momentum=0.9)
            optimizer.build(model.trainable_weights)

        @tf.function(autograph=False)
        def step():
            with tf.device(device):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_mean((model(X, training=True) - X[:, -1, :1]) ** 2)
                gradients = tape.gradient(loss, model.trainable_weights)
            with tf.device("/CPU:0"):
                optimizer.apply(gradients)

        step()
        assert all("CPU" in v.value.device for v in [*model.weights, *optimizer.variables])
        return model.get_weights(), step.get_concrete_function().graph

    with tf.device("/CPU:0"):
        model = small_model()
    start = model.get_weights()
    actual, graph = weights_after_a_step(model, DEVICE)
    ours = [op for op in graph.get_operations() if op.type.startswith("LnLayers")]
    assert {op.device for op in ours} == {DEVICE}
    model.set_weights(start)
    with ln_layers.standard_ops():
        expected, _ = weights_after_a_step(model, "/CPU:0")
    for weight, before, after, wanted in zip(model.weights, start, actual, expected, strict=True):
        assert np.array_equal(after, before) != weight.trainable
        assert_close(after, wanted, 1e-4)
