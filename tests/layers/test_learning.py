"""Small, seeded runs of the benchmark suite `learning`, with default arguments."""

import pytest

from benchmarks.contenders import learning

both_layers = pytest.mark.parametrize("name", ["LayerNormLSTM", "LayerNormGRU"])


@pytest.mark.parametrize(
    ("name", "task"), [("LayerNormLSTM", "first_symbol"), ("LayerNormGRU", "adding")]
)
def test_the_default_remembers(name, task):
    assert learning.memory((name, {}), 0, task, steps=600, length=40) < 0.05


def test_the_normalised_carry_does_not():
    layer = "LayerNormLSTM", {"normalize_carry": True}
    assert learning.memory(layer, 0, "first_symbol", steps=600, length=40) > 0.5


@both_layers
def test_a_long_stream_is_no_worse_than_short_windows(name):
    stream, windows = learning.sensor_stream((name, {}), 0, length=30)
    assert stream <= windows < 0.4
