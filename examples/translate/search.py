"""Batched beam search."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .batches import IDS, to_ragged
from .messages import UserError
from .model import Seq2Seq, State
from .settings import BEAM
from .vocabulary import END, MAX_LENGTH, PAD, START, UNKNOWN


class Hypothesis(NamedTuple):
    log_probability: float
    ids: tuple[int, ...]
    sentence: int
    row: int  # Of the decoder's state from which it goes on.


class BeamSearch:
    """Keeps the `width` likeliest hypotheses of each sentence; a finished one keeps its place.

    Every limit and choice is made per sentence, so the rest of the batch has no effect.
    """

    def __init__(self, model: Seq2Seq, width: int = BEAM) -> None:
        self._model = model
        self._width = width
        self._encode = tf.function(lambda source: model.encode(source), [IDS], autograph=False)
        memory, state = self._encode.get_concrete_function().structured_outputs
        specs = tf.nest.map_structure(lambda t: tf.TensorSpec(t.shape), [state, memory])
        self._step = tf.function(self._advance, [IDS, IDS, *specs], autograph=False)

    def __call__(self, sources: Sequence[Sequence[int]]) -> list[list[int]]:
        source = to_ragged(sources).to_tensor(PAD)
        memory, state = self._encode(source)
        live = [Hypothesis(0.0, (START,), n, n) for n in range(len(sources))]
        finished: list[list[Hypothesis]] = [[] for _ in sources]
        while live:
            steps = np.array([(h.ids[-1], h.sentence, h.row) for h in live], np.int32)
            scores, ids, state = self._step(steps, source, state, memory)
            if not np.isfinite(scores).all():  # Finite weights can still overflow.
                raise UserError("the model's weights are damaged: its scores are NaN or infinite")
            scores, ids = scores.numpy().tolist(), ids.numpy().tolist()

            candidates: dict[int, list[Hypothesis]] = defaultdict(list)
            for row, (total, prefix, sentence, _) in enumerate(live):
                candidates[sentence] += [
                    Hypothesis(total + score, (*prefix, subword), sentence, row)
                    for score, subword in zip(scores[row], ids[row], strict=True)
                ]
            live = []
            for sentence, ranked in candidates.items():
                limit = min(2 * len(sources[sentence]) + 20, MAX_LENGTH)
                for h in sorted(ranked, reverse=True)[: self._width - len(finished[sentence])]:
                    ended = h.ids[-1] == END or len(h.ids) > limit
                    (finished[sentence] if ended else live).append(h)

        best = (max(hypotheses, key=_merit) for hypotheses in finished)
        return [[i for i in h.ids[1:] if i != END] for h in best]

    def _advance(
        self, steps: tf.Tensor, source: tf.Tensor, state: State, memory: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, State]:
        """Runs the decoder for one subword, and returns the best successors of each hypothesis."""
        previous, sentences, rows = steps[:, :1], steps[:, 1], steps[:, 2]
        state = tf.nest.map_structure(lambda part: tf.gather(part, rows), state)
        features, state, _ = self._model.decode(
            previous, state, tf.gather(source, sentences), tf.gather(memory, sentences)
        )
        scores = tf.nn.log_softmax(self._model.logits(features[:, 0]))
        banned = tf.reduce_sum(tf.one_hot([PAD, UNKNOWN, START], scores.shape[-1], -1e9, 0.0), 0)
        best = tf.math.top_k(scores + banned, self._width)
        return best.values, best.indices, state


def _merit(hypothesis: Hypothesis) -> tuple[bool, float]:
    """Prefers a proper ending, then the probability per subword: the total favours short output."""
    return hypothesis.ids[-1] == END, hypothesis.log_probability / (len(hypothesis.ids) - 1)
