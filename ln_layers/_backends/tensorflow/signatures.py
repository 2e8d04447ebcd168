"""Names for an op's inputs and outputs, which TensorFlow gives to gradient functions as lists."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import tensorflow as tf

from ln_layers._spec.tables import CALLS, LENGTHS, TENSORS

# Each value is a tensor, or a list where the op takes one. An optional tensor is a list too.
Named: TypeAlias = dict[str, Any]


def listed(tensor: tf.Tensor | None) -> list[tf.Tensor]:
    return [] if tensor is None else [tensor]


def only(tensors: list[tf.Tensor]) -> tf.Tensor | None:
    return tensors[0] if tensors else None


def parted(arguments: Named) -> Named:
    """An op's arguments. A list has one dtype, so a c that is wider than h has one of its own."""
    lists = {name: value for name, value in arguments.items() if name.endswith("states")}
    count = len(lists["states"]) - (lists["states"][-1].dtype != lists["states"][0].dtype)
    own = {name: value[:count] for name, value in lists.items()}
    return arguments | own | {f"wide_{name}": value[count:] for name, value in lists.items()}


def joined(results: Named) -> Named:
    """The inverse of `parted`, for inputs or outputs."""
    lists = [name for name in results if name.endswith("states") and not name.startswith("wide_")]
    rest = {k: v for k, v in results.items() if k.removeprefix("wide_") not in lists}
    return rest | {name: [*results[name], *results[f"wide_{name}"]] for name in lists}


def _count(word: str) -> str:
    """The attribute that gives the length of this tensor's list, or "" if it is not a list."""
    name = word.rstrip("?")
    if name.startswith("saved"):
        return ""
    if (shape := TENSORS[name].shape) in LENGTHS:
        return f"num_{shape}"
    if "project" in name:
        return "num_projection_kernel"
    is_optional_input = name == "zoneout" or (word != name and not _is_output(name))
    return f"num_{name}" if is_optional_input else ""


def _is_output(name: str) -> bool:
    return any(f"{name}?" in outputs.split() for _, outputs in CALLS.values())


class Signature:
    """The inputs or outputs of an op. A list is "name:the attribute that gives its length"."""

    def __init__(self, text: str) -> None:
        self.lengths = dict(word.partition(":")[::2] for word in text.split())

    @staticmethod
    def of_call(call: str) -> Iterator["Signature"]:
        """Both sides of a key of `_tables.CALLS`."""
        for text in CALLS[call]:
            # The sequence op has both saved states, even for a kind with one.
            words = re.sub(r"saved_states\??", "saved_h saved_c", text).split()
            own = [f"{word.rstrip('?')}:{_count(word)}" for word in words]
            wide = [f"wide_{word}:num_wide" for word in words if word.endswith(("states", "_c"))]
            yield Signature(" ".join(own + wide))

    def _length(self, op: tf.Operation, name: str) -> int:
        value = op.get_attr(self.lengths[name])
        return len(value) if isinstance(value, list) else int(value)

    def read(self, op: tf.Operation, flat: Iterable[Any]) -> Named:
        values = iter(flat)
        return joined(
            {
                name: list(itertools.islice(values, self._length(op, name)))
                if length
                else next(values)
                for name, length in self.lengths.items()
            }
        )

    def flatten(self, op: tf.Operation, named: Named) -> list[Any]:
        """With None for whatever `named` lacks."""
        flat: list[Any] = []
        for name, length in self.lengths.items():
            if length:
                count, whole = self._length(op, name), named.get(name.removeprefix("wide_"))
                first = self._length(op, "states") if name.startswith("wide_") else 0
                flat += whole[first : first + count] if whole else [None] * count
            else:
                flat.append(named.get(name))
        return flat
