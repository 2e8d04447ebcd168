"""Up to 0.4 a stateful layer's c could have 16 bits, and a restore must name the file's dtype."""

from typing import Any

import keras

from ln_layers._spec.types import Tensor


class CheckpointedNarrow(keras.Variable):
    """A float32 state that a checkpoint holds in the layer's dtype."""

    stored_dtype: str
    _joins_a_saved_model = False

    def _write_object_proto(self, *args: Any, **kwargs: Any) -> Any:
        """A SavedModel records the variable's own dtype, and then writes its value once."""
        self._joins_a_saved_model = True
        return super()._write_object_proto(*args, **kwargs)

    def _serialize_to_tensors(self) -> dict[str, Tensor]:
        dtype = self.dtype if self._joins_a_saved_model else self.stored_dtype
        self._joins_a_saved_model = False
        return {"VARIABLE_VALUE": keras.ops.cast(self.value, dtype)}

    def _restore_from_tensors(self, tensors: dict[str, Tensor]) -> Any:
        return self.value.assign(keras.ops.cast(tensors["VARIABLE_VALUE"], self.dtype))
