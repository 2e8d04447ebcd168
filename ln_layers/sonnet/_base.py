import functools
from typing import Any, TypeAlias

import sonnet as snt
import tensorflow as tf

from ln_layers import _migrations
from ln_layers._backends import tensorflow as xp
from ln_layers._functions import arguments, forms, noise, recurrent, settings
from ln_layers._tables import KINDS
from ln_layers._types import CellOptions, wide

Initializer: TypeAlias = snt.initializers.Initializer | None

# The variable that holds each of the kernels' parameters.
_VARIABLES = {
    "input_gamma": "scale_i",
    "recurrent_gamma": "scale_h",
    "gate_gamma": "scale_g",
    "bias": "b",
    "state_gamma": "scale_c",
    "state_beta": "offset_c",
}


class _GlorotUniform(snt.initializers.Initializer):
    """Sonnet's own VarianceScaling fails for float64 inside a tf.function."""

    def __call__(self, shape: list[int], dtype: tf.DType) -> tf.Tensor:
        limit = (6 / sum(shape)) ** 0.5
        return tf.random.uniform(shape, -limit, limit, dtype)


class Base(_migrations.OffsetInCheckpoints, snt.Module):
    """The variables, which a core and its unrolled twin name alike and so share checkpoints."""

    _family: str
    _OFFSET = "x_offset"
    # Only the LSTM sets these.
    _normalize_carry = True
    _cell_clip: float | None = None
    _projection_units: int | None = None

    def __init__(
        self,
        hidden_size: int,
        w_i_init: Initializer = None,
        w_h_init: Initializer = None,
        b_init: Initializer = None,
        dtype: tf.DType = tf.float32,
        name: str | None = None,
        *,
        scale_init: Initializer = None,
        eps: float = 1e-3,
        normalize_input: bool = True,
        zoneout: float = 0.0,
        dropconnect: float = 0.0,
        input_offset: bool | str = "fixed",
        norm_placement: str = "products",
        max_gradient_growth: float | str | None = "auto",
        seed: int | None = None,
    ) -> None:
        super().__init__(name=name)
        initializers = snt.initializers
        self._kind = forms.kind_of(self._family, norm_placement, normalize_input)
        self._hidden_size = arguments.check_size("hidden_size", hidden_size)
        self._w_i_init = w_i_init or _GlorotUniform()
        self._w_h_init = w_h_init or initializers.Orthogonal()
        self._b_init = b_init or initializers.RandomNormal(stddev=settings.OFFSET_STDDEV)
        self._scale_init = scale_init
        self._dtype = tf.as_dtype(dtype)
        self._eps = arguments.check_epsilon(eps, "eps")
        self._normalize_input = bool(normalize_input)
        self._zoneout = arguments.check_rate("zoneout", zoneout)
        self._dropconnect = arguments.check_rate("dropconnect", dropconnect)
        self._input_offset = arguments.check_offset(input_offset)
        self._max_gradient_growth = arguments.check_growth(max_gradient_growth)
        self._seed = seed
        if isinstance(self._max_gradient_growth, float) and isinstance(self, snt.RNNCore):
            raise ValueError(
                f"max_gradient_growth={max_gradient_growth!r} needs the whole sequence, which a "
                f"core does not see. Use Unrolled{type(self).__name__}"
            )
        settings.warn_of_units(self._kind, "hidden_size", hidden_size)
        settings.warn_of_epsilon("eps", self._eps, self._dtype.name)
        if dropconnect:
            # A core is not told where a sequence starts, so it keeps what its mask is drawn from.
            first = tf.random.uniform([], maxval=2**31, dtype=tf.int64) if seed is None else seed
            self.dropconnect_seed = tf.Variable(
                tf.stack([tf.cast(first, tf.int64), 0]),
                trainable=False,
                name="dropconnect_seed",
                synchronization=tf.VariableSynchronization.ON_READ,
                aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
            )

    def _draw(self, initializer: Any, *shape: int) -> tf.Tensor:
        """Variables are at least float32, whatever the dtype of the inputs and the state."""
        return initializer(list(shape), tf.as_dtype(wide(self._dtype.name)))

    def _create_offsets(self, *bias_shape: int) -> None:
        raise NotImplementedError

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return KINDS[self._kind].parameter_shapes(self._hidden_size, self._normalize_input)

    def _widths(self) -> list[int]:
        """Of each tensor of the state."""
        return KINDS[self._kind].state_widths(self._hidden_size, self._projection_units)

    def _initialize(self, inputs: tf.Tensor) -> None:
        features, gates = inputs.shape[-1], KINDS[self._kind].gates * self._hidden_size
        if features is None:
            raise ValueError(f"the last axis of inputs must be known, got shape {inputs.shape}")
        self.w_i = tf.Variable(self._draw(self._w_i_init, features, gates), name="w_i")
        self.w_h = tf.Variable(self._draw(self._w_h_init, self._widths()[0], gates), name="w_h")
        if self._projection_units:
            values = self._draw(self._w_i_init, self._hidden_size, self._projection_units)
            self.w_p = tf.Variable(values, name="w_p")
        for param, shape in self._shapes().items():
            if param.endswith("gamma"):
                initial = snt.initializers.Constant(settings.initial_gamma(param))
                values = self._draw(self._scale_init or initial, *shape)
                setattr(self, _VARIABLES[param], tf.Variable(values, name=_VARIABLES[param]))
        self._create_offsets(*self._shapes()["bias"])
        if self._has_offset():
            values = settings.input_offset(self._kind, features, self._hidden_size)
            values *= not self._was_restored()
            # Sonnet lists variables by name, and this one must come last.
            self.x_offset = tf.Variable(
                tf.cast(values, self.w_i.dtype), self._input_offset is True, name="x_offset"
            )

    def _has_offset(self) -> bool:
        return settings.has_offset(self._input_offset, self._normalize_input)

    def _offset_variable(self) -> tf.Variable | None:
        return getattr(self, "x_offset", None)

    @snt.no_name_scope
    def _lookup_dependency(self, name: str, *args: Any) -> Any:
        """A restore asks for each name that it holds, and would pass over one that we lack."""
        if (name == "scale_i" and not self._normalize_input) or (
            name == "x_offset" and not self._has_offset()
        ):
            raise ValueError(
                f"the checkpoint holds {name}, which a module with normalize_input="
                f"{self._normalize_input} and input_offset={self._input_offset!r} lacks"
            )
        return super()._lookup_dependency(name, *args)

    @snt.no_name_scope
    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(_migrations.sonnet_state(state, self._family))

    def _prepare(self, inputs: Any, is_training: Any) -> tuple[recurrent.CellWeights, Any, Any]:
        """The cell, the inputs and the noise."""
        inputs = arguments.float_tensor(xp, "inputs", inputs)
        if inputs.dtype != self._dtype:
            raise TypeError(f"inputs must be {self._dtype.name}, got {inputs.dtype.name}")
        for name, rate in (("zoneout", self._zoneout), ("dropconnect", self._dropconnect)):
            if rate and is_training is None:
                raise ValueError(f"is_training must be given, since {name} is {rate}")
        if not hasattr(self, "b"):  # Not snt.once, which starts afresh in a process that unpickles.
            self._initialize(inputs)
        cell = recurrent.CellWeights(
            CellOptions(
                self._kind,
                self._eps,
                self._normalize_input,
                self._normalize_carry,
                self._cell_clip or 0.0,
            ),
            self.w_i,
            self.w_h,
            {name: [getattr(self, _VARIABLES[name])] for name in self._shapes()},
            self._offset_variable(),
            getattr(self, "w_p", None),
        )
        return cell, inputs, self._noise(inputs, is_training)

    def _noise(self, x: tf.Tensor, is_training: Any) -> noise.Noise:
        def mask() -> tf.Tensor:
            uniform = functools.partial(tf.random.stateless_uniform, seed=self.dropconnect_seed)
            return noise.drop_mask(xp, self._dropconnect, list(self.w_h.shape), uniform)

        fresh = functools.partial(tf.random.uniform, seed=self._seed)
        return noise.Noise(
            dropconnect=noise.in_training(xp, is_training, x, mask, 1.0)
            if self._dropconnect
            else None,
            zoneout=noise.zoneout_weights(
                xp, self._zoneout, is_training, x, self._widths()[0], fresh
            ),
        )

    def reset_dropconnect_mask(self) -> None:
        """Draws a new one. A core needs this if a sequence does not start at `initial_state`."""
        if self._dropconnect:
            self.dropconnect_seed.assign(self.dropconnect_seed + tf.constant([0, 1], tf.int64))

    def _state(self, tensors: list[tf.Tensor]) -> Any:
        return tensors[0]

    def initial_state(self, batch_size: Any) -> Any:
        """A state of zeros."""
        return self._state([tf.zeros([batch_size, n], self._dtype) for n in self._widths()])
