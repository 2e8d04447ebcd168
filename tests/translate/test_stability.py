"""The stability command, and the language model that it trains."""

import json
import math

import numpy as np
import pytest

from examples.translate import stability, stress

TEXT = np.frombuffer(b"the cat sat on the mat\n" * 9, np.uint8)


def test_the_command_reports_what_diverges_and_what_does_not(cli, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(stability, "SEEDS", (0,))
    monkeypatch.setattr(stability, "PADDINGS", (0, 1000))
    monkeypatch.setattr(stress, "SETTINGS", {"padded": stress.Setting(length=10, padding=100)})
    monkeypatch.setattr(stress, "PADDED_EVERY", 1)  # The first step, before any offset moves.
    monkeypatch.delitem(stress.CELLS, "GRU")
    result = cli("stability", "--train", corpus, "--out", tmp_path, "--steps", 3)
    assert result.status == 0
    assert result.out.count("1 diverged") == 1
    for plot in ("stability.png", "padding.png"):
        assert (tmp_path / plot).read_bytes().startswith(b"\x89PNG")

    results = json.loads((tmp_path / "stability.json").read_text())
    trials = {trial["contender"]: trial for trial in results["trials"]}
    assert list(trials) == list(stress.CONTENDERS)
    assert [trial["norm"] for trial in trials.values()] == ["none", "fused", "fused", "fused"]
    lost = trials.pop("Addons' values")
    assert lost["diverged"]
    assert [loss is None for loss in lost["losses"]] == [False, True]
    for trial in trials.values():
        assert not trial["diverged"]
        assert len(trial["losses"]) == len(trial["gradient_norms"]) == 3
        assert trial["dev_loss"] < trial["losses"][0]
        assert f"{trial['dev_loss']:.2f}" in result.out
    assert trials["defaults"]["losses"][0] == trials["defaults + guard"]["losses"][0]

    padded = results["gradient_norms"]
    assert padded["LSTM, usual initialisation"][1] is None
    assert (
        padded["LSTM, default initialisation"][1] < 10 * padded["LSTM, default initialisation"][0]
    )


def test_a_run_depends_on_its_seed_and_not_on_the_run_before():
    setting = stress.Setting(depth=2, length=5, clipped=False)
    first, other, again = stress.runs(setting, "GRU", "defaults", TEXT, TEXT, (0, 1, 0), steps=3)
    assert first == again
    assert first["losses"][0] != other["losses"][0]


@pytest.mark.parametrize(
    ("loss", "expected"), [(5.5, False), (5.6, True), (math.inf, True), (math.nan, True)]
)
def test_diverged_means_worse_than_a_uniform_guess(loss, expected):
    assert stress.diverged(loss) is expected


def test_the_unigram_loss_is_the_entropy_of_the_bytes():
    text = np.tile(np.uint8([1, 1, 2, 3]), 100_000)
    assert stability.unigram_loss(text, text) == pytest.approx(1.5 * math.log(2), abs=1e-3)


def test_the_table_averages_only_the_runs_that_did_not_diverge():
    labels = {"cell": "GRU", "setting": "deep", "contender": "Keras"}
    trials = [{**labels, "dev_loss": x, "diverged": stress.diverged(x)} for x in (1, 9, 2)]
    assert "| 1.50, 1 diverged |" in stability.table(trials)
