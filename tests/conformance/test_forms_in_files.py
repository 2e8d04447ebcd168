"""Weights never load into a layer of another form, to compute another function in silence."""

import dataclasses

import keras
import pytest
import tensorflow as tf
from tensorflow.python.trackable.base import Trackable

import ln_layers
from tests.conformance import stored
from tests.conformance.defaults import X
from tests.conformance.table import FORMS
from tests.conformance.test_saving import FIXTURES
from tests.support.tf_helpers import assert_all_close, randomize


class Keras:
    def __init__(self, **options):
        layer = ln_layers.LayerNormLSTM(4, **options)
        self.model = keras.Sequential([keras.Input(X.shape[1:]), layer])

    def __call__(self):
        return self.model(X)

    def save(self, folder):
        tf.train.Checkpoint(self.model).write(folder / "checkpoint")

    def load(self, folder):
        tf.train.Checkpoint(self.model).read(folder / "checkpoint").assert_consumed()


class KerasWeights(Keras):
    def save(self, folder):
        self.model.save_weights(folder / "model.weights.h5")

    def load(self, folder):
        self.model.load_weights(folder / "model.weights.h5")


class Sonnet(Keras):
    def __init__(self, **options):
        self.model = ln_layers.sonnet.UnrolledLayerNormLSTM(4, **options)

    def __call__(self):
        return self.model(X, self.model.initial_state(X.shape[1]))[0]


class SonnetSavedModel(Sonnet):
    def save(self, folder):
        tf.saved_model.save(self.model, folder)

    def load(self, folder):
        tf.train.Checkpoint(self.model).restore(folder).expect_partial()


each_file = pytest.mark.parametrize("make", [Keras, KerasWeights, Sonnet, SonnetSavedModel])
PAIRS = {
    "norm_placement": ("sum", "gates"),
    "normalize_carry": (True, False),
    "normalize_input": (True, False),
    "cell_clip": (1.0, 2.0),
    "projection_units": (None, 4),
    "use_bias": (True, False),
}


def saved(make, folder, **options):
    (source := make(**options))()
    randomize(source.model)
    source.save(folder)
    return source()


@each_file
@pytest.mark.parametrize("name", PAIRS)
def test_another_form_is_refused(make, name, tmp_path):
    if issubclass(make, Sonnet) and name == "use_bias":
        pytest.skip("Sonnet's modules always have a bias")
    for theirs, ours in PAIRS[name], PAIRS[name][::-1]:
        saved(make, tmp_path, **{name: theirs})
        with pytest.raises(ValueError, match=name.removesuffix("_units")):
            make(**{name: ours}).load(tmp_path)


@each_file
@pytest.mark.parametrize("carry", [True, False])
def test_the_default_takes_the_carry_of_the_file_and_passes_it_on(make, carry, tmp_path):
    expected = saved(make, tmp_path, normalize_carry=carry)
    for options in {}, {}, {"normalize_carry": carry}:
        (model := make(**options))()
        model.load(tmp_path)
        assert_all_close(model(), expected, 1e-6)
        model.save(tmp_path)
    with pytest.raises(ValueError, match=f"normalize_carry={carry}"):
        make(normalize_carry=not carry).load(tmp_path)


@each_file
def test_the_carry_passes_through_replicated_variables(make, tmp_path):
    expected = saved(make, tmp_path, normalize_carry=True)
    with tf.distribute.MirroredStrategy(["/CPU:0"]).scope():
        (mirrored := make())()
    mirrored.load(tmp_path)
    mirrored.save(tmp_path)
    (plain := make())()
    plain.load(tmp_path)
    assert_all_close(plain(), expected, 1e-6)


def test_an_export_leaves_no_carry_in_a_trace_that_the_user_keeps(tmp_path):
    expected, inner = saved(KerasWeights, tmp_path, normalize_carry=True), KerasWeights()
    traced = tf.function(inner.model, input_signature=[tf.TensorSpec(X.shape)])
    outer = keras.Sequential([keras.Input(X.shape[1:], len(X)), keras.layers.Lambda(traced, (4,))])
    outer.inner = inner.model
    outer.export(tmp_path / "served", verbose=False)
    inner.load(tmp_path)
    assert_all_close(traced(X), expected, 1e-5)


def test_a_state_tree_with_no_carry_is_refused():
    target, source = (Keras(name="lstm").model for _ in range(2))
    source.compile("sgd")
    tree = randomize(source).get_state_tree()
    tree = {
        kind: {target.name: part[source.name]} for kind, part in tree.items() if source.name in part
    }
    target.set_state_tree(tree)
    assert_all_close(target(X), source(X), 1e-6)
    del tree["non_trainable_variables"][target.name]["lstm"]["cell"]["state_carry"]
    with pytest.raises(ValueError, match=r"state_tree lacks .*normalize_carry=True"):
        target.set_state_tree(tree)


def test_a_restore_that_could_not_set_the_carry_is_refused(tmp_path):
    saved(Sonnet, tmp_path, normalize_carry=True)
    with tf.Graph().as_default(), pytest.raises(ValueError, match="Give normalize_carry"):
        Sonnet().load(tmp_path)


def test_an_old_checkpoint_of_another_placement_is_refused(monkeypatch):
    entry = dataclasses.replace(FORMS[0], options=FORMS[0].options[1:])
    monkeypatch.setitem(stored.ENTRIES, "0.3", [entry, *FORMS[1:]])
    with pytest.raises(ValueError, match="gates_norm"):
        stored.checkpoint(stored.keras_model(0, "0.3")).read(FIXTURES / "0.3/keras_checkpoint")


@pytest.mark.parametrize("name", ["_update_uid", "_trackable_children", "_lookup_dependency"])
@pytest.mark.parametrize("make", [ln_layers.LayerNormGRU, ln_layers.sonnet.LayerNormGRU])
def test_a_hook_that_tensorflow_has_renamed_is_an_error(name, make, monkeypatch):
    monkeypatch.delattr(Trackable, name)
    with pytest.raises(RuntimeError, match=name):
        make(4)
