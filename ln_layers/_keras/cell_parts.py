"""The sublayers that hold a cell's optional weights."""

from typing import Any

import keras
import numpy as np


class InputOffset(keras.layers.Layer):
    """Holds the offset. Keras lists a layer's own weights first, and this one must come last."""

    initial: np.ndarray  # The cell sets this before it builds the layer.

    def __init__(self, learnt: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.learnt = learnt

    def build(self, input_shape: Any) -> None:
        self.offset = self.add_weight(
            shape=input_shape[1:],
            initializer=lambda shape, dtype: keras.ops.convert_to_tensor(self.initial, dtype),
            trainable=self.learnt,
            name="offset",
            autocast=False,
        )

    def load_own_variables(self, store: Any) -> None:
        if store.keys():  # For a file with no offset, the cell has zeroed it.
            super().load_own_variables(store)


class Absent(keras.layers.Layer):
    """Stands where a file may hold weights that this cell lacks, which Keras would pass over."""

    def __init__(self, setting: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.setting = setting
        self.built = True

    def _refuse(self) -> None:
        raise ValueError(
            f"the file holds weights for {self.name}, which a layer with {self.setting} lacks. "
            "Give the layer the arguments of the one that was saved"
        )

    def save_own_variables(self, store: Any) -> None:
        """It has none."""

    def load_own_variables(self, store: Any) -> None:
        if store.keys():
            self._refuse()

    def _lookup_dependency(self, name: str, *args: Any) -> Any:
        """`tf.train.Checkpoint` asks for each name that it holds."""
        if name in ("gamma", "offset"):
            self._refuse()
        return super()._lookup_dependency(name, *args)
