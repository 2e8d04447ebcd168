import copy
import json
import pickle
import zipfile
from pathlib import Path

import keras
import pytest

from tests.conformance import converted, stored
from tests.conformance.table import KERAS, SHAPE, SONNET, each, keras_model
from tests.support.tf_helpers import assert_all_close, normal, run_python

FIXTURES = Path(__file__).parent / "fixtures"


def test_every_format_round_trips_through_a_fresh_process(tmp_path):
    stored.write(tmp_path, "all")
    (tmp_path / "keras.pickle").write_bytes(pickle.dumps(stored.keras_model(0, "all")))
    (tmp_path / "sonnet.pickle").write_bytes(pickle.dumps(stored.SonnetModel(0, "all")))
    assert run_python("-m", "tests.conformance.stored", "check", tmp_path, "all").split()[-1] == "8"


@pytest.mark.parametrize("version", ["0.1", "0.2"])
def test_the_files_of_every_version_open(version):
    assert stored.check(FIXTURES / version, version) == 6


def test_the_classes_that_only_convert_makes_open():
    assert converted.check(FIXTURES / "0.1-converted") == 6


def test_default_layers_have_the_config_keys_of_0_1():
    def keys(config):
        pairs = ((layer["class_name"], layer["config"]) for layer in config["layers"])
        return [(name, set(own), set(own.get("cell", {}).get("config", ()))) for name, own in pairs]

    archive = zipfile.ZipFile(FIXTURES / "0.1/model.keras")
    old = json.loads(archive.read("config.json"))["config"]
    ours = [k for k in keys(old) if k[0].startswith(("Fused", "LayerNorm", "RNN"))]
    assert len(ours) == 8
    assert all(k in keys(stored.keras_model(0, "0.1").get_config()) for k in ours)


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
