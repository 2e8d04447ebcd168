"""docs/api.md lists all that the import changes in other libraries, and our layers need none."""

import re
import subprocess
import sys

import keras
import numpy as np
import pytest
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask

from tests.backends.support import (
    BACKEND,
    LAYERS,
    array,
    both_cells,
    differentiate,
    normal,
    randomized,
    reference_sequence,
)
from tests.support import docs
from tests.support.compare import assert_close, random_mask

TEXT = docs.sections("docs/api.md")["What the import changes in Keras"]
LISTED = {
    name
    for names, backends in re.findall(r"^\| (`.+?) \| (.+?) \|", TEXT, re.MULTILINE)
    for name in re.findall("`(.+?)`", names)
    if backends == "any" or BACKEND in backends
}

# Prints each function, method or property that is new or another after the import.
CHANGES = """
import sys, types, keras, tensorflow, tf2onnx.convert
tensorflow.lite.TFLiteConverter
owners = {}
for name, module in list(sys.modules.items()):
    if name.split(".")[0] in ("keras", "tensorflow", "tf2onnx", "jax", "torch"):
        owners[id(module)] = name, module
        for value in vars(module).values():
            if issubclass(type(value), type):
                owners[id(value)] = value.__name__, value
before = [(name, owner, dict(vars(owner))) for name, owner in owners.values()]
import ln_layers
ln_layers.LayerNormLSTM(4)
for name, owner, old in before:
    for key, new in list(vars(owner).items()):
        is_code = callable(new) or hasattr(type(new), "__get__")
        if is_code and new is not old.get(key) and (key in old or isinstance(owner, type)):
            print(f"{name}.{key}")
"""


@pytest.mark.skipif(BACKEND == "jax", reason="its list is that of PyTorch, less one row")
def test_the_list_is_what_the_import_changes():
    command = [sys.executable, "-c", CHANGES]
    done = subprocess.run(command, cwd=docs.ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) == LISTED


@pytest.fixture
def stock_keras(monkeypatch):
    for owner, _, name in (listed.partition(".") for listed in LISTED):
        if cls := getattr(keras.layers, owner, None) or getattr(keras, owner, None):
            method = getattr(cls, name)
            while "ln_layers" in method.__code__.co_filename:
                method = method.__wrapped__
            monkeypatch.setattr(cls, name, method)
    assert "ln_layers" not in keras.layers.RNN.call.__code__.co_filename


@both_cells
@pytest.mark.parametrize("unroll", [False, True])
def test_our_layers_are_right_on_stock_keras(kind, unroll, stock_keras):
    shape, options = (5, 4, 3), {"return_sequences": True, "return_state": True}
    options |= {"go_backwards": True, "zero_output_for_mask": True, "unroll": unroll}
    layer = randomized(LAYERS[kind](3, dtype="float64", **options), shape)
    mask = random_mask(np.random.default_rng(0), 5, 4)
    x, dy = normal(0, shape), normal(1, shape)
    states, dstates = (
        [normal(i + n, (5, 3)) for i in range(len(layer.state_size))] for n in (2, 4)
    )

    def call(x, *states):
        set_keras_mask(x, keras.ops.convert_to_tensor(mask))
        outputs = layer(x, initial_state=list(states))
        passed_on.append(get_keras_mask(outputs[0]))
        return outputs

    passed_on = []
    outputs, dinputs, by_weight = differentiate(layer, call, [x, *states], [dy, *dstates])
    wanted = reference_sequence(layer, x, states, dy, dstates, mask=mask)[0]
    found = [*outputs, *dinputs, *by_weight.values()]
    expected = [*wanted[0], *wanted[1], *(wanted[2][key] for key in by_weight)]
    for pair in zip(found, expected, strict=True):
        assert_close(*pair, 1e-9)
    np.testing.assert_array_equal(array(passed_on[0]), mask[:, ::-1])


def test_so_are_their_states_in_16_bits(stock_keras):
    layer = LAYERS["lstm"](4, stateful=True, return_state=True, dtype="float16")
    x = normal(0, (2, 6, 3), "float16")
    whole = array(layer(x)[2])
    layer.reset_state()
    layer(x[:, :3])
    c = layer(x[:, 3:])[2]
    assert keras.backend.standardize_dtype(c.dtype) == layer.states[1].dtype == "float32"
    assert_close(array(c), whole, 2e-3)


def test_each_sequence_draws_new_masks(stock_keras):
    layer, x = LAYERS["gru"](8, dropout=0.5, seed=0), normal(0, (4, 2, 16), "float32")
    assert not np.allclose(*(array(layer(x, training=True)) for _ in range(2)))
