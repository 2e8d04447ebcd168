"""The sublayers that hold a cell's optional weights, which Keras lists after a layer's own."""

from typing import Any

import keras
import numpy as np

from ln_layers import _form


class Holder(keras.layers.Layer):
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

    def load_own_variables(self, store: Any) -> None:
        if store.keys():  # Otherwise the cell has already given it the file's value.
            super().load_own_variables(store)


class Absent(keras.layers.Layer):
    """Stands where a file may hold weights that this cell lacks, which Keras would pass over."""

    def __init__(self, setting: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.setting = setting
        self.built = True

    def save_own_variables(self, store: Any) -> None:
        """It has none."""

    def load_own_variables(self, store: Any) -> None:
        if store.keys():
            raise _form.mismatch(self.name, self.setting)

    def _lookup_dependency(self, name: str, *args: Any) -> Any:
        """`tf.train.Checkpoint` asks for each name that it holds."""
        if name in ("gamma", "offset"):
            raise _form.mismatch(self.name, self.setting)
        return super()._lookup_dependency(name, *args)
