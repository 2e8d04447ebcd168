"""What the sequence layers add to `keras.layers.RNN`."""

from collections.abc import Callable
from typing import Any

import keras

from ln_layers import _migrations
from ln_layers._keras import fused_loop, recurrence, wide_state
from ln_layers._keras.base import Class, NativeLayer, as_float
from ln_layers._keras.cell_base import CellBase
from ln_layers._keras.quantizing import Quantizable
from ln_layers._spec import OPTIONS, scalars
from ln_layers._spec.types import Tensor


def _of_the_cell(name: str) -> property:
    def write(layer: keras.Layer, value: Any) -> None:
        setattr(layer.cell, name, value)

    return property(lambda layer: getattr(layer.cell, name), write if name in OPTIONS else None)


def over_cell(cell: type[CellBase]) -> Callable[[Class], Class]:
    """Gives a layer its class of cell, and that cell's arguments as attributes, as Keras does."""

    def decorate(cls: Class) -> Class:
        cls._cell_class = cell  # type: ignore[attr-defined]
        for name in cell._arguments():
            setattr(cls, name, _of_the_cell(name))
        return cls

    return decorate


# Not a subclass of keras.layers.LSTM or GRU: Bidirectional would run those with no norm.
class SequenceLayer(NativeLayer, Quantizable, wide_state.UncastState, keras.layers.RNN):
    _part, _state_argument = "sequence", "initial_state"
    _cell_class: type[CellBase]

    def __init__(self, use_cudnn: Any, max_gradient_growth: Any, **kwargs: Any) -> None:
        if use_cudnn not in ("auto", True, False):
            raise ValueError(f"use_cudnn must be 'auto', True or False, got {use_cudnn!r}")
        cell = self._cell_class(
            **{name: kwargs.pop(name) for name in self._cell_class._arguments()},
            implementation=kwargs.pop("implementation", 2),
            dtype=kwargs.get("dtype"),
            trainable=kwargs.get("trainable", True),
            name="cell",
        )
        super().__init__(cell, **kwargs)
        self._is_quantized = bool(self.quantization_mode)
        self.input_spec = keras.InputSpec(ndim=3)
        self.max_gradient_growth = scalars.check_growth("max_gradient_growth", max_gradient_growth)
        if isinstance(self.max_gradient_growth, float) and (
            self.unroll or fused_loop.has_its_own_loop(self)
        ):
            raise ValueError(
                f"max_gradient_growth={max_gradient_growth!r} cannot apply to the loop over the "
                "cell that unroll=True, or a subclass's inner_loop, asks for"
            )
        recurrence.prepare(self)

    def _encode(self) -> None:
        if not self.cell.built:
            raise ValueError(f"{self.name} must be built to be quantised")
        self.cell.quantize("int8")
        if keras.backend.backend() == "torch":
            self._track_variables()  # Its `state_dict` would still hold the old matrices.

    def build(self, sequences_shape: Any, initial_state_shape: Any = None) -> None:
        super().build(sequences_shape, initial_state_shape)
        recurrence.prepare(self)

    def compute_mask(self, sequences: Any, mask: Any) -> Any:
        return recurrence.in_the_outputs_order(self, super().compute_mask(sequences, mask))

    def call(
        self,
        sequences: Tensor,
        initial_state: Any = None,
        mask: Any = None,
        training: Any = False,
        reset: Tensor = None,
    ) -> Any:
        if reset is not None and fused_loop.has_its_own_loop(self):
            raise ValueError(f"reset cannot apply to the inner_loop of {type(self).__name__}")
        # Keras' loop has no resets.
        cells = [self.cell] if reset is not None or fused_loop.may_fuse(self, [self.cell]) else []
        x = as_float(self, sequences)
        return recurrence.call(self, cells, x, initial_state, mask, training, reset)

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        outputs = super().compute_output_spec(*args, **kwargs)
        if not (self.return_state and wide_state.applies(self)):
            return outputs
        return *outputs[:-1], keras.KerasTensor(outputs[-1].shape, "float32")

    def get_config(self) -> dict[str, Any]:
        config, cell = super().get_config(), self.cell.get_config()
        del config["cell"]
        if self.cell._is_int8:  # It may have been quantised alone.
            config["dtype"] = cell["dtype"]
        config["activity_regularizer"] = keras.regularizers.serialize(self.activity_regularizer)
        config["max_gradient_growth"] = self.max_gradient_growth
        return {**config, **{name: cell[name] for name in self._cell_class._arguments()}}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        return cls(**_migrations.cell_config(config))
