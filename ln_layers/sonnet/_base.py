"""The variables of a recurrent module, which a core and its unrolled twin name alike."""

import functools
from collections.abc import Iterator
from typing import Any, TypeAlias

import sonnet as snt
import tensorflow as tf

from ln_layers import _migrations
from ln_layers._backends import tensorflow as xp
from ln_layers._functions import arguments, noise, recurrent
from ln_layers._spec import MATRICES, CellSpec, initial, with_options
from ln_layers._spec.types import state_dtypes, wide
from ln_layers._weights.fixed import FixedWeights

Initializer: TypeAlias = snt.initializers.Initializer | None

_NAMES = {"units": "hidden_size", "norm_epsilon": "eps"}
# Each role's variable. Sonnet lists them by name, and the two untrained ones must come last.
_VARIABLES = {
    "kernel": "w_i",
    "recurrent_kernel": "w_h",
    "projection_kernel": "w_p",
    "input_gamma": "scale_i",
    "recurrent_gamma": "scale_h",
    "gate_gamma": "scale_g",
    "bias": "b",
    "state_gamma": "scale_c",
    "state_beta": "offset_c",
    "input_offset": "x_offset",
    "carry": "z_carry",
}


class _GlorotUniform(snt.initializers.Initializer):
    """Sonnet's own VarianceScaling fails for float64 inside a tf.function."""

    def __call__(self, shape: list[int], dtype: tf.DType) -> tf.Tensor:
        limit = (6 / sum(shape)) ** 0.5
        return tf.random.uniform(shape, -limit, limit, dtype)


@with_options(_NAMES, but=("use_bias", "dropout", "recurrent_dropout", "dropconnect"))
class Base(FixedWeights, snt.Module):
    _family: str
    _ATTRIBUTES = {role: _VARIABLES[role] for role in ("input_offset", "carry")}  # noqa: RUF012

    def __init__(self, **given: Any) -> None:
        super().__init__(name=given["name"])
        self._spec = spec = CellSpec.of(self._family, given, _NAMES)
        if isinstance(self, snt.RNNCore):
            spec.refuse_a_guard(f"Unrolled{type(self).__name__}")
        self._require_hooks()
        self._w_i_init = given["w_i_init"]
        self._w_h_init = given["w_h_init"] or snt.initializers.Orthogonal()
        self._b_init, self._forget_bias = given["b_init"], given.get("forget_bias")
        self._scale_init, self._offset_init = given["scale_init"], given.get("offset_init")
        self._dtype, self._seed = tf.as_dtype(given["dtype"]), given["seed"]
        spec.warn(self._dtype.name, _NAMES)
        if spec.dropconnect:
            # A core is not told where a sequence starts, so it keeps what its mask is drawn from.
            seed = self._seed
            first = tf.random.uniform([], maxval=2**31, dtype=tf.int64) if seed is None else seed
            self.dropconnect_seed = tf.Variable(
                tf.stack([tf.cast(first, tf.int64), 0]),
                trainable=False,
                name="dropconnect_seed",
                synchronization=tf.VariableSynchronization.ON_READ,
                aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
            )

    def _draw(self, role: str, features: int) -> tf.Tensor:
        """Variables are at least float32, whatever the dtype of the inputs and the state."""
        shape, dtype = list(self._spec.shapes(features)[role]), tf.as_dtype(wide(self._dtype.name))
        chosen = self._b_init, self._forget_bias, self._scale_init, self._offset_init
        custom = any(each is not None for each in chosen)
        if role in MATRICES:
            if draw := self._w_h_init if role == "recurrent_kernel" else self._w_i_init:
                return draw(shape, dtype)
            scale = initial.matrix_scale(self._spec, role, features, custom)
            return scale * _GlorotUniform()(shape, dtype)
        if role in self._ATTRIBUTES:
            return tf.constant(self._initial_value(role, features), dtype)
        given = {"bias": self._b_init, "state_beta": self._offset_init}.get(role, self._scale_init)
        mean, deviation = initial.of(self._spec, role, features, custom)
        values = given(shape, dtype) if given else tf.random.normal(shape, 0, deviation, dtype)
        if (role, self._family) == ("bias", "lstm") and (given or self._forget_bias is not None):
            i, f, g, q = tf.split(values, 4)
            forget_bias = 1.0 if self._forget_bias is None else self._forget_bias
            return tf.concat([i, f + forget_bias, g, q], 0)
        return values if given else values + tf.constant(mean, dtype)

    def _initialize(self, inputs: tf.Tensor) -> None:
        if (features := inputs.shape[-1]) is None:
            raise ValueError(f"the last axis of inputs must be known, got shape {inputs.shape}")
        for role in self._spec.shapes(features):
            values, name = self._draw(role, features), _VARIABLES[role]
            setattr(self, name, tf.Variable(values, self._spec.is_trained(role), name=name))

    @snt.no_name_scope
    def _variable(self, role: str) -> tf.Variable | None:
        return getattr(self, _VARIABLES[role], None)

    @snt.no_name_scope
    def _foreign_names(self) -> Iterator[tuple[str, str]]:
        spec = self._spec
        settings = {
            "input_gamma": f"normalize_input={spec.normalize_input}",
            "input_offset": f"input_offset={spec.input_offset!r}",
            "projection_kernel": "no projection",
        }
        for role in _VARIABLES.keys() - spec.shapes(1).keys() - {"carry"}:
            placement = f"norm_placement={spec.norm_placement!r}"
            shared = role == "input_gamma" and spec.normalize_input
            yield _VARIABLES[role], placement if shared else settings.get(role, placement)

    @snt.no_name_scope
    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(_migrations.sonnet_state(state, self._family))

    def _prepare(self, inputs: Any, is_training: Any) -> tuple[recurrent.Cell, Any, Any]:
        """The cell, the inputs and the noise."""
        inputs = arguments.float_tensor(xp, "inputs", inputs)
        if inputs.dtype != self._dtype:
            raise TypeError(f"inputs must be {self._dtype.name}, got {inputs.dtype.name}")
        for name in "zoneout", "dropconnect":
            if (rate := getattr(self._spec, name)) and is_training is None:
                raise ValueError(f"is_training must be given, since {name} is {rate}")
        if not hasattr(self, "b"):  # Not snt.once, which starts afresh in a process that unpickles.
            self._initialize(inputs)
        return self._cell(), inputs, self._noise(inputs, is_training)

    @snt.no_name_scope
    def _cell(self) -> recurrent.Cell:
        return recurrent.Cell(self._spec, {role: self._variable(role) for role in _VARIABLES})

    def _noise(self, x: tf.Tensor, is_training: Any) -> noise.Noise:
        def mask() -> tf.Tensor:
            uniform = functools.partial(tf.random.stateless_uniform, seed=self.dropconnect_seed)
            return noise.drop_mask(xp, self._spec.dropconnect, list(self.w_h.shape), uniform)

        fresh = functools.partial(tf.random.uniform, seed=self._seed)
        return noise.Noise(
            dropconnect=noise.in_training(xp, is_training, x, mask, 1.0)
            if self._spec.dropconnect
            else None,
            zoneout=noise.zoneout_weights(
                xp, self._spec.zoneout, is_training, x, self._spec.state_widths[0], fresh
            ),
        )

    def reset_dropconnect_mask(self) -> None:
        """Draws a new one. A core needs this if a sequence does not start at `initial_state`."""
        if self._spec.dropconnect:
            self.dropconnect_seed.assign(self.dropconnect_seed + tf.constant([0, 1], tf.int64))

    def _state(self, tensors: list[tf.Tensor]) -> Any:
        return tensors[0]

    def initial_state(self, batch_size: Any) -> Any:
        """A state of zeros."""
        pairs = zip(self._spec.state_widths, state_dtypes(self._dtype.name), strict=False)
        return self._state([tf.zeros([batch_size, width], dtype) for width, dtype in pairs])
