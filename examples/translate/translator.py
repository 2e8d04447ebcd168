"""A trained model, from text to text."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sacrebleu.metrics import BLEU, CHRF

from . import sentences
from .batches import to_ragged
from .corpus import Pair
from .folder import ModelFolder, assign, reading
from .messages import warn
from .model import Seq2Seq, build_model
from .search import BeamSearch
from .settings import BEAM, MAX_BEAM
from .text import clean
from .vocabulary import END, MAX_LENGTH, Vocabulary

HYPOTHESES = 640  # In one batch, so that a wide beam needs no more memory.


class Translator:
    def __init__(self, model: Seq2Seq, vocabulary: Vocabulary, beam: int = BEAM) -> None:
        self._model = model
        self._vocabulary = vocabulary
        self._search = BeamSearch(model, beam)
        self._batch_size = HYPOTHESES // beam

    @classmethod
    def load(cls, path: str | os.PathLike, beam: int = BEAM) -> "Translator":
        """Opens the folder that `train` wrote."""
        if not isinstance(beam, int) or not 1 <= beam <= MAX_BEAM:
            raise ValueError(f"beam must be a whole number from 1 to {MAX_BEAM}, got {beam!r}")
        folder = ModelFolder(Path(path))
        architecture, _ = folder.read_description()
        vocabulary, weights = folder.read_vocabulary(), folder.read_arrays(folder.weights)
        model = build_model(architecture, len(vocabulary))
        with reading(folder.weights):
            assign(model.named_weights(), weights)
        return cls(model, vocabulary, beam)

    def translate(
        self, lines: Sequence[str], batch_size: int | None = None, first_line: int = 1
    ) -> list[str]:
        """Returns one line for each line, translated sentence by sentence; a blank stays blank."""
        if isinstance(lines, str):
            raise TypeError(f"lines must be a list of strings, got the string {lines[:50]!r}")
        sources = [self._encode(line, n) for n, line in enumerate(lines, first_line)]
        distinct = sorted(dict.fromkeys(ids for line in sources for ids in line), key=len)
        size, translations = batch_size or self._batch_size, {}
        for start in range(0, len(distinct), size):
            batch = distinct[start : start + size]
            for source, ids in zip(batch, self._search(batch), strict=True):
                translations[source] = self._vocabulary.decode(ids)
        return [sentences.join(translations[ids] for ids in line) for line in sources]

    def align(self, line: str) -> tuple[list[str], list[str], np.ndarray]:
        """Returns the first sentence's subwords, its translation's, and the attention [T, S]."""
        sentence = sentences.split(clean(line))[0]
        source = self._vocabulary.encode_source(sentence)[:MAX_LENGTH]
        [target] = self._search([source])
        _, attention = self._model(tuple(to_ragged([ids]).to_tensor() for ids in (source, target)))
        pieces = self._vocabulary.pieces
        return pieces([*source, END]), pieces([*target, END]), attention[0].numpy()

    def _encode(self, line: str, number: int) -> list[tuple[int, ...]]:
        encoded = [self._vocabulary.encode_source(s) for s in sentences.split(clean(line))]
        if (longest := max(map(len, encoded), default=0)) > MAX_LENGTH:
            warn(
                f"line {number} has a sentence of {longest} subwords; cut to the first {MAX_LENGTH}"
            )
        return [tuple(ids[:MAX_LENGTH]) for ids in encoded if ids]


def scores(translations: Sequence[str], pairs: Sequence[Pair]) -> str:
    """BLEU and chrF with sacreBLEU's defaults, a line each, with their signatures."""
    references = [pair.target for pair in pairs]
    if sum(" " in text for text in references) < len(references) / 2:
        warn("BLEU counts words between spaces, and most references have none; go by chrF")
    return "\n".join(
        metric.corpus_score(translations, [references]).format(
            signature=str(metric.get_signature())
        )
        for metric in (BLEU(), CHRF())
    )
