from pathlib import Path

import keras
import pytest
import tensorflow as tf

import ln_layers
from tests.conformance import converted, stored
from tests.conformance.table import SHAPE
from tests.support.tf_helpers import assert_all_close, run_python

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("entries", ["0.5", pytest.param("all", marks=pytest.mark.slow)])
def test_every_format_round_trips_through_a_fresh_process(entries, tmp_path):
    stored.write(tmp_path, entries)
    printed = run_python("-m", "tests.conformance.stored", "check", tmp_path, entries)
    assert printed.split()[-1] == "9"


@pytest.mark.parametrize("version", ["0.1", "0.2", "0.3", "0.4", "0.5"])
def test_the_files_of_every_version_open(version):
    assert stored.check(FIXTURES / version, version) == (9 if version == "0.5" else 6)


def test_the_files_of_every_option_open():
    assert stored.check(FIXTURES / "0.4-options", "0.4-options") == 9


@pytest.mark.parametrize(("version", "count"), [("0.1", 6), ("0.2", 1)])
def test_the_classes_that_only_convert_made_open(version, count):
    assert converted.check(FIXTURES / f"{version}-converted", version) == count


LACKING = [("input_offset", False), ("normalize_input", False)]


@pytest.mark.parametrize("option", LACKING, ids=str)
def test_weights_that_a_layer_lacks_are_an_error(option, tmp_path):
    def model(**options):
        return keras.Sequential([keras.Input(SHAPE[1:]), ln_layers.LayerNormLSTM(4, **options)])

    def module(**options):
        return ln_layers.sonnet.LayerNormGRU(4, **options)

    model().save_weights(tmp_path / "model.weights.h5")
    tf.train.Checkpoint(model()).write(tmp_path / "keras")
    (core := module())(tf.ones([1, 3]), core.initial_state(1))
    tf.train.Checkpoint(core).write(tmp_path / "sonnet")
    for load in (
        lambda **options: model(**options).load_weights(tmp_path / "model.weights.h5"),
        lambda **options: tf.train.Checkpoint(model(**options)).read(tmp_path / "keras"),
        lambda **options: tf.train.Checkpoint(module(**options)).read(tmp_path / "sonnet"),
    ):
        with pytest.raises(ValueError, match="{}={}".format(*option)):
            load(**dict([option]))


@pytest.mark.filterwarnings("ignore:A total of")
def test_a_layer_that_the_file_lacks_keeps_its_offset(tmp_path):
    keras.Sequential([keras.Input([3]), keras.layers.Dense(2)]).save_weights(
        tmp_path / "other.weights.h5"
    )
    model = keras.Sequential([keras.Input(SHAPE[1:]), ln_layers.LayerNormGRU(4)])
    before = model.get_weights()
    model.load_weights(tmp_path / "other.weights.h5", skip_mismatch=True)
    assert_all_close(model.get_weights(), before, 0)


def test_a_checkpoint_holds_the_cells_of_a_stack(tmp_path):
    def model():
        cells = [ln_layers.LayerNormLSTMCell(4), ln_layers.LayerNormGRUCell(3)]
        return keras.Sequential([keras.Input(SHAPE[1:]), keras.layers.RNN(cells)])

    saved, restored = model(), model()
    tf.train.Checkpoint(saved).write(tmp_path / "stack")
    tf.train.Checkpoint(restored).read(tmp_path / "stack").assert_consumed()
    assert_all_close(restored.get_weights(), saved.get_weights(), 0)
