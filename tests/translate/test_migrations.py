"""The model folder of every format still translates and trains."""

import json
import shutil

import pytest

from examples.translate import grammar
from examples.translate.corpus import fingerprint
from examples.translate.folder import FORMAT, ModelFolder
from examples.translate.translator import Translator

from .conftest import KNOWN, OLD_MODELS, STORED_MODEL, rewrite_run, tsv


@pytest.mark.parametrize("original", OLD_MODELS, ids=lambda path: path.name)
def test_an_old_model_still_translates(original):
    assert Translator.load(original).translate(list(KNOWN)) == list(KNOWN.values())


@pytest.mark.parametrize("original", [*OLD_MODELS, STORED_MODEL], ids=lambda path: path.name)
def test_a_stored_model_resumes_with_what_it_had_learnt(original, cli, tmp_path):
    folder = ModelFolder(shutil.copytree(original, tmp_path / "model"))
    pairs, data = grammar.generate(20), tmp_path / "pairs.tsv"
    data.write_text(tsv(pairs), encoding="utf-8")
    rewrite_run(folder.path, corpus=fingerprint(pairs))  # Its own corpus is not stored.
    step = folder.read_run().step
    flags = ("--train", data, "--dev", data, "--out", folder.path, "--resume", "--epochs", step + 3)
    result = cli("train", *flags, "--dropout", 0)
    assert result.status == 0
    assert float(result.out.split("BLEU|")[1].split()[2]) > 90
    assert folder.read_run().step == step + 3
    assert max(folder.read_run().losses[step:]) < 0.3
    assert json.loads(folder.description.read_text())["format"] == FORMAT
    assert folder.read_description() == ModelFolder(original).read_description()
