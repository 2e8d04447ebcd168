"""examples/seq2seq.py, on whichever backend Keras has."""

import keras
import numpy as np
import pytest

from examples import seq2seq
from tests.backends.support import BACKEND, array
from tests.support.compare import assert_close


def test_it_trains_on_a_corpus_and_the_saved_model_translates(tmp_path, capsys):
    pairs = ["a cat\tun chat\tCC BY", "dogs\tdes chiens", "", "a b c\toui"] * 100
    corpus, out = tmp_path / "pairs.tsv", tmp_path / "model.keras"
    corpus.write_bytes("\r\n".join(pairs).encode("utf-8-sig"))
    seq2seq.main(corpus, 8, out)
    assert capsys.readouterr().out.endswith("1.000\n")
    model = keras.saving.load_model(out)
    assert model.translate(["dogs", "a cat"]) == ["des chiens", "un chat"]
    source, previous = model.ids(["dogs"]), model.ids(["des chiens"])
    padded = np.pad(source, [(0, 0), (0, 5)])
    assert_close(array(model((padded, previous))), array(model((source, previous))), 1e-5)


@pytest.mark.slow
def test_it_learns_the_dates(tmp_path, capsys):
    seq2seq.main(None, 3, tmp_path / "model.keras")
    assert float(capsys.readouterr().out.split()[-1]) > 0.95


@pytest.mark.skipif(BACKEND != "tensorflow", reason="uses no backend")
@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"a\tb\nc,d\n", "line 2: expected"), (b"", "two or more"), (b"caf\xe9\tx", "as UTF-8")],
)
def test_a_bad_corpus_is_named(data, cause, tmp_path):
    (path := tmp_path / "pairs.tsv").write_bytes(data)
    with pytest.raises(SystemExit, match=cause):
        seq2seq.read_pairs(path)
