"""Names for an op's inputs and outputs, which TensorFlow gives to gradient functions as lists."""

import itertools
from collections.abc import Iterable
from typing import Any, TypeAlias

import tensorflow as tf

# Each value is a tensor, or a list where the op takes one. An optional tensor is a list too.
Named: TypeAlias = dict[str, Any]


def listed(tensor: tf.Tensor | None) -> list[tf.Tensor]:
    return [] if tensor is None else [tensor]


def only(tensors: list[tf.Tensor]) -> tf.Tensor | None:
    return tensors[0] if tensors else None


class Signature:
    """From text like "xw states:num_states", where an attribute gives the length of each list."""

    def __init__(self, text: str) -> None:
        self.lengths = dict(word.partition(":")[::2] for word in text.split())

    def _length(self, op: tf.Operation, name: str) -> int:
        value = op.get_attr(self.lengths[name])
        return len(value) if isinstance(value, list) else int(value)

    def read(self, op: tf.Operation, flat: Iterable[Any]) -> Named:
        values = iter(flat)
        return {
            name: list(itertools.islice(values, self._length(op, name))) if length else next(values)
            for name, length in self.lengths.items()
        }

    def flatten(self, op: tf.Operation, named: Named) -> list[Any]:
        """With None for whatever `named` lacks."""
        flat: list[Any] = []
        for name, length in self.lengths.items():
            if length:
                flat += named.get(name) or [None] * self._length(op, name)
            else:
                flat.append(named.get(name))
        return flat
