"""A model folder is never lost, and never said to hold what it does not."""

import errno
import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from examples.translate import grammar
from examples.translate.corpus import fingerprint
from examples.translate.folder import ModelFolder

from .conftest import STORED_MODEL, STORED_MODEL_2, assert_refused, at_step, contents, tsv

SMALL = ("--epochs", 1, "--units", 8, "--beam", 1)


def rewrite(path, change):
    with np.load(path) as stored:
        arrays = dict(stored)
    change(arrays)
    np.savez(path, **arrays)


def rewrite_run(folder, **fields):
    def change(arrays):
        arrays["run"] = json.dumps(json.loads(arrays["run"].item()) | fields).encode()

    rewrite(folder / "checkpoint.npz", change)


@pytest.mark.parametrize("original", [STORED_MODEL, STORED_MODEL_2], ids=lambda path: path.name)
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
    assert json.loads(folder.description.read_text())["format"] == 2
    assert folder.read_description() == ModelFolder(original).read_description()


def test_the_old_model_stays_until_its_replacement_has_finished(train, stored, monkeypatch):
    def full_disk(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    folder, old = ModelFolder(stored), contents(stored)
    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", full_disk)
        result = train(stored, "--overwrite", *SMALL)
    assert result.status == 1
    assert result.err.endswith(f"{folder.replacement.weights}: No space left on device\n")
    assert contents(stored) == old

    at_step(monkeypatch, 1, lambda result: signal.raise_signal(signal.SIGINT) or result)
    assert train(stored, "--overwrite", *SMALL).status == 130
    assert contents(stored) == old

    assert "Resuming from step 2," in train(stored, "--resume", "--beam", 1).err
    assert folder.read_description()[0].units == 8
    assert sorted(stored.iterdir()) == sorted(folder.files())


@pytest.mark.parametrize("moves", range(4))
def test_a_stop_among_the_last_renames_leaves_the_whole_new_model(moves, stored, monkeypatch):
    folder, replace, left = ModelFolder(stored), Path.replace, [None] * moves
    shutil.copytree(STORED_MODEL_2, folder.replacement.path)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", lambda *paths: left.pop() or replace(*paths))
        with pytest.raises(IndexError):
            folder.adopt_replacement()
    assert {file.name: file.read_bytes() for file in folder.files()} == contents(STORED_MODEL_2)
    folder.finish_moving()
    assert contents(stored) == contents(STORED_MODEL_2)


@pytest.mark.parametrize("name", ["loss.png", "model.json", "weights.npz"])
def test_a_stray_file_is_not_called_a_model_and_is_not_replaced(name, train, cli, tmp_path):
    (tmp_path / name).write_text("mine")
    for result in (train(tmp_path), cli("demo", "--out", tmp_path)):
        assert_refused(result, name)
        assert "holds a model" not in result.err
    assert contents(tmp_path) == {name: b"mine"}


@pytest.mark.parametrize(
    ("value", "cause"), [(np.nan, "query holds NaN"), (np.inf, "infinity"), (3e38, "scores")]
)
def test_weights_that_give_no_numbers_are_refused(value, cause, cli, stored):
    rewrite(stored / "weights.npz", lambda arrays: arrays["query"].fill(value))
    assert_refused(cli("translate", "--model", stored, stdin=b"The cat.\n"), "damaged", cause)


@pytest.mark.parametrize("fields", [{"minutes": None, "epochs": None}, {"seconds": "x"}])
def test_a_checkpoint_with_no_usable_budget_is_refused(fields, train, stored):
    rewrite_run(stored, **fields)
    assert_refused(train(stored, "--resume"), stored / "checkpoint.npz", "damaged")
