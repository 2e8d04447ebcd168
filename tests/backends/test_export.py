"""A plain `export` from JAX and PyTorch holds none of our ops."""

import keras
import numpy as np
import onnxruntime
import pytest

import ln_layers
from tests.backends.support import BACKEND, array, framework, normal, randomized
from tests.support.compare import assert_close

SHAPE = 2, 3, 5


@pytest.fixture(scope="module")
def used():
    """A model that has run on the kernels, an input, and its output."""
    cells = keras.layers.RNN(ln_layers.LayerNormGRUCell(4), return_sequences=True)
    stack = [ln_layers.FusedLayerNorm(), cells, ln_layers.LayerNormLSTM(4)]
    model = randomized(keras.Sequential([keras.Input(SHAPE[1:]), *stack]), None)
    x = array(normal(0, SHAPE)).astype("float32")
    model(x)
    return model, x, model.predict(x, verbose=0)


@pytest.mark.skipif(BACKEND != "jax", reason="is JAX's way")
def test_saved_model(used, tmp_path):
    import tensorflow as tf

    model, x, y = used
    model.export(tmp_path, verbose=False)
    assert b"ln_layers_" not in (tmp_path / "saved_model.pb").read_bytes()
    served = tf.saved_model.load(tmp_path)
    assert_close(served.serve(np.tile(x, (2, 1, 1)))[2:], y, 1e-5)


@pytest.mark.skipif(BACKEND != "torch", reason="is PyTorch's way")
def test_an_exported_program(used, tmp_path):
    model, x, y = used
    path = str(tmp_path / "model.pt2")
    model.export(path, "torch", verbose=False, input_signature=[keras.InputSpec("float32", SHAPE)])
    program = framework.export.load(path)
    assert "ln_layers" not in program.graph_module.code
    assert_close(array(program.module()(framework.tensor(x))), y, 1e-5)


@pytest.mark.skipif(BACKEND != "torch", reason="is in tests/conformance, or needs jax2onnx")
def test_onnx(used, tmp_path):
    model, x, y = used
    signature = [keras.InputSpec("float32", SHAPE)]
    model.export(str(tmp_path / "model.onnx"), "onnx", verbose=False, input_signature=signature)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_close(session.run(None, {session.get_inputs()[0].name: x})[0], y, 1e-5)
