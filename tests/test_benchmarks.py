"""The benchmark's own logic, on tiny shapes. Nothing here depends on a time."""

import contextlib

import pytest

from benchmarks import report
from benchmarks.contenders import data
from benchmarks.harness import Contender, Harness, calm_median
from benchmarks.suites import cell_forms, rnns, training


@pytest.fixture(scope="module")
def harness():
    with contextlib.closing(Harness(rounds=1)) as opened:
        yield opened


def norm(layer, **options):
    return Contender("ln-layers", "norm", {"layer": layer, **options})


@pytest.mark.slow
def test_contenders_must_agree_before_they_are_timed(harness):
    case = {"shape": (8, 8)}
    contenders = {
        "ours": norm("FusedLayerNorm"),
        "stock": norm("LayerNormalization"),
        "torch": Contender("torch", "norm"),
        "ours on torch": Contender("torch-modules", "norm"),
    }
    assert list(harness.time(contenders, **case)) == list(contenders)
    with pytest.raises(SystemExit, match="wrong and ours differ"):
        harness.time({**contenders, "wrong": norm("FusedLayerNorm", axis=0)}, **case)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_the_keras_ops_baseline_is_the_same_cell(harness, cell):
    ours = rnns.RNNS["ln-layers"]
    baseline = Contender(ours.process, "rnn", rnns.RNNS["Keras ops"].options, ours.agrees)
    assert len(harness.time({"ours": ours, "baseline": baseline}, cell=cell, shape=(2, 3, 4))) == 2


@pytest.mark.parametrize(("cell", "form"), cell_forms.FORMS.values(), ids=cell_forms.FORMS)
@pytest.mark.sampled(2)
def test_so_is_each_forms(harness, cell, form):
    found = cell_forms.contenders(form, 4)
    pair = {n: Contender("ln-layers", "rnn", found[n].options) for n in ("ln-layers", "Keras ops")}
    assert len(harness.time(pair, alternate=True, cell=cell, shape=(2, 3, 4))) == 2


@pytest.mark.slow
@pytest.mark.parametrize("model", training.MODELS)
def test_the_whole_models_train(harness, model):
    contenders = training.contenders(model)
    assert list(harness.time(contenders, batch=2, steps=4, units=8)) == list(contenders)


@pytest.mark.slow
@pytest.mark.parametrize("xla", [False, True])
def test_the_transformers_with_a_norm_agree(harness, xla):
    contenders = training.transformers(xla)
    times = harness.time(contenders, alternate=True, batch=2, steps=4, units=8)
    assert list(times) == ["ln-layers", "Keras", "no norm"]


def test_turns_that_the_host_disturbed_do_not_count():
    assert calm_median([(0.0, [1, 2]), (0.3, [9, 9, 9]), (0.01, [3])]) == 2
    assert calm_median([(0.3, [9]), (0.1, [5])]) == 5


def test_half_of_a_padded_batch_is_padding():
    for batch, steps, _ in rnns.RNN_SHAPES + rnns.WIDE_SHAPES:
        assert data.half_mask(batch, steps).mean() == pytest.approx(0.5, abs=0.005)


def test_ratios_take_the_best_setting_that_is_installed(tmp_path):
    rows = {"a": {"us": 1, "x": 8, "y": 4}, "b": {"us": 2, "x": 2}, "c": {"us": 1, "y": 2}}
    ratios = {"best / ours": (["x", "y"], ["us"]), "x / ours": (["x"], ["us"])}
    table = report.Table("Title", "ms", rows, ratios)
    assert table.ratio("best / ours") == {"a": 4, "b": 1, "c": 2}
    assert (
        "| geometric mean |  |  |  | **2.00** (1.00 to 4.00) | **2.83** (1.00 to 8.00) |"
        in table.markdown()
    )
    report.plot([table], tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
