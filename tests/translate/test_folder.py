"""A model folder is never lost, and never said to hold what it does not."""

import errno
import shutil
import signal
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from examples.translate import commands
from examples.translate.folder import ModelFolder

from .conftest import (
    OLD_MODELS,
    STORED_MODEL,
    assert_refused,
    at_step,
    contents,
    rewrite,
    rewrite_run,
)

SMALL = ("--epochs", 1, "--units", 8, "--beam", 1)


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
    assert_refused(train(stored, "--resume"), "before its first checkpoint", "replacement.partial")

    at_step(monkeypatch, 1, lambda result: signal.raise_signal(signal.SIGINT) or result)
    assert train(stored, "--overwrite", *SMALL).status == 130
    assert contents(stored) == old

    assert "Resuming from step 2," in train(stored, "--overwrite", *SMALL, "--resume").err
    assert folder.read_description()[0].units == 8
    assert sorted(stored.iterdir()) == sorted(folder.files())


@pytest.mark.parametrize("dies_in", ["_train_and_dev", "_start"])
def test_resume_does_not_take_the_old_model_for_one_that_died_early(
    dies_in, train, stored, monkeypatch
):
    old = contents(stored)
    with monkeypatch.context() as patch:
        patch.setattr(commands, dies_in, mock.Mock(side_effect=KeyboardInterrupt))
        assert train(stored, "--overwrite", *SMALL).status == 130
    assert_refused(
        train(stored, "--resume"), "before its first checkpoint", "replacement.announced"
    )
    assert contents(stored) == old | {"replacement.announced": b""}
    if dies_in == "_start":
        assert train(stored, "--overwrite", *SMALL, "--resume").status == 0
        assert ModelFolder(stored).read_description()[0].units == 8
        assert sorted(stored.iterdir()) == sorted(ModelFolder(stored).files())


def test_a_second_overwrite_keeps_the_first_until_it_can_start(train, cli, stored, monkeypatch):
    folder = ModelFolder(stored)
    shutil.copytree(STORED_MODEL, folder.replacement.path)
    (too_long := stored.parent / "long.tsv").write_text(f"{'a ' * 999}\tb\n{'c ' * 999}\td\n")
    flags = ("--train", too_long, "--dev", too_long, "--out", stored, "--overwrite")
    assert_refused(cli("train", *flags), "longer than the limit")
    assert folder.unstarted_replacement() is None

    monkeypatch.setattr(commands, "_start", mock.Mock(side_effect=KeyboardInterrupt))
    assert train(stored, "--overwrite").status == 130
    assert_refused(train(stored, "--resume"), "before its first checkpoint", folder.announcement)
    assert contents(folder.replacement.path) == contents(STORED_MODEL)


@pytest.mark.parametrize("moves", range(4))
def test_a_stop_among_the_last_renames_leaves_the_whole_new_model(moves, stored, monkeypatch):
    folder, replace, left = ModelFolder(stored), Path.replace, [None] * moves
    shutil.copytree(OLD_MODELS[1], folder.replacement.path)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", lambda *paths: left.pop() or replace(*paths))
        with pytest.raises(IndexError):
            folder.adopt_replacement()
    assert {file.name: file.read_bytes() for file in folder.files()} == contents(OLD_MODELS[1])
    folder.finish_moving()
    assert contents(stored) == contents(OLD_MODELS[1])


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
