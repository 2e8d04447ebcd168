"""What each release stored of models that compute in 16 bits gives what it gave."""

import pickle
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.conformance.sixteen_bits import MODELS, results, stateful_model
from tests.conformance.stored import inputs
from tests.support.compare import TOLERANCE
from tests.support.tf_helpers import assert_all_close


@pytest.fixture(params=["0.4", "0.5"])
def folder(request):
    return Path(__file__).parent / f"fixtures/{request.param}-16-bit"


def assert_as_recorded(folder, actual, name):
    """A later release may round less often than the one that recorded the results."""
    expected = list(np.load(folder / f"{name}.npz").values())
    assert_all_close(actual, expected, 3 * TOLERANCE["bfloat16"])


@pytest.mark.parametrize("name", MODELS)
def test_a_checkpoint_and_a_pickle(folder, name):
    tf.train.Checkpoint(model=(rebuilt := MODELS[name](1))).read(folder / name).assert_consumed()
    for model in rebuilt, pickle.loads((folder / f"{name}.pickle").read_bytes()):
        assert_as_recorded(folder, results(model, inputs()), name)


def test_keras_files(folder):
    (rebuilt := MODELS["keras"](1)).load_weights(folder / "model.weights.h5")
    for model in rebuilt, keras.saving.load_model(folder / "model.keras"):
        assert_as_recorded(folder, results(model, inputs()), "keras")


def test_a_saved_model_that_holds_our_ops_and_their_gradients(folder):
    stored = (folder / "saved_model/saved_model.pb").read_bytes()
    gradients = set(re.findall(rb"LnLayers([A-Za-z]+?)Grad", stored))
    assert gradients >= {b"Norm", b"CellStep", b"Sequence", b"Layer"}
    saved = tf.saved_model.load(folder / "saved_model")
    for name in MODELS:
        assert_as_recorded(folder, results(getattr(saved, name), inputs()), name)
        assert_as_recorded(folder, getattr(saved, f"{name}_results")(inputs()), name)
    for function in saved.compiled_results, saved.gpu_results:
        assert_as_recorded(folder, function(inputs()), "sonnet")


def test_a_stateful_model(folder):
    """Of these two, only a checkpoint holds the states."""
    recorded, restored = np.load(folder / "stateful.npz"), stateful_model(1)
    tf.train.Checkpoint(model=restored).read(folder / "stateful").assert_consumed()
    loaded = keras.saving.load_model(folder / "stateful.keras")
    actual = [loaded(inputs()), loaded(inputs()), restored(inputs())]
    expected = [recorded[name] for name in ("first", "second", "second")]
    assert_all_close(actual, expected, 5 * TOLERANCE["float16"])
