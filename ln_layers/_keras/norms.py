"""Drop-in replacements for Keras' normalisation layers."""

import functools
import math
import warnings
from typing import Any

import keras

from ln_layers import _backends
from ln_layers._functions import arguments
from ln_layers._functions.norm import Axis, add_layer_norm, is_ragged, layer_norm, rms_norm
from ln_layers._keras.base import NativeLayer, as_float, public
from ln_layers._spec import scalars
from ln_layers._spec.types import Tensor


class _Norm(NativeLayer):
    _part = "norm"
    axis: Any
    supports_masking: bool  # `convert` turns it off to match a stock layer, so it is saved.

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()  # type: ignore[misc]
        # Otherwise the config is the stock layer's, and either class can be made from it.
        return config if self.supports_masking else {**config, "supports_masking": False}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        config = dict(config)
        supports_masking = config.pop("supports_masking", True)
        layer = cls(**config)
        layer.supports_masking = supports_masking
        return layer

    def load_own_variables(self, store: Any) -> None:
        if self.weights and not store.keys():  # type: ignore[attr-defined]
            raise ValueError(
                f"The file has no weights for {self}. A .weights.h5 file finds layers by their "
                "class names. If a model with Keras' own norms wrote it, load it into that model, "
                "and then call ln_layers.convert(model, inplace=True)."
            )
        super().load_own_variables(store)  # type: ignore[misc]

    def _axes_of(self, x: Tensor) -> tuple[Tensor, Axis]:
        """`build` counts the axes from the front, which says nothing if the rank is unknown."""
        xp = _backends.of_keras()
        if is_ragged(x) or xp.shape(x) is not None:
            return x, self.axis
        shape = self.get_build_config()["input_shape"]  # type: ignore[attr-defined]
        rank = len(shape[0] if isinstance(shape[0], list | tuple) else shape)
        axes = arguments.check_axes(self.axis, rank)
        if axes[0] + len(axes) == rank:
            return x, [a - rank for a in axes]
        x.set_shape([None] * rank)  # Only TensorFlow has tensors of unknown rank.
        return x, axes

    def _warn_of_width(self, shape: Any) -> None:
        sizes = [shape[a] for a in arguments.check_axes(self.axis, len(shape))]
        if None not in sizes and math.prod(sizes) == 1:
            warnings.warn(
                f"axis={self.axis!r} spans one value of an input with shape {tuple(shape)}, so the "
                "norm's output ignores its input.",
                stacklevel=2,
            )


@public
class FusedLayerNorm(_Norm, keras.layers.LayerNormalization):
    """`keras.layers.LayerNormalization` in one native op: the same arguments, weights and numbers.

        y = gamma * (x - mean) / sqrt(variance + epsilon) + beta

    Keras' deprecated `rms_scaling=True` is accepted, and runs on Keras' own ops.

    A `.weights.h5` file finds layers by their class names. So load a stock model's file into the
    stock model, and then call `ln_layers.convert(model, inplace=True)`.

    >>> keras.ops.convert_to_numpy(FusedLayerNorm(epsilon=0.0)(np.float32([[1, 3]])))
    array([[-1.,  1.]], dtype=float32)
    """

    def __init__(self, axis: Axis = -1, epsilon: float = 1e-3, *args: Any, **kwargs: Any) -> None:
        super().__init__(axis, scalars.check_epsilon(epsilon), *args, **kwargs)

    def build(self, input_shape: Any) -> None:
        self._warn_of_width(input_shape)
        super().build(input_shape)

    def call(self, inputs: Any) -> Tensor:
        inputs = as_float(self, inputs)
        if self.rms_scaling:  # Deprecated, and not RMS norm, so it has no kernel.
            return super().call(inputs)
        x, axis = self._axes_of(inputs)
        y = layer_norm(x, self.gamma, self.beta, axis, self.epsilon)
        return _backends.of_keras().cast(y, self.compute_dtype)


@public
class FusedRMSNorm(_Norm, keras.layers.RMSNormalization):
    """`keras.layers.RMSNormalization` in one native op. Unlike that, it passes masks on.

        y = scale * x / sqrt(mean(x²) + epsilon)

    >>> keras.ops.convert_to_numpy(FusedRMSNorm(epsilon=0.0)(np.float32([[-2, 2]])))
    array([[-1.,  1.]], dtype=float32)
    """

    def __init__(self, axis: Axis = -1, epsilon: float = 1e-6, **kwargs: Any) -> None:
        super().__init__(axis=axis, epsilon=scalars.check_epsilon(epsilon), **kwargs)
        self.supports_masking = True

    def build(self, input_shape: Any) -> None:
        shape = [input_shape[a] for a in arguments.check_axes(self.axis, len(input_shape))]
        self.scale = self.add_weight(name="scale", shape=shape, initializer="ones", autocast=False)

    def call(self, x: Any) -> Tensor:
        x, axis = self._axes_of(as_float(self, x))
        return rms_norm(x, self.scale, axis, self.epsilon)


@public
class FusedAddLayerNorm(_Norm, keras.layers.LayerNormalization):
    """`Add` and then `FusedLayerNorm`, in one pass over memory.

    It is called on `[x, residual]`, which have one shape, and takes `FusedLayerNorm`'s arguments.
    With `return_sum=True` it returns `(normalised, x + residual)`, as a pre-norm block needs.

    >>> x = np.float32([[1, 2]])
    >>> keras.ops.convert_to_numpy(FusedAddLayerNorm(epsilon=0.0)([x, x]))
    array([[-1.,  1.]], dtype=float32)
    """

    def __init__(
        self,
        axis: Axis = -1,
        epsilon: float = 1e-3,
        *args: Any,
        return_sum: bool = False,
        **kwargs: Any,
    ) -> None:
        if kwargs.get("rms_scaling"):
            raise ValueError("FusedAddLayerNorm does not take the deprecated rms_scaling=True")
        super().__init__(axis, scalars.check_epsilon(epsilon), *args, **kwargs)
        self.return_sum = return_sum
        self.autocast = True  # As Add does.

    @staticmethod
    def _common_shape(shapes: Any) -> tuple[int | None, ...]:
        if len(shapes) != 2 or not all(isinstance(shape, list | tuple) for shape in shapes):
            raise ValueError(f"inputs must be the pair [x, residual], got the shape {shapes}")
        x, residual = map(tuple, shapes)
        if not arguments.compatible(x, residual):
            raise ValueError(f"x and residual must have one shape, got {x} and {residual}")
        return tuple(m if n is None else n for m, n in zip(x, residual, strict=True))

    def build(self, input_shape: Any) -> None:
        shape = self._common_shape(input_shape)
        self._warn_of_width(shape)
        super().build(shape)

    def call(self, inputs: Any) -> Any:
        if not isinstance(inputs, list | tuple) or len(inputs) != 2:
            raise ValueError(f"inputs must be the pair [x, residual], got {inputs!r}")
        x, residual = (as_float(self, part) for part in inputs)
        x, axis = self._axes_of(x)
        y, total = add_layer_norm(
            x, residual, self.gamma, self.beta, axis, self.epsilon, self.return_sum
        )
        return (y, total) if self.return_sum else y

    def compute_output_shape(self, input_shape: Any) -> Any:
        shape = self._common_shape(input_shape)
        return (shape, shape) if self.return_sum else shape

    def compute_mask(self, inputs: Any, previous_mask: Any) -> Any:
        # As for Add: a position is masked only if it is masked in both inputs.
        masks = keras.tree.flatten(previous_mask)
        if any(mask is None for mask in masks):
            return None
        mask = functools.reduce(keras.ops.logical_or, masks)
        return (mask, mask) if self.return_sum else mask

    def get_config(self) -> dict[str, Any]:
        config = {**super().get_config(), "return_sum": self.return_sum}
        del config["rms_scaling"]
        return config
