from typing import Any

import numpy as np
import sonnet as snt
import tensorflow as tf

from ln_layers._backends import tensorflow as xp
from ln_layers._functions import arguments
from ln_layers._functions.norm import Axis, layer_norm
from ln_layers._spec.types import wide


def _broadcast_layer_norm(x: Any, scale: Any, offset: Any, axis: Axis, epsilon: Any) -> tf.Tensor:
    """`layer_norm` with a scale and offset of any shape that broadcasts against `x`.

    Those that span exactly the normalised axes are fused, and others are applied afterwards.
    """
    if tf.is_tensor(epsilon) or isinstance(epsilon, np.ndarray):  # Sonnet allows these.
        if (value := tf.get_static_value(epsilon)) is None:
            raise TypeError(f"eps must be a constant, got {epsilon!r}")
        epsilon = float(value)
    axes = arguments.check_axes(axis, x.shape.rank)
    spanning = [size if a in axes else 1 for a, size in enumerate(x.shape)]
    scale, offset = (
        None if value is None else arguments.cast(xp, name, value, wide(x.dtype.name), x)
        for name, value in (("scale", scale), ("offset", offset))
    )

    def fits(value: tf.Tensor) -> bool:
        known = value.shape.is_fully_defined()
        return known and [1] * (x.shape.rank - value.shape.rank) + list(value.shape) == spanning

    if all(value is None or fits(value) for value in (scale, offset)):
        sizes = [x.shape[a] for a in axes]
        gamma, beta = (None if v is None else tf.reshape(v, sizes) for v in (scale, offset))
        return layer_norm(x, gamma, beta, axes, epsilon)
    y = layer_norm(x, axis=axes, epsilon=epsilon)
    if scale is not None:
        y *= tf.cast(scale, x.dtype)
    return y if offset is None else y + tf.cast(offset, x.dtype)


class LayerNorm(snt.LayerNorm):
    """`snt.LayerNorm` on the fused op: the same arguments, variables and numbers.

        y = scale * (x - mean) / sqrt(variance + eps) + offset

    The scale and offset are per channel, whatever the axes, or are given at call time. Those that
    do not span just the normalised axes are applied after the fused op. `eps` must be a constant.

    >>> norm = LayerNorm(-1, create_scale=True, create_offset=True, eps=0.0)
    >>> norm(tf.constant([[1.0, 3.0]])).numpy()
    array([[-1.,  1.]], dtype=float32)
    """

    @tf.autograph.experimental.do_not_convert
    def __call__(self, inputs: Any, scale: Any = None, offset: Any = None) -> tf.Tensor:
        if not isinstance(inputs, tf.RaggedTensor):
            inputs = arguments.float_tensor(xp, "inputs", inputs)
        if self._rank is None:  # snt.once alone would start afresh in a process that unpickles.
            self._initialize(inputs)
        if inputs.shape.rank != self._rank:
            raise ValueError(
                f"inputs must keep the rank of the first call, {self._rank}, got {inputs.shape}"
            )
        parameters = []
        for name, given, own in (("scale", scale, self.scale), ("offset", offset, self.offset)):
            if given is not None and own is not None:
                raise ValueError(f"`{name}` was passed to a module made with create_{name}=True")
            parameters.append(own if given is None else given)
        scale, offset = parameters
        return _broadcast_layer_norm(inputs, scale, offset, self._axis, self._eps)
