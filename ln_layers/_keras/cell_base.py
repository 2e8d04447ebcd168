"""What the cells add to Keras' own, from which they inherit their arguments."""

import inspect
from typing import Any

import keras

from ln_layers import _backends, _migrations
from ln_layers._functions import arguments, forms, recurrent, settings
from ln_layers._keras.base import NativeLayer, as_float
from ln_layers._keras.cell_noise import CellNoise, Draws
from ln_layers._keras.cell_parts import Absent, InputOffset
from ln_layers._keras.norms import FusedLayerNorm
from ln_layers._tables import KINDS
from ln_layers._types import CellOptions, Tensor


def stable_offsets() -> keras.Initializer:
    return keras.initializers.RandomNormal(stddev=settings.OFFSET_STDDEV)


class CellBase(NativeLayer, CellNoise, _migrations.OffsetInCheckpoints, keras.layers.Layer):
    _part = "step"
    _OFFSET = "kernel_offset"
    _family: str

    def __init__(
        self,
        *,
        dropout: float,
        recurrent_dropout: float,
        norm_gamma_initializer: Any,
        norm_beta_initializer: Any,
        norm_epsilon: float,
        normalize_input: bool,
        zoneout: float,
        dropconnect: float,
        input_offset: bool | str,
        norm_placement: str,
        normalize_carry: bool = True,
        cell_clip: float | None = None,
        projection_units: int | None = None,
        **kwargs: Any,
    ) -> None:
        if (growth := kwargs.pop("max_gradient_growth", None)) not in (None, "auto"):
            raise ValueError(
                f"max_gradient_growth={growth!r} needs the whole sequence, which a cell does not "
                "see. Use LayerNormLSTM or LayerNormGRU"
            )
        super().__init__(
            dropout=arguments.check_rate("dropout", dropout),
            recurrent_dropout=arguments.check_rate("recurrent_dropout", recurrent_dropout),
            **kwargs,
        )
        self._draws = Draws()
        self._kind = forms.kind_of(self._family, norm_placement, normalize_input)
        self.norm_placement = norm_placement
        self.norm_gamma_initializer = keras.initializers.get(norm_gamma_initializer)
        self.norm_beta_initializer = keras.initializers.get(norm_beta_initializer)
        self.norm_epsilon = arguments.check_epsilon(norm_epsilon, "norm_epsilon")
        self.normalize_input = bool(normalize_input)
        self.normalize_carry = forms.check_carry(self._family, normalize_carry)
        self.cell_clip = forms.check_clip(self._family, cell_clip, normalize_carry)
        self.projection_units = forms.check_projection(self._family, projection_units)
        if self.projection_units:
            self.output_size = self.projection_units
            self.state_size = [self.projection_units, self.units]
        self.zoneout = arguments.check_rate("zoneout", zoneout)
        self.dropconnect = arguments.check_rate("dropconnect", dropconnect)
        self.input_offset = arguments.check_offset(input_offset)
        settings.warn_of_units(self._kind, "units", self.units)
        settings.warn_of_epsilon("norm_epsilon", self.norm_epsilon, self.compute_dtype)
        # In the order of their weights.
        for name, gamma in self._gate_norms().items():
            setattr(self, name, self._make_norm(name, settings.initial_gamma(gamma)))
        if not normalize_input:
            self.kernel_norm = Absent("normalize_input=False", name="kernel_norm")
        if KINDS[self._kind].state_norm:
            self.state_norm = self._make_norm("state_norm")
        self.kernel_offset = (
            InputOffset(self.input_offset is True, **self._sublayer_arguments("kernel_offset"))
            if self._has_offset()
            else Absent(f"input_offset={self.input_offset!r}", name="kernel_offset")
        )

    def _gate_norms(self) -> dict[str, str]:
        """The sublayer that holds each gamma before the gates."""
        if self.norm_placement != "products":  # Under its own name, so no other form's file loads.
            return {f"{self.norm_placement}_norm": "gate_gamma"}
        norms = {"kernel_norm": "input_gamma"} if self.normalize_input else {}
        return norms | {"recurrent_norm": "recurrent_gamma"}

    def _has_offset(self) -> bool:
        return settings.has_offset(self.input_offset, self.normalize_input)

    def _offset_variable(self) -> Any:
        return getattr(self.kernel_offset, "offset", None)

    def _sublayer_arguments(self, name: str) -> dict[str, Any]:
        return {"dtype": self.dtype_policy, "trainable": self.trainable, "name": name}

    def _make_norm(self, name: str, gamma: float = 1.0) -> FusedLayerNorm:
        """These sublayers only hold weights, in the places where Addons' files have them."""
        return FusedLayerNorm(
            epsilon=self.norm_epsilon,
            center=self._family == "lstm",  # Otherwise the bias serves as the betas.
            gamma_initializer=self.norm_gamma_initializer or keras.initializers.Constant(gamma),
            beta_initializer=self.norm_beta_initializer or stable_offsets(),
            **self._sublayer_arguments(name),
        )

    def _build_with_bias(self, input_shape: Any, bias_initializer: Any) -> None:
        if len(input_shape) != 2 or input_shape[1] is None:
            raise ValueError(f"a step's inputs must be [batch, features], got {tuple(input_shape)}")
        features, kind = input_shape[1], KINDS[self._kind]
        gates, bias_shape = kind.gates * self.units, kind.parameter_shapes(self.units, True)["bias"]

        def weight(name: str, prefix: str, shape: tuple, initializer: Any) -> keras.Variable:
            return self.add_weight(
                name=name,
                shape=shape,
                initializer=initializer,
                regularizer=getattr(self, f"{prefix}_regularizer"),
                constraint=getattr(self, f"{prefix}_constraint"),
                autocast=False,
            )

        self.kernel = weight("kernel", "kernel", (features, gates), self.kernel_initializer)
        self.recurrent_kernel = weight(
            "recurrent_kernel", "recurrent", (self.output_size, gates), self.recurrent_initializer
        )
        self.bias = weight("bias", "bias", bias_shape, bias_initializer) if self.use_bias else None
        self.projection_kernel = None
        if self.projection_units:
            shape = self.units, self.projection_units
            self.projection_kernel = weight(
                "projection_kernel", "kernel", shape, self.kernel_initializer
            )
        for name in self._gate_norms():
            getattr(self, name).build((None, gates))
        if self._has_offset():
            initial = settings.input_offset(self._kind, features, self.units)
            self.kernel_offset.initial = initial * (not self._was_restored())
            self.kernel_offset.build((None, gates))
        if kind.state_norm:
            self.state_norm.build((None, self.units))

    def _cell_weights(self) -> recurrent.CellWeights:
        params = {"bias": [self.bias]}
        for name, gamma in self._gate_norms().items():
            norm = getattr(self, name)
            params[gamma] = [norm.gamma]
            params["bias"].append(norm.beta)
        if KINDS[self._kind].state_norm:
            params.update(state_gamma=[self.state_norm.gamma], state_beta=[self.state_norm.beta])
        return recurrent.CellWeights(
            CellOptions(
                self._kind,
                self.norm_epsilon,
                self.normalize_input,
                self.normalize_carry,
                self.cell_clip or 0.0,
            ),
            self.kernel,
            self.recurrent_kernel,
            params,
            self._offset_variable(),
            self.projection_kernel,
            self._other_activations(),
        )

    def _other_activations(self) -> tuple[Any, Any] | None:
        """None for the pair that the kernels implement."""
        xp, stock = _backends.of_keras(), keras.activations
        tanh, sigmoid = (stock.tanh, xp.tanh), (stock.sigmoid, xp.sigmoid)
        if self.activation in tanh and self.recurrent_activation in sigmoid:
            return None
        return self.activation, self.recurrent_activation

    def call(self, inputs: Tensor, states: Any, training: Any = False) -> tuple[Any, Any]:
        old, x = keras.tree.flatten(states), as_float(self, inputs)
        noise = self._noise(x, training)
        new = recurrent.step(_backends.of_keras(), self._cell_weights(), x, old, noise)
        return new[0], new if keras.tree.is_nested(states) else new[0]

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        # The file has this cell. If it has an offset too, that is loaded next.
        if (offset := self._offset_variable()) is not None:
            offset.assign(keras.ops.zeros(offset.shape, offset.dtype))

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        for name in self._arguments():
            config.setdefault(name, keras.saving.serialize_keras_object(getattr(self, name)))
        return config

    @classmethod
    def _arguments(cls) -> list[str]:
        """Those that our own constructor names, which a subclass's may not."""
        ours = next(base for base in cls.__mro__ if base.__module__ == "ln_layers")
        return [
            n
            for n in inspect.signature(vars(ours)["__init__"]).parameters
            if n not in ("self", "kwargs")
        ]

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        return super().from_config(_migrations.cell_config(config))
