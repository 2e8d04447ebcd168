"""The translate and evaluate commands, on a stored model of today's format."""

import itertools
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import sacrebleu
import tensorflow as tf

from examples.translate import grammar, search
from examples.translate.corpus import Pair
from examples.translate.model import Seq2Seq
from examples.translate.settings import Architecture
from examples.translate.translator import Translator, scores
from examples.translate.vocabulary import END
from tests.support import docs

from .conftest import KNOWN, STORED_MODEL, assert_refused, tsv


@pytest.fixture(scope="module")
def translator():
    return Translator.load(str(STORED_MODEL))


def test_the_stored_model_still_translates(translator):
    assert translator.translate(list(KNOWN)) == list(KNOWN.values())


def test_the_documented_python_lines(tmp_path, monkeypatch):
    shutil.copytree(STORED_MODEL, tmp_path / "runs/fr")
    monkeypatch.chdir(tmp_path)
    names = docs.run("docs/translate.md", "From Python")
    assert len(names["translations"]) == 2
    with pytest.raises(TypeError, match="lines must be a list"):
        names["translator"].translate("The cat.")
    with pytest.raises(ValueError, match=r"beam must be .* got 0"):
        Translator.load("runs/fr", beam=0)


def test_every_sentence_of_a_line_is_translated(translator):
    assert translator.translate([" ".join(KNOWN)]) == [" ".join(KNOWN.values())]


def test_lines_are_answered_as_they_arrive_and_batched_when_they_come_together(
    cli, capsys, monkeypatch
):
    batches, call = [], search.BeamSearch.__call__

    def counted(self, sources):
        batches.append((len(sources), self._width))
        return call(self, sources)

    def arrivals():
        yield b"The cat sees my dog.\nYour cows"
        assert capsys.readouterr().out == "Le chat voit mon chien.\n"
        yield b" don't like the tree.\nDoes the queen want our green apple?\n"
        yield b""

    monkeypatch.setattr(search.BeamSearch, "__call__", counted)
    chunks = arrivals()
    pipe = SimpleNamespace(read1=lambda _: next(chunks))
    result = cli("translate", "--model", STORED_MODEL, "--beam", 2, stdin=pipe)
    assert result.out.splitlines() == list(KNOWN.values())[1:]
    assert batches == [(1, 2), (2, 2)]


def test_bleu_of_text_without_spaces_comes_with_a_warning(capsys):
    scores(["一只猫。"], [Pair("A cat.", "一只猫。")])
    assert "go by chrF" in capsys.readouterr().err


def test_a_translation_does_not_depend_on_its_batch(translator):
    sentences = [pair.source for pair in grammar.generate(30, seed=1)]
    sentences += ["cat", "Zebras, 猫 and 12 €", "the small dog sees " * 9]
    assert translator.translate(sentences) == translator.translate(sentences, batch_size=1)


def test_a_wide_beam_finds_what_exhaustive_search_finds(monkeypatch):
    monkeypatch.setattr(search, "MAX_LENGTH", 3)
    words, source = [4, 5], [4, 5, 5]
    targets = [list(ids) for n in range(3) for ids in itertools.product(words, repeat=n)]
    model = Seq2Seq(Architecture(units=8), subwords=16)
    # Leaves two words and END, so that a beam of 15 holds every hypothesis.
    logits = model.logits
    model.logits = lambda features: 5 * logits(features) + tf.pad([-99.0] * 10, [[6, 0]])
    beam = search.BeamSearch(model, width=15)

    def merit(target):
        features, _ = model((tf.constant([[*source, END]]), tf.constant([[*target, END]])))
        scores = tf.nn.log_softmax(model.logits(features[0])).numpy()
        return np.mean([scores[t, subword] for t, subword in enumerate([*target, END])])

    found = []
    for seed in range(8):
        model.table.assign(np.random.default_rng(seed).normal(size=(16, 8)))
        found += beam([source])
        assert found[-1] == max(targets, key=merit)
    assert len(set(map(tuple, found))) > 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_one_line_comes_out_for_each_line_in(encoding, cli, tmp_path):
    text = "\r\nThe cat\u2028sees my\xa0dog.\r\n \t\r\n" + "cat " * 150 + "\r\nThe cat sees my dog."
    picture = tmp_path / "attention.png"
    result = cli(
        "translate", "--model", STORED_MODEL, "--attention", picture, stdin=text.encode(encoding)
    )
    assert result.status == 0
    blank, first, spaces, long, last = result.out.removesuffix("\n").split("\n")
    assert [blank, first, spaces, last] == ["", "Le chat voit mon chien."] * 2
    assert long
    assert "line 4 has a sentence of 150 subwords; cut to the first 100" in result.err
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_attention_has_a_row_for_each_target_subword(translator):
    source, target, weights = translator.align("The cat sees my dog.")
    assert source == ["▁The", "▁cat", "▁sees", "▁my", "▁dog", ".", "</s>"]
    assert target == ["▁Le", "▁chat", "▁voit", "▁mon", "▁chien", ".", "</s>"]
    np.testing.assert_allclose(weights.sum(axis=1), np.ones(7), rtol=1e-5)


def test_empty_and_undecodable_input(cli):
    assert cli("translate", "--model", STORED_MODEL) == (0, "", "")
    result = cli("translate", "--model", STORED_MODEL, stdin=b"cat\ncaf\xe9\n")
    assert_refused(result, "standard input", "line 2")


def test_a_bad_picture_path_is_refused(cli, tmp_path):
    for path in (tmp_path / "notes.txt", tmp_path / "missing" / "attention.png"):
        assert_refused(cli("translate", "--model", STORED_MODEL, "--attention", path), path)


def test_evaluate_prints_sacrebleus_scores(cli, tmp_path):
    references = ["Le chat regarde mon chien.", *list(KNOWN.values())[1:]]
    data = tmp_path / "test.tsv"
    data.write_text(tsv(zip(KNOWN, references, strict=True)), encoding="utf-8")
    bleu, chrf = cli("evaluate", "--model", STORED_MODEL, "--data", data).out.splitlines()
    outputs = list(KNOWN.values())
    assert bleu.startswith("BLEU|nrefs:1|case:mixed|eff:no|tok:13a|smooth:exp|version:")
    assert f" = {sacrebleu.corpus_bleu(outputs, [references]).score:.2f} " in bleu
    assert chrf.startswith("chrF2|nrefs:1|")
    assert chrf.endswith(f" = {sacrebleu.corpus_chrf(outputs, [references]).score:.2f}")


@pytest.mark.parametrize("name", ["model.json", "vocabulary.model", "weights.npz"])
def test_a_damaged_or_missing_file_is_named(name, cli, tmp_path):
    path = shutil.copytree(STORED_MODEL, tmp_path / "model") / name
    whole = path.read_bytes()
    for damaged in (whole[: len(whole) // 2], b""):
        path.write_bytes(damaged)
        assert_refused(cli("translate", "--model", path.parent), path.parent, "damaged")
    path.unlink()
    assert_refused(cli("translate", "--model", path.parent), name)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 5}, "newer"),
        ({"layout": 1}, "another model"),
        ({"offset": False}, "another model"),
        ({"units": 8}, "shape"),
        ({"units": 4096}, "shape"),
        ({"units": 10**12}, "to 4096, got 1000000000000"),
        ({"norm": "none"}, "another model"),
    ],
)
def test_a_description_that_does_not_fit_is_refused(change, cause, cli, tmp_path):
    path = shutil.copytree(STORED_MODEL, tmp_path / "model") / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert_refused(cli("translate", "--model", path.parent), cause)
