"""The sublayers that hold a cell's other weights, which Keras lists after a layer's own."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from ln_layers._keras.norms import FusedLayerNorm
from ln_layers._spec import form


def snapshot(weights: list[keras.Variable]) -> list[tuple[keras.Variable, Any]]:
    return [(w, keras.ops.copy(keras.ops.stop_gradient(w.value))) for w in weights]


class Loading:
    """Loads a cell whole or not at all.

    Keras loads the cell and then each part, and with `skip_mismatch` it goes on after an error.
    """

    def __init__(self, weights: list[keras.Variable], parts: list["Part"]) -> None:
        self.before, self.failed = snapshot(weights), False
        for part in parts:
            part._loading = self

    @contextlib.contextmanager
    def step(self) -> Iterator[None]:
        if self.failed:
            raise ValueError("it is part of a cell that could not be loaded")
        try:
            yield
        except Exception:
            for weight, value in self.before:
                weight.assign(value)
            self.before, self.failed = [], True
            raise


class Part(keras.layers.Layer):
    _loading: Loading | None = None

    def _load(self, store: Any) -> None:
        super().load_own_variables(store)

    def load_own_variables(self, store: Any) -> None:
        with self._loading.step() if self._loading else contextlib.nullcontext():
            self._load(store)
        self._loading = None  # The last part frees the snapshot.


class Norm(Part, FusedLayerNorm):
    """Only its weights are used."""


class Holder(Part):
    """Holds one weight, as the attribute `attribute`."""

    initial: np.ndarray  # The cell sets this before it builds the layer.

    def __init__(self, attribute: str, learnt: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.attribute, self.learnt = attribute, learnt

    def build(self, input_shape: Any = None) -> None:
        weight = self.add_weight(
            shape=self.initial.shape,
            initializer=lambda shape, dtype: keras.ops.convert_to_tensor(self.initial, dtype),
            trainable=self.learnt,
            name=self.attribute,
            autocast=False,
        )
        setattr(self, self.attribute, weight)

    def _load(self, store: Any) -> None:
        if store.keys():  # Otherwise the cell has already given it the file's value.
            super()._load(store)


class Absent(Part):
    """Stands where a file may hold weights that this cell lacks, which Keras would pass over."""

    def __init__(self, setting: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.setting = setting
        self.built = True

    def save_own_variables(self, store: Any) -> None:
        """It has none."""

    def _load(self, store: Any) -> None:
        if store.keys():
            raise form.mismatch(self.name, self.setting)

    def _lookup_dependency(self, name: str, *args: Any) -> Any:
        """`tf.train.Checkpoint` asks for each name that it holds."""
        if name in ("gamma", "offset"):
            raise form.mismatch(self.name, self.setting)
        return super()._lookup_dependency(name, *args)
