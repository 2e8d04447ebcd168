"""Each short example ends by printing a figure."""

import importlib

import pytest

from tests.support.tf_helpers import run_python


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("keras_classifier", 0.95, 1), ("sonnet_regression", 0, 0.05), ("multi_worker", 0, 1e-5)],
)
def test_example(name, low, high, capsys):
    importlib.import_module(f"examples.{name}").main()
    assert low <= float(capsys.readouterr().out.split()[-1]) <= high


def test_the_forecast_is_as_good_as_keras(tmp_path, capsys):
    importlib.import_module("examples.forecast").main(steps=480, plot=tmp_path / "plot.png")
    stock, ours = (float(n.split()[-1]) for n in capsys.readouterr().out.splitlines()[:2])
    assert ours < min(0.1, 1.15 * stock + 0.01)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_streaming_gives_the_whole_sequences_outputs(capsys):
    importlib.import_module("examples.streaming").main()
    lines = capsys.readouterr().out.splitlines()[-4:]
    accuracy, difference, accuracy_in_8_bits, rounding = (float(n.split()[-1]) for n in lines)
    assert min(accuracy, accuracy_in_8_bits) > 0.9
    assert difference < 1e-4 < rounding < 0.5


def test_ctypes_needs_no_tensorflow():
    script = (
        "import sys; sys.modules['tensorflow'] = None; import examples.ctypes_norm as e; e.main()"
    )
    assert float(run_python("-c", script).split()[-1]) < 1e-5
