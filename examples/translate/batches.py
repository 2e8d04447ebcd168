"""Length-bucketed batches with about the same number of tokens in each."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from .vocabulary import END, PAD, Example

Batch = tuple[tf.Tensor, tf.Tensor]  # Source and target ids, each [sentences, steps].
IDS = tf.TensorSpec([None, None], tf.int32)


def to_ragged(sentences: Sequence[Sequence[int]]) -> tf.RaggedTensor:
    """Ends each sentence with END. Much faster than `tf.ragged.constant`."""
    values = np.fromiter((i for ids in sentences for i in (*ids, END)), np.int32)
    return tf.RaggedTensor.from_row_lengths(values, [len(ids) + 1 for ids in sentences])


class Batches:
    """Batches of at most `tokens` padded tokens a side, or else of one pair.

    The order depends only on the seed and the epoch, so a step number is all that resuming needs.
    """

    def __init__(self, examples: Sequence[Example], tokens: int, seed: int) -> None:
        self._sides = [to_ragged(side) for side in zip(*examples, strict=True)]
        self._lengths = np.maximum(*(side.row_lengths().numpy() for side in self._sides))
        self._seed = seed
        self._starts = [0]  # Where each batch begins among the pairs sorted by length.
        for position, length in enumerate(np.sort(self._lengths)[1:].tolist(), 1):
            if (position - self._starts[-1] + 1) * length > tokens:
                self._starts.append(position)

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return len(self._starts)

    def epoch(self, number: int, skip: int = 0) -> tf.data.Dataset:
        random = np.random.default_rng([self._seed, number])
        by_length = np.lexsort((random.random(len(self._lengths)), self._lengths))
        buckets = tf.RaggedTensor.from_row_starts(by_length, self._starts)
        shuffled = tf.gather(buckets, random.permutation(len(self))[skip:])
        dataset = tf.data.Dataset.from_tensor_slices(shuffled).map(self._gather).prefetch(2)
        # Closing an iterator waits for the autotuner's thread, which sleeps for up to a minute.
        options = tf.data.Options()
        options.autotune.enabled = False
        return dataset.with_options(options)

    def from_step(self, step: int) -> Iterator[Batch]:
        """Yields batches without end, leaving out the first `step`."""
        first, skip = divmod(step, len(self))
        for number in itertools.count(first):
            yield from self.epoch(number, skip if number == first else 0)

    def _gather(self, rows: tf.Tensor) -> Batch:
        source, target = (tf.gather(side, rows).to_tensor(PAD) for side in self._sides)
        return source, target
