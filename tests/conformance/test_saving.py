import copy
import pickle
from pathlib import Path

import keras
import pytest

from tests.conformance import converted, stored
from tests.conformance.table import KERAS, SHAPE, SONNET, each, keras_model
from tests.support.tf_helpers import assert_all_close, normal, run_python

FIXTURES = Path(__file__).parent / "fixtures"


def test_every_format_round_trips_through_a_fresh_process(tmp_path):
    stored.write(tmp_path)
    (tmp_path / "keras.pickle").write_bytes(pickle.dumps(stored.keras_model(0)))
    (tmp_path / "sonnet.pickle").write_bytes(pickle.dumps(stored.SonnetModel(0)))
    assert run_python("-m", "tests.conformance.stored", "check", tmp_path).split()[-1] == "8"


@pytest.mark.parametrize("version", ["0.1"])
def test_the_files_of_every_version_open(version):
    assert stored.check(FIXTURES / version) == 6


def test_the_classes_that_only_convert_makes_open():
    assert converted.check(FIXTURES / "0.1-converted") == 6


@each(KERAS)
def test_clone_model(entry):
    model, x = keras_model(entry, "float64"), normal(1, SHAPE)
    clone = keras.models.clone_model(model)
    clone.set_weights(model.get_weights())
    assert clone.layers[-1].get_config() == model.layers[-1].get_config()
    assert_all_close(clone(x), model(x), 0)


@each(SONNET)
def test_deep_copy(entry):
    (module, call), x = entry.make(), normal(1, SHAPE)
    assert_all_close(entry.call(copy.deepcopy(module), x), call(x), 0)
