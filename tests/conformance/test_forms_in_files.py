"""Weights never load into a layer of another form, to compute another function in silence."""

import dataclasses

import h5py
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


class LegacyH5(Keras):
    def save(self, folder):
        self.model.save(folder / "model.h5")

    def load(self, folder):
        self.model.load_weights(folder / "model.h5")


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


FILES = Keras, KerasWeights, Sonnet, SonnetSavedModel
each_file = pytest.mark.parametrize("make", FILES)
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


@pytest.mark.parametrize("make", [*FILES, LegacyH5])
@pytest.mark.parametrize("name", PAIRS)
def test_another_form_is_refused(make, name, tmp_path):
    if issubclass(make, Sonnet) and name == "use_bias":
        pytest.skip("Sonnet's modules always have a bias")
    for theirs, ours in PAIRS[name], PAIRS[name][::-1]:
        saved(make, tmp_path, **{name: theirs})
        with pytest.raises(ValueError, match=name.removesuffix("_units")):
            make(**{name: ours}).load(tmp_path)


def two_cells(features=3, **options):
    """One layer holds both, and the second fits any file."""
    cells = [ln_layers.LayerNormLSTMCell(4, **options), ln_layers.LayerNormGRUCell(4)]
    return keras.Sequential(
        [keras.Input([2, features]), keras.layers.RNN(cells, name="rnn")]
    ), cells


@pytest.mark.parametrize("name", ["model.weights.h5", "model.keras", "model.h5"])
@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"features": 5}, {}),
        ({"cell_clip": 1}, {"cell_clip": 2}),
        ({"normalize_carry": True}, {"input_offset": False}),
    ],
    ids=str,
)
def test_skip_mismatch_loads_a_cell_whole_or_not_at_all(name, theirs, ours, tmp_path):
    (source, stored_cells), (target, cells) = two_cells(**theirs), two_cells(**ours)
    randomize(source)
    (source.save_weights if "weights" in name else source.save)(tmp_path / name)
    before = cells[0].get_weights()
    with pytest.warns(UserWarning, match="Skipping|could not be loaded"):
        target.load_weights(tmp_path / name, skip_mismatch=True)
    assert_all_close(cells[0].get_weights(), before, 0)
    assert_all_close(cells[1].get_weights(), stored_cells[1].get_weights(), 0)

    (fitting := two_cells(**ours)[0]).save_weights(tmp_path / "fitting.weights.h5")
    target.load_weights(tmp_path / "fitting.weights.h5")
    assert_all_close(target.get_weights(), fitting.get_weights(), 0)


@pytest.mark.parametrize("by_name", [False, True])
def test_a_legacy_file_pairs_each_cell_with_its_own_config(by_name, tmp_path):
    def model(*clips):
        forward, backward = (
            ln_layers.LayerNormLSTM(4, cell_clip=clip, go_backwards=bool(i))
            for i, clip in enumerate(clips)
        )
        both = keras.layers.Bidirectional(forward, backward_layer=backward)
        return keras.Sequential([keras.Input(X.shape[1:]), keras.Sequential([both], name="inner")])

    randomize(source := model(1, 2)).save(tmp_path / "model.h5")
    (target := model(1, 2)).load_weights(tmp_path / "model.h5", by_name=by_name)
    assert_all_close(target(X), source(X), 0)
    with pytest.raises(ValueError, match=r"stored with cell_clip=1.* with cell_clip=2"):
        model(2, 1).load_weights(tmp_path / "model.h5", by_name=by_name)


def test_a_legacy_file_with_no_config_shows_its_placement_by_its_names(tmp_path):
    saved(LegacyH5, tmp_path, norm_placement="sum")
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        del file.attrs["model_config"]
    with pytest.raises(ValueError, match=r"sum_norm.*norm_placement='gates'"):
        LegacyH5(norm_placement="gates").load(tmp_path)


@pytest.mark.parametrize(
    ("offset", "cure"), [(True, "normalize_carry=True$"), (False, "input_offset=False")]
)
def test_a_legacy_file_with_no_config_names_the_weight_that_it_lacks(offset, cure, tmp_path):
    saved(LegacyH5, tmp_path, normalize_carry=True, input_offset=offset)
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        del file.attrs["model_config"]
    with pytest.raises(ValueError, match=f"the file lacks .*{cure}"):
        LegacyH5().load(tmp_path)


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
