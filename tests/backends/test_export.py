"""A plain `export` from PyTorch holds none of our ops."""

import keras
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


@pytest.mark.skipif(BACKEND != "torch", reason="is PyTorch's way")
def test_an_exported_program(used, tmp_path):
    model, x, y = used
    path = str(tmp_path / "model.pt2")
    model.export(path, "torch", verbose=False, input_signature=[keras.InputSpec("float32", SHAPE)])
    program = framework.export.load(path)
    assert "ln_layers" not in program.graph_module.code
    assert_close(array(program.module()(framework.tensor(x))), y, 1e-5)
