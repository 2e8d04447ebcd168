"""Programs with default arguments open what they stored under each release.

0.2 had no input offset, and up to 0.3 the LSTM's carry was normalised.
"""

import pickle
from pathlib import Path

import keras
import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

from tests.conformance.defaults import SonnetModel, Subclassed, X, Y, keras_model, sonnet_step
from tests.support.compare import assert_close

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(params=["0.2", "0.3", "0.4", "0.5"])
def folder(request):
    return FIXTURES / f"{request.param}-defaults"


def recorded(folder, name):
    return np.load(folder / "results.npz")[name]


def unpickled(folder, name):
    return pickle.loads((folder / f"{name}.pickle").read_bytes())


def build(model):
    """Keras cannot restore weights that a model's first call creates, even its own layers'."""
    if isinstance(model, Subclassed) and not model.last.built:
        model.block.build(X.shape)
        model.last.build((*X.shape[:2], 3))
    return model


def from_weights(folder):
    model = keras_model()
    model.optimizer.build(model.trainable_weights)
    model.load_weights(folder / "model.weights.h5")
    return model


def from_checkpoint(folder):
    model = keras_model()
    model.optimizer.build(model.trainable_weights)
    status = tf.train.Checkpoint(model=model, optimizer=model.optimizer).read(folder / "keras")
    status.assert_existing_objects_matched()
    return model


@pytest.mark.filterwarnings("error:Skipping")
@pytest.mark.parametrize(
    "load",
    [
        pytest.param(lambda folder: keras.saving.load_model(folder / "model.keras"), id="keras"),
        pytest.param(lambda folder: unpickled(folder, "keras"), id="pickle"),
        from_weights,
        from_checkpoint,
    ],
)
@pytest.mark.sampled(6)
def test_a_keras_model_trains_on_as_it_would_have(load, folder):
    model = load(folder)
    assert_close(model(X), recorded(folder, "keras"), 1e-5)
    model.train_on_batch(X, Y)
    assert_close(model(X), recorded(folder, "keras_next"), 1e-4)


@pytest.mark.parametrize("built", [False, True])
def test_a_subclassed_models_checkpoint(built, folder):
    model = Subclassed()
    if built:
        model(X)
    status = tf.train.Checkpoint(model=model).read(folder / "subclassed")
    assert_close(build(model)(X), recorded(folder, "subclassed"), 1e-5)
    status.assert_consumed()


@pytest.mark.parametrize("built", [False, True])
def test_a_sonnet_model_trains_on_as_it_would_have(built, folder):
    model, optimizer = SonnetModel(), snt.optimizers.Adam(0.05)
    if built:
        sonnet_step(model, optimizer)
    status = tf.train.Checkpoint(model=model, optimizer=optimizer).read(folder / "sonnet")
    assert_close(model(X), recorded(folder, "sonnet"), 1e-5)
    sonnet_step(model, optimizer)
    assert_close(model(X), recorded(folder, "sonnet_next"), 1e-4)
    status.assert_consumed()


@pytest.mark.parametrize("name", ["layer", "sonnet"])
def test_pickled_layers_and_modules(name, folder):
    assert_close(unpickled(folder, name)(X), recorded(folder, name), 1e-5)


@pytest.mark.parametrize(("make", "old"), [(Subclassed, "subclassed"), (SonnetModel, "sonnet")])
@pytest.mark.parametrize("built", [False, True])
@pytest.mark.sampled(5)
def test_old_and_new_checkpoints_take_turns(make, old, built, folder, tmp_path):
    new, model = make(), make()
    expected = new(X)
    tf.train.Checkpoint(model=new).write(tmp_path / "new")
    tf.train.Checkpoint(model=new).read(folder / old).expect_partial()
    tf.train.Checkpoint(model=new).write(tmp_path / "old")
    if built:
        model(X)
    for name, wanted in (("new", expected), ("old", recorded(folder, old)), ("new", expected)):
        status = tf.train.Checkpoint(model=model).read(tmp_path / name)
        assert_close(build(model)(X), wanted, 1e-5)
        status.assert_consumed()


@pytest.mark.parametrize(("make", "name"), [(Subclassed, "subclassed"), (SonnetModel, "sonnet")])
def test_a_model_that_was_traced_before_loading(make, name):
    folder, traced = FIXTURES / "0.3-defaults", tf.function(model := make(), autograph=False)
    model(X)
    traced(X)
    tf.train.Checkpoint(model=model).read(folder / name).expect_partial()
    assert_close(traced(X), recorded(folder, name), 1e-5)


@pytest.mark.parametrize(("make", "name"), [(Subclassed, "subclassed"), (SonnetModel, "sonnet")])
def test_copying_every_variable_copies_the_function(make, name, folder):
    loaded, target = make(), make()
    loaded(X), target(X)
    tf.train.Checkpoint(model=loaded).read(folder / name).expect_partial()
    for to, source in zip(target.variables, loaded.variables, strict=True):
        to.assign(source)
    assert_close(target(X), recorded(folder, name), 1e-5)
