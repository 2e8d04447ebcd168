"""From text to padded batches."""

import itertools

import pytest

from examples.translate import grammar
from examples.translate.batches import Batches
from examples.translate.corpus import Pair
from examples.translate.messages import UserError
from examples.translate.vocabulary import END, PAD, Vocabulary

PAIRS = grammar.generate(300)


@pytest.fixture(scope="module")
def vocabulary():
    return Vocabulary.learn(PAIRS, 500)


@pytest.mark.parametrize(
    "text", ["« N’est-ce pas ? » dit-il…", "Quoi?! 1,5 m² ; 猫 🐈", "<s> <unk>"]
)
def test_spacing_punctuation_and_unseen_characters_round_trip(vocabulary, text):
    assert vocabulary.decode(vocabulary.encode(text)) == text


def test_a_decoded_line_break_becomes_a_space(vocabulary):
    assert vocabulary.decode(vocabulary.encode("a\nb")) == "a b"


def test_curly_quotes_in_a_source_are_read_as_straight(vocabulary):
    assert vocabulary.encode_source("“don’t”") == vocabulary.encode('"don\'t"')


def test_long_pairs_are_skipped_and_counted(vocabulary, capsys):
    pairs = [Pair("the " * 100, "le"), Pair("the " * 101, "le"), Pair("the", "le " * 101)]
    [(source, _)] = vocabulary.examples(pairs, "training")
    assert len(source) == 100
    assert "skipped 2 of 3 training pairs" in capsys.readouterr().err
    with pytest.raises(UserError, match="every dev pair is longer"):
        vocabulary.examples(pairs[1:], "dev")


def test_a_huge_line_is_skipped_while_learning_too(capsys):
    pairs = [*PAIRS, Pair("字" * 150_000, "mot")]
    assert len(Vocabulary.learn(pairs, 500).examples(pairs, "training")) == len(PAIRS)
    assert "skipped 1 of 301" in capsys.readouterr().err
    with pytest.raises(UserError, match="every training pair is longer"):
        Vocabulary.learn(pairs[-1:], 500)


@pytest.mark.parametrize(("first", "count"), [(0x4E00, 9000), (0xAC00, 11_170), (0x2582, 10)])
def test_an_alphabet_of_any_size_is_learnt(first, count):
    texts = ["".join(map(chr, range(n, n + 10))) for n in range(first, first + count, 10)]
    vocabulary = Vocabulary.learn([Pair(text, text) for text in texts], 8000)
    encoded = [vocabulary.encode(text) for text in texts]
    assert [vocabulary.decode(ids) for ids in encoded] == texts
    assert sum(map(len, encoded)) <= count


def test_an_epoch_has_every_pair_once_with_little_padding(vocabulary):
    examples = vocabulary.examples(PAIRS, "training")
    seen, padded = [], 0
    for source, target in Batches(examples, tokens=200, seed=0).epoch(0).as_numpy_iterator():
        assert max(source.size, target.size) <= 200
        padded += target.size
        seen += [
            tuple(r[r != PAD].tolist() for r in rows) for rows in zip(source, target, strict=True)
        ]
    assert sorted(seen) == sorted(([*s, END], [*t, END]) for s, t in examples)
    assert padded < 1.15 * sum(len(target) for _, target in seen)


def test_the_order_changes_each_epoch_and_can_be_rejoined(vocabulary):
    batches = Batches(vocabulary.examples(PAIRS, "training"), tokens=1000, seed=0)
    n = len(batches)

    def sources(step, count):
        return [s.numpy().tolist() for s, _ in itertools.islice(batches.from_step(step), count)]

    everything = sources(0, 3 * n)
    assert everything[:n] != everything[n : 2 * n]
    assert sources(n + 1, 2 * n - 1) == everything[n + 1 :]
