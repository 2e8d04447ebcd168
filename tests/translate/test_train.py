"""The train and demo commands."""

import json
import math
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from examples.translate import loop
from examples.translate.folder import ModelFolder

from .conftest import STORED_MODEL, assert_refused, at_step, contents

ROOT = Path(__file__).parents[2]
PNG = b"\x89PNG"


def test_training_reports_and_a_resumed_run_ends_on_the_same_weights(train, tmp_path, monkeypatch):
    flags = ("--epochs", 3, "--units", 16, "--seed", 7, "--dropout", 0.2, "--learning-rate", 0.01)
    whole, parts = ModelFolder(tmp_path / "whole"), ModelFolder(tmp_path / "parts")
    result = train(whole.path, *flags)
    assert result.status == 0
    assert "570 training pairs, 30 dev pairs" in result.err
    assert "tokens/s" in result.err
    assert "dropout 0.20" in result.err
    assert result.out.count("reference: ") == 5
    assert "BLEU|nrefs:1|case:mixed" in result.out
    assert whole.plot.read_bytes().startswith(PNG)

    at_step(monkeypatch, 5, lambda result: signal.raise_signal(signal.SIGINT) or result)
    assert train(parts.path, *flags).status == 130
    assert parts.read_run().step == 6
    assert train(parts.path, "--resume").status == 0
    parts.weights.unlink()
    assert "already spent" in train(parts.path, "--resume").err
    assert parts.read_run().losses == whole.read_run().losses
    with np.load(whole.weights) as expected, np.load(parts.weights) as actual:
        np.testing.assert_equal(dict(actual), dict(expected))


KILLED_WHILE_SAVING = """
import os, signal, sys, numpy
from examples.translate import cli, loop

def savez(file, real=numpy.savez, calls=[], **arrays):
    calls.append(file)
    if len(calls) == 8:  # The checkpoint of step 3: each save writes two files, from step 0.
        os.kill(os.getpid(), signal.SIGKILL)
    real(file, **arrays)

numpy.savez, loop.CHECKPOINT_SECONDS = savez, 0
cli.main(sys.argv[1:])
"""


def test_a_kill_while_saving_leaves_the_checkpoint_before(train, corpus, tmp_path):
    flags = ["train", "--train", corpus, "--out", tmp_path, "--epochs", "2", "--units", "8"]
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, *flags], cwd=ROOT)
    assert killed.returncode == -signal.SIGKILL
    assert list(tmp_path.glob(".*.partial"))
    result = train(tmp_path, "--resume")
    assert result.status == 0
    assert "Resuming from step 2," in result.err
    assert not list(tmp_path.glob(".*.partial"))


def test_divergence_stops_and_keeps_the_last_checkpoint(train, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    at_step(monkeypatch, 2, lambda result: (result[0], math.nan, result[2]))
    result = train(tmp_path, "--epochs", 1, "--units", 8)
    assert result.status == 1
    assert "diverged at step 3" in result.err
    assert ModelFolder(tmp_path).read_run().step == 2


def test_a_model_is_replaced_only_when_asked_and_the_corpus_is_good(train, cli, stored):
    (stored / "notes.txt").write_text("")
    before = contents(stored)
    assert_refused(train(stored), stored, "--resume", "--overwrite")
    assert_refused(cli("demo", "--out", stored), stored, "not the demo's")
    assert cli("train", "--train", stored / "notes.txt", "--out", stored, "--overwrite").status == 1
    assert contents(stored) == before

    flags = ("--overwrite", "--epochs", 1, "--units", 8, "--cell", "gru", "--norm", "none")
    assert train(stored, *flags).status == 0
    description = json.loads((stored / "model.json").read_text())
    assert (description["cell"], description["norm"], description["units"]) == ("gru", "none", 8)
    assert (stored / "notes.txt").exists()


def test_resume_refuses_another_model_or_corpus(train, stored, tmp_path):
    assert_refused(train(stored, "--resume", "--cell", "gru"), "--cell gru", "--cell lstm")
    assert_refused(train(stored, "--resume", "--seed", 3), "--seed 3", "--seed 0")
    assert_refused(train(stored, "--resume"), "other pairs")
    assert_refused(train(tmp_path / "none", "--resume"), "no model.json")
    assert contents(stored) == contents(STORED_MODEL)


@pytest.mark.parametrize(
    "flag",
    [
        *("--minutes=0", "--minutes=nan", "--epochs=1.5", "--units=7", "--seed=-1", "--cell=rnn"),
        *("--beam=0", "--beam=101", "--learning-rate=0", "--learning-rate=nan", "--dropout=1"),
    ],
)
def test_a_bad_value_is_named_with_its_flag(flag, train, tmp_path):
    result = train(tmp_path, flag)
    assert result.status == 2
    assert all(part in result.err.splitlines()[-1] for part in flag.split("="))


def test_out_must_be_a_folder(train, corpus):
    result = train(corpus)
    assert result.status == 2
    assert f"--out: expected a folder, but '{corpus}' is a file" in result.err


def test_the_demo_says_it_is_synthetic_and_runs_twice(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("examples.translate.commands.DEMO_PAIRS", 200)
    for _ in range(2):
        result = cli("demo", "--out", tmp_path, "--minutes", 1e-6)
        assert result.status == 0
        assert "synthetic" in result.out
        assert ModelFolder(tmp_path).read_run().step == 1


def test_a_bad_file_is_refused_without_loading_tensorflow(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "examples.translate", "train"]
    flags = ["--train", os.devnull, "--out", tmp_path]
    result = subprocess.run([*command, *flags], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.endswith("no sentences\n")
    assert "tensorflow" not in result.stderr
