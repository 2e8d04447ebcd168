"""A model that was trained on the native ops exports to run without them."""

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import ln_layers
from tests.conformance.table import RARER, SHAPE, TABLE
from tests.support.tf_helpers import assert_all_close, normal, randomize, run_python

SERVE = """
import sys, numpy as np, tensorflow as tf
sys.modules["ln_layers"] = None
for name in ("keras", "sonnet"):
    saved = tf.saved_model.load(f"{sys.argv[1]}/{name}")
    np.save(f"{sys.argv[1]}/{name}.npy", saved.serve(np.load(f"{sys.argv[1]}/x.npy")))
"""


@pytest.fixture(scope="module")
def x():
    values = normal(1, SHAPE, "float32").numpy()
    values[1, -1] = values[2, 0] = 0
    return values


@pytest.fixture(scope="module", params=["common", pytest.param("rarer", marks=pytest.mark.slow)])
def entries(request):
    return [entry for entry in TABLE if (entry in RARER) == (request.param == "rarer")]


@pytest.fixture(scope="module")
def trained(x, entries):
    """The Keras classes side by side, and a masked backward layer that returns its last output."""
    inputs = keras.Input(SHAPE[1:], batch_size=SHAPE[0])
    outputs = [e.call(e.build("float32"), inputs) for e in entries if e.is_keras]
    outputs.append(ln_layers.LayerNormGRU(3, go_backwards=True)(keras.layers.Masking()(inputs)))
    flat = keras.layers.Concatenate()([keras.layers.Flatten()(y) for y in outputs])
    model = randomize(keras.Model(inputs, flat))
    model.compile("sgd", "mse")
    model.fit(x, np.zeros(flat.shape), verbose=0)
    return model, model.predict(x, verbose=0)


def test_saved_model_runs_without_ln_layers(trained, entries, x, tmp_path):
    root, modules = tf.Module(), [entry for entry in entries if not entry.is_keras]
    root.modules = [entry.make("float32")[0] for entry in modules]

    def sonnet(x):
        return tf.concat([e.call(m, x) for e, m in zip(modules, root.modules, strict=True)], -1)

    root.serve = tf.function(sonnet, input_signature=[tf.TensorSpec([None, None, SHAPE[-1]])])
    trained[0].export(tmp_path / "keras", verbose=False)
    with ln_layers.standard_ops():
        tf.saved_model.save(root, tmp_path / "sonnet")
    np.save(tmp_path / "x.npy", x)
    run_python("-c", SERVE, tmp_path)
    assert_all_close(np.load(tmp_path / "keras.npy"), trained[1], 1e-5)
    assert_all_close(np.load(tmp_path / "sonnet.npy"), sonnet(x), 1e-5)


def test_onnx(trained, x, tmp_path):
    trained[0].export(tmp_path / "model.onnx", format="onnx", verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_all_close(session.run(None, {session.get_inputs()[0].name: x}), trained[1], 1e-5)


def test_litert(trained, x, tmp_path):
    path = str(tmp_path / "model.tflite")
    trained[0].export(path, "litert", verbose=False, input_signature=[tf.TensorSpec(SHAPE)])
    interpreter = Interpreter(path)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    y = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    assert_all_close(y, trained[1], 1e-5)
