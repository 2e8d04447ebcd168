import io
import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

from examples.translate import grammar
from examples.translate.cli import main
from examples.translate.trainer import Trainer

# Each was written by its format. Never regenerate one: a new format gets a new folder.
OLD_MODELS = [Path(__file__).parent / f"format_{number}" for number in (1, 2, 3)]
STORED_MODEL = Path(__file__).parent / "format_4"
KNOWN = {
    "The cat sees my dog.": "Le chat voit mon chien.",
    "Your cows don't like the tree.": "Tes vaches n'aiment pas l'arbre.",
    "Does the queen want our green apple?": "Est-ce que la reine veut notre pomme verte ?",
}


def pytest_collection_modifyitems(items):
    """Repeats the warning filter of model.py, which pytest discards."""
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.filterwarnings("ignore:Layer .* an input with a mask"))


class Result(NamedTuple):
    status: int
    out: str
    err: str


def tsv(pairs):
    return "".join("\t".join(pair) + "\n" for pair in pairs)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs a command in this process, which saves importing TensorFlow again."""

    def run(*arguments, stdin=b""):
        stream = io.BytesIO(stdin) if isinstance(stdin, bytes) else stdin
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=stream))
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "synthetic.tsv"
    path.write_text(tsv(grammar.generate(600)), encoding="utf-8")
    return path


@pytest.fixture
def train(cli, corpus):
    return lambda out, *flags: cli("train", "--train", corpus, "--out", out, *flags)


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED_MODEL, tmp_path / "stored")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def at_step(monkeypatch, number, action):
    """Passes the result of one training step through `action`."""
    step = Trainer.step

    def patched(self, batch, n, *rates):
        result = step(self, batch, n, *rates)
        return action(result) if n == number else result

    monkeypatch.setattr(Trainer, "step", patched)


def assert_refused(result, *words):
    """The command failed with one line that holds all the words."""
    assert result.status == 1
    assert result.out == ""
    [line] = result.err.splitlines()
    assert line.startswith("error: ")
    for word in words:
        assert str(word) in line


def rewrite(path, change):
    with np.load(path) as stored:
        arrays = dict(stored)
    change(arrays)
    np.savez(path, **arrays)


def rewrite_run(folder, **fields):
    def change(arrays):
        arrays["run"] = json.dumps(json.loads(arrays["run"].item()) | fields).encode()

    rewrite(folder / "checkpoint.npz", change)
