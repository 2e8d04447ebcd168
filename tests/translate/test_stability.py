"""The stability command, and the model that it trains."""

import json
import math

import numpy as np
import pytest

from examples.translate import grid, stability, stress

PAIRS = np.random.default_rng(0).integers(4, 30, (20, 2, 5), np.int32)


@pytest.mark.slow
def test_the_command_reports_each_networks_best_rate(cli, corpus, tmp_path, monkeypatch):
    small = {"SEEDS": (0,), "RATES": (1e-9, 1e-2), "DEPTHS": (1,), "CELLS": ("LSTM",)}
    for name, value in (
        small | {"PADDINGS": (0, 1000), "CONTENDERS": grid.CONTENDERS[::2]}
    ).items():
        monkeypatch.setattr(grid, name, value)
    result = cli("stability", "--train", corpus, "--out", tmp_path, "--steps", 5)
    assert result.status == 0
    for plot in ("stability.png", "padding.png"):
        assert (tmp_path / plot).read_bytes().startswith(b"\x89PNG")

    results = json.loads((tmp_path / "stability.json").read_text())
    assert [sweep["contender"] for sweep in results["sweeps"]] == ["Keras", "ln-layers"]
    for sweep in results["sweeps"]:
        (idle,), (trained,), (longer,) = *sweep["losses"], sweep["longer"]
        assert longer < trained < idle
        assert f"0.01: {trained:.2f}, {longer:.2f}" in result.out
    padded = results["gradient_norms"]
    assert padded["LSTM, Addons' values"][1] is None
    assert padded["LSTM, defaults"][1] < 10 * padded["LSTM, defaults"][0]


def test_a_run_depends_on_its_seed_and_not_on_the_run_before():
    runs = stress.Runs("GRU", "ln-layers", 2, train=PAIRS, dev=PAIRS)
    first, other, again = (runs.dev_loss(0.01, seed, 3) for seed in (0, 1, 0))
    assert first == again != other


def test_the_contenders_differ_in_their_norms():
    names = [
        {type(layer).__name__ for layer in (*model.stack, *model.norms)}
        for model in (stress.DeepSeq2Seq("GRU", name, 1, 9) for name in grid.CONTENDERS)
    ]
    assert names == [
        {"GRU", "Identity"},
        {"GRU", "LayerNormalization"},
        {"LayerNormGRU", "Identity"},
        {"LayerNormGRU", "LayerNormalization"},
    ]


def test_a_seed_that_ends_in_nan_is_not_averaged_away():
    assert (stability.mean_loss([1, 2]), stability.mean_loss([1, math.nan])) == (1.5, math.inf)


def test_the_unigram_loss_is_the_entropy_of_the_subwords():
    ids = np.tile([1, 1, 2, 3, 0], 100_000)
    assert stability.unigram_loss(ids, ids) == pytest.approx(1.5 * math.log(2), abs=1e-3)
