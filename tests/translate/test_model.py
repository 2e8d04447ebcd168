"""The network and its training step."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from examples.translate import grammar
from examples.translate.batches import Batches
from examples.translate.model import Seq2Seq, shift_right
from examples.translate.optimizer import Optimizer
from examples.translate.settings import CELLS, PRECISIONS, Architecture, Recipe
from examples.translate.trainer import Trainer, fastest_precision
from examples.translate.vocabulary import END, PAD, Vocabulary

SOURCE = tf.constant([[5, 6, 7, 8, END], [9, END, PAD, PAD, PAD]])
TARGET = tf.constant([[7, END, PAD, PAD], [6, 5, 4, END]])
EVERY_LAYER = pytest.mark.parametrize(
    ("cell", "norm"), list(itertools.product(CELLS, ["fused", "none"]))
)


@pytest.fixture(scope="module")
def examples():
    pairs = grammar.generate(400)
    return Vocabulary.learn(pairs, 500).examples(pairs, "training")


def new_model(cell, norm):
    model = Seq2Seq(Architecture(cell, norm, 8), subwords=10)
    model.upper.narrow.assign(tf.random.normal([12, 8]))  # Its zeros would hide the layer.
    return model


@EVERY_LAYER
def test_padding_changes_nothing(cell, norm):
    model = new_model(cell, norm)
    features, attention = model((SOURCE, TARGET))
    alone, _ = model((SOURCE[1:, :2], TARGET[1:]))
    np.testing.assert_allclose(features[1:], alone, atol=1e-5)
    np.testing.assert_array_equal(attention[1, :, 2:], 0)


@EVERY_LAYER
def test_stepping_the_decoder_equals_one_call(cell, norm):
    model = new_model(cell, norm)
    whole, _ = model((SOURCE, TARGET))
    memory, state = model.encode(SOURCE)
    for t in range(TARGET.shape[1]):
        features, state, _ = model.decode(shift_right(TARGET)[:, t : t + 1], state, SOURCE, memory)
        np.testing.assert_allclose(features[:, 0], whole[:, t], atol=1e-5)


@EVERY_LAYER
def test_every_weight_has_a_stored_name(cell, norm):
    model = Seq2Seq(Architecture(cell, norm, 8), subwords=10)
    assert set(map(id, model.named_weights().values())) == {id(w.value) for w in model.weights}


def test_the_sampled_softmax_estimates_the_full_one(examples):
    trainer = Trainer(Architecture(units=8), Recipe(sampled_subwords=100), 500, examples)
    features, labels = tf.random.normal([6, 8]), tf.constant([4, 300, 300, 499, END, 350])
    exact = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, trainer.model.logits(features))
    draws = np.exp([trainer.sampled_losses(features, labels)[0] - exact for _ in range(200)])
    assert draws.std(axis=0).min() > 0.01
    np.testing.assert_allclose(draws.mean(axis=0), 1, atol=0.05)


def test_the_margin_penalty_is_label_smoothing(examples):
    trainer = Trainer(Architecture(units=8), Recipe(sampled_subwords=10**6), 500, examples)
    features, labels = tf.random.normal([3, 8]), tf.constant([4, 300, END])
    losses, margins = trainer.sampled_losses(features, labels)
    smoothed = 0.9 * tf.one_hot(labels, 500) + 0.1 / 500
    expected = tf.nn.softmax_cross_entropy_with_logits(smoothed, trainer.model.logits(features))
    np.testing.assert_allclose(losses + 0.1 * margins, expected, rtol=1e-5)


def test_dropout_drops_its_share_and_keeps_the_mean(examples):
    trainer = Trainer(Architecture(units=8), Recipe(), 500, examples)
    ones = tf.ones([50, 50, 8])
    np.testing.assert_array_equal(trainer._dropout(tf.constant(0.0))(ones), ones)
    dropped = trainer._dropout(tf.constant(0.25))(ones).numpy()
    np.testing.assert_allclose([(dropped == 0).mean(), dropped.mean()], [0.25, 1], atol=0.02)


def test_the_optimizer_solves_a_badly_conditioned_fit():
    random = np.random.default_rng(0)
    axes = np.linalg.qr(random.normal(size=(8, 8)))[0]
    x = tf.constant(np.logspace(0, -2, 8)[:, None] * axes, tf.float32)
    wanted = random.normal(size=(8, 32)).astype(np.float32)
    # The table gets plain Adam, so it is the control.
    weights = {name: tf.Variable(tf.zeros([8, 32])) for name in ("matrix", "table")}
    optimizer = Optimizer(weights, Recipe(weight_decay=0))
    apply = tf.function(optimizer.apply, autograph=False)
    for n in range(1, 101):
        gradients = {name: tf.transpose(x) @ x @ (w - wanted) for name, w in weights.items()}
        apply(gradients, tf.constant(0.1), tf.constant(float(n)))
    errors = {name: np.mean(np.square(w - wanted)) for name, w in weights.items()}
    assert errors["matrix"] < errors["table"] / 10


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.slow
def test_fused_and_composite_follow_one_loss_curve(cell, examples):
    curves = {}
    for norm in ("fused", "composite"):
        trainer = Trainer(Architecture(cell, norm, 16), Recipe(), 500, examples)
        batches = itertools.islice(Batches(examples, 100, seed=0).from_step(0), 200)
        curves[norm] = [trainer.step(batch, n, 0.001)[0] for n, batch in enumerate(batches)]

        assert trainer._step.experimental_get_tracing_count() == 1
        graph = trainer._step.get_concrete_function().graph.as_graph_def().SerializeToString()
        assert (b"LnLayers" in graph) == (norm == "fused")
    assert np.mean(curves["fused"][-10:]) < np.mean(curves["fused"][:10]) - 0.3
    np.testing.assert_allclose(curves["fused"], curves["composite"], atol=1e-3)


@pytest.mark.parametrize("norm", ["fused", pytest.param("none", marks=pytest.mark.slow)])
def test_bfloat16_follows_the_float32_loss_curve_with_float32_weights(norm, examples):
    curves = {}
    for precision in PRECISIONS:
        trainer = Trainer(Architecture(norm=norm, units=16), Recipe(), 500, examples, precision)
        batches = itertools.islice(Batches(examples, 100, seed=0).from_step(0), 100)
        curves[precision] = [trainer.step(batch, n, 0.002)[0] for n, batch in enumerate(batches)]
        graph = trainer._step.get_concrete_function().graph.as_graph_def().SerializeToString()
        assert (b"LnLayersLayer" in graph) == (norm == "fused")
        _, [state] = trainer.model.encode(tf.constant([[5, 6]]))
        c = "float32" if norm == "fused" else precision
        assert [part.dtype.name for part in state] == [precision, c]
        assert {weight.dtype for weight in trainer.model.weights} == {"float32"}
    assert np.mean(curves["bfloat16"][-10:]) < np.mean(curves["bfloat16"][:10]) - 0.3
    assert curves["bfloat16"] != curves["float32"]
    np.testing.assert_allclose(curves["bfloat16"], curves["float32"], atol=0.03)


@pytest.mark.parametrize(
    ("flags", "gpus", "expected"),
    [
        ("avx2 avx512f avx512_bf16 fsrm", [], "bfloat16"),
        ("avx2 avx512f", [], "float32"),
        ("avx512_bf16", ["GPU:0"], "float32"),
    ],
)
def test_bfloat16_is_chosen_where_the_processor_has_it(flags, gpus, expected, monkeypatch):
    monkeypatch.setattr(Path, "read_text", lambda _: f"flags\t: {flags}\n")
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: gpus)
    assert fastest_precision() == expected
