"""The first embedding table."""

import numpy as np
import pytest

from examples.translate import embeddings
from examples.translate.trainer import Trainer

WORDS = 40


def word_for_word(count):
    """Word n translates as word n + WORDS."""
    sources = np.random.default_rng(0).integers(WORDS, size=(count, 4))
    return [(source.tolist(), (source + WORDS).tolist()) for source in sources]


@pytest.mark.parametrize("meetings", [10**8, 10**5], ids=["whole", "sampled"])
def test_a_word_starts_nearest_to_its_translation(meetings, monkeypatch):
    monkeypatch.setattr(embeddings, "MAX_MEETINGS", meetings)
    table = embeddings.from_counts(word_for_word(4000), (100, 32), seed=0)
    nearest = np.argmax(table[:WORDS] @ table[WORDS:].T, 1)
    np.testing.assert_array_equal(nearest, np.arange(WORDS))


@pytest.mark.parametrize("shape", [(100, 2), (100, 128), (700, 600)])
@pytest.mark.parametrize("examples", [[([4], [5])], [([], [])], word_for_word(20)], ids=len)
def test_any_corpus_and_width_give_rows_of_one_size(examples, shape):
    table = embeddings.from_counts(examples, shape, seed=0)
    assert (table.shape, table.dtype) == (shape, np.float32)
    np.testing.assert_allclose(np.mean(table**2, 1), 1, rtol=1e-4)


def test_only_a_new_run_starts_from_counts(train, tmp_path, monkeypatch):
    calls, prime = [], Trainer.prime

    def spy(self, examples):
        prime(self, examples)
        calls.append((self.model.table.numpy(), examples))

    monkeypatch.setattr(Trainer, "prime", spy)
    assert train(tmp_path, "--units", 8, "--epochs", 1, "--beam", 1).status == 0
    assert train(tmp_path, "--resume", "--beam", 1).status == 0
    [(table, examples)] = calls
    counted = embeddings.from_counts(examples, table.shape, seed=0)
    assert np.corrcoef(table.ravel(), counted.ravel())[0, 1] > 0.95
