"""Programs with default arguments open what they stored under 0.2, which had no input offset."""

import pickle
from pathlib import Path

import keras
import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

from tests.conformance.defaults import SonnetModel, Subclassed, X, Y, keras_model, sonnet_step
from tests.support.compare import assert_close

FOLDER = Path(__file__).parent / "fixtures/0.2-defaults"
RESULTS = np.load(FOLDER / "results.npz")


def unpickled(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def build(model):
    """Keras cannot restore weights that a model's first call creates, even its own layers'."""
    if isinstance(model, Subclassed) and not model.last.built:
        model.block.build(X.shape)
        model.last.build((*X.shape[:2], 3))
    return model


def from_weights():
    model = keras_model()
    model.optimizer.build(model.trainable_weights)
    model.load_weights(FOLDER / "model.weights.h5")
    return model


def from_checkpoint():
    model = keras_model()
    model.optimizer.build(model.trainable_weights)
    status = tf.train.Checkpoint(model=model, optimizer=model.optimizer).read(FOLDER / "keras")
    status.assert_existing_objects_matched()
    return model


@pytest.mark.filterwarnings("error:Skipping")
@pytest.mark.parametrize(
    "load",
    [
        pytest.param(lambda: keras.saving.load_model(FOLDER / "model.keras"), id="keras"),
        pytest.param(lambda: unpickled("keras"), id="pickle"),
        from_weights,
        from_checkpoint,
    ],
)
def test_a_keras_model_trains_on_as_it_would_have(load):
    model = load()
    assert_close(model(X), RESULTS["keras"], 1e-5)
    model.train_on_batch(X, Y)
    assert_close(model(X), RESULTS["keras_next"], 1e-4)


@pytest.mark.parametrize("built", [False, True])
def test_a_subclassed_models_checkpoint(built):
    model = Subclassed()
    if built:
        model(X)
    status = tf.train.Checkpoint(model=model).read(FOLDER / "subclassed")
    assert_close(build(model)(X), RESULTS["subclassed"], 1e-5)
    status.assert_consumed()


@pytest.mark.parametrize("built", [False, True])
def test_a_sonnet_model_trains_on_as_it_would_have(built):
    model, optimizer = SonnetModel(), snt.optimizers.Adam(0.05)
    if built:
        sonnet_step(model, optimizer)
    status = tf.train.Checkpoint(model=model, optimizer=optimizer).read(FOLDER / "sonnet")
    assert_close(model(X), RESULTS["sonnet"], 1e-5)
    sonnet_step(model, optimizer)
    assert_close(model(X), RESULTS["sonnet_next"], 1e-4)
    status.assert_consumed()


@pytest.mark.parametrize("name", ["layer", "sonnet"])
def test_pickled_layers_and_modules(name):
    assert_close(unpickled(name)(X), RESULTS[name], 1e-5)


@pytest.mark.parametrize(("make", "old"), [(Subclassed, "subclassed"), (SonnetModel, "sonnet")])
@pytest.mark.parametrize("built", [False, True])
def test_old_and_new_checkpoints_take_turns(make, old, built, tmp_path):
    new, model = make(), make()
    expected = new(X)
    tf.train.Checkpoint(model=new).write(tmp_path / "new")
    tf.train.Checkpoint(model=new).read(FOLDER / old).expect_partial()
    tf.train.Checkpoint(model=new).write(tmp_path / "old")
    if built:
        model(X)
    for name, wanted in (("new", expected), ("old", RESULTS[old]), ("new", expected)):
        status = tf.train.Checkpoint(model=model).read(tmp_path / name)
        assert_close(build(model)(X), wanted, 1e-5)
        status.assert_consumed()
