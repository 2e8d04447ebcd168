"""What the sequence layers add to `keras.layers.RNN`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras

from ln_layers import _backends, _migrations
from ln_layers._functions import recurrent
from ln_layers._keras import fused_loop, wide_state
from ln_layers._keras.base import Class, NativeLayer, as_float, attached_mask
from ln_layers._keras.cell_base import CellBase
from ln_layers._keras.quantizing import Quantizable
from ln_layers._spec import OPTIONS, scalars
from ln_layers._spec.types import Tensor
from ln_layers._standard.sequence import without_masked_steps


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


class _MaskAndReset(NamedTuple):
    """`RNN.call` hands its mask to `inner_loop` unread, and nothing else."""

    mask: Tensor
    reset: Tensor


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
        if self.unroll and isinstance(self.max_gradient_growth, float):
            raise ValueError(
                f"max_gradient_growth={max_gradient_growth!r} cannot apply to the loop over the "
                "cell that unroll=True asks for"
            )

    def _encode(self) -> None:
        if not self.cell.built:
            raise ValueError(f"{self.name} must be built to be quantised")
        self.cell.quantize("int8")
        if keras.backend.backend() == "torch":
            self._track_variables()  # Its `state_dict` would still hold the old matrices.

    def _maybe_config_dropout_masks(self, *_: Any) -> None:
        """Keras would draw them even outside training. Both loops draw their own."""

    def call(
        self,
        sequences: Tensor,
        initial_state: Any = None,
        mask: Any = None,
        training: Any = False,
        reset: Tensor = None,
    ) -> Any:
        mask = keras.tree.flatten(attached_mask(sequences, mask))[0]
        flags = mask if reset is None else _MaskAndReset(mask, reset)
        return super().call(as_float(self, sequences), initial_state, flags, training)

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        outputs = super().compute_output_spec(*args, **kwargs)
        if not (self.return_state and wide_state.applies(self)):
            return outputs
        return *outputs[:-1], keras.KerasTensor(outputs[-1].shape, "float32")

    def inner_loop(
        self, sequences: Tensor, initial_state: Any, mask: Any, training: Any = False
    ) -> tuple[Any, Any, Any]:
        xp = _backends.of_keras()
        mask, reset = mask if isinstance(mask, _MaskAndReset) else (mask, None)
        x = xp.cast(sequences, self.cell.compute_dtype)
        if fused_loop.unrolls(self, [self.cell]) and reset is None:  # Keras' loop has no resets.
            mask = recurrent.step_flags(xp, "mask", mask, x)
            x = without_masked_steps(xp, x, mask)
            return super().inner_loop(x, initial_state, mask, training)
        return fused_loop.run(self, [self.cell], x, initial_state, mask, training, reset)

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
