"""The loop's choices, with a trainer whose dev accuracy is scripted."""

import signal
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from examples.translate import loop
from examples.translate.folder import ModelFolder
from examples.translate.settings import Architecture, Recipe, Run

EXAMPLES = [([4], [5])]


class Scripted:
    """Its one weight counts the steps, and does best on dev at 6."""

    def __init__(self, stop_at=None):
        self.recipe, self.calls, self.stop_at = Recipe(warm_up_steps=1), [], stop_at
        self.variables = {"table": tf.Variable(0.0)}
        self.rotation = {}
        self.model = SimpleNamespace(
            architecture=Architecture(), named_weights=lambda: self.variables
        )

    def step(self, batch, step, rate, dropout):
        self.calls.append((rate, dropout))
        if self.variables["table"].assign_add(1).numpy() == self.stop_at:
            signal.raise_signal(signal.SIGINT)
        return 1.0, 1.0, 2

    def score(self, batches):
        return 1.0, 1 / (1 + abs(float(self.variables["table"]) - 6))


@pytest.fixture
def out(tmp_path, monkeypatch):
    monkeypatch.setattr(loop.plots, "losses", lambda *_: None)
    folder = ModelFolder(tmp_path)
    folder.describe(Architecture(), "none")
    return folder


def test_the_best_weights_are_kept_through_an_interruption(out):
    with pytest.raises(SystemExit):
        loop.Loop(Scripted(stop_at=9), EXAMPLES, EXAMPLES, Run("", 0, None, 20), out).fit()
    trainer = Scripted()
    resumed = loop.Loop(trainer, EXAMPLES, EXAMPLES, out.read_run(), out)
    with np.load(out.checkpoint) as arrays:
        resumed.restore({name: arrays[name] for name in arrays if name != "run"})
    resumed.fit()
    with np.load(out.weights) as weights, np.load(out.checkpoint) as checkpoint:
        assert (weights["table"], checkpoint["table"]) == (6, 20)
    assert out.read_run().best_step == 6
    assert [step for step, _ in out.read_run().dev_losses] == list(range(2, 21, 2))


@pytest.mark.parametrize(
    ("epochs", "given", "expected"),
    [
        (5, {}, (Recipe.learning_rate, 0)),
        (10, {}, (Recipe.learning_rate, 0.15)),
        (40, {}, (Recipe.learning_rate, 0.35)),
        (10, {"learning_rate": 0.5, "dropout": 0.0}, (0.5, 0)),
    ],
)
def test_dropout_follows_the_passes_unless_it_is_given(epochs, given, expected, out):
    trainer = Scripted()
    loop.Loop(trainer, EXAMPLES, EXAMPLES, Run("", 0, None, epochs, **given), out).fit()
    assert trainer.calls[0] == expected


def test_a_budget_of_minutes_gives_passes_by_the_speed_so_far():
    assert Run("", 0, minutes=10, seconds=60, losses=[1.0] * 300).passes(steps_per_epoch=100) == 30
