"""What the cells add to Keras' own, from which they inherit their arguments."""

import dataclasses
import importlib
import inspect
import math
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any

import keras
import numpy as np

from ln_layers import _backends, _migrations
from ln_layers._functions import recurrent
from ln_layers._keras import structure
from ln_layers._keras.base import NativeLayer, as_float
from ln_layers._keras.cell_noise import CellNoise, Draws
from ln_layers._keras.cell_parts import Absent, Holder, Loading, Norm, Part
from ln_layers._keras.quantizing import ONLY_LEAVES_ARE_ASKED, Quantizable, float_policy
from ln_layers._keras.wide_state import UncastState
from ln_layers._spec import MATRICES, OPTIONS, CellSpec, form, initial, int8, with_options
from ln_layers._spec.types import Tensor, state_dtypes, wide
from ln_layers._standard import exporting
from ln_layers._weights.fixed import FixedWeights

# Each role's path of attributes. The norms only hold weights, where Addons' files have them.
_PATHS = {
    **{role: role for role in (*MATRICES, "bias")},
    # The codes take their matrix's place, so that a file of the other kind never fits.
    **{role: role for roles in int8.ROLES.values() for role in roles[1:]},
    **{roles[0]: matrix for matrix, roles in int8.ROLES.items()},
    "input_gamma": "kernel_norm.gamma",
    "recurrent_gamma": "recurrent_norm.gamma",
    "gate_gamma": "{placement}_norm.gamma",
    "state_gamma": "state_norm.gamma",
    "state_beta": "state_norm.beta",
    "input_offset": "kernel_offset.offset",
    "carry": "state_carry.normalized",
}
# The options that the stock cells take too.
_STOCK = "units", "use_bias", "dropout", "recurrent_dropout"


def drawing(mean: np.ndarray, deviation: float) -> Callable:
    noise = keras.initializers.RandomNormal(stddev=deviation) if deviation else keras.ops.zeros
    return lambda shape, dtype=None: noise(shape, dtype) + keras.ops.convert_to_tensor(mean, dtype)


def _in_float32(draw: Callable) -> Callable:
    """The orthogonal initializer's QR has no 16 bits."""
    return lambda shape, dtype=None: keras.ops.cast(draw(shape, dtype="float32"), dtype)


@with_options(but=("max_gradient_growth",))
class CellBase(NativeLayer, Quantizable, UncastState, CellNoise, FixedWeights, keras.layers.Layer):
    _part, _state_argument = "step", "states"
    _ATTRIBUTES = {"input_offset": "kernel_offset", "carry": "state_carry"}  # noqa: RUF012
    _family: str
    _features: int
    _is_int8 = False

    def __init__(
        self, *, norm_gamma_initializer: Any, norm_beta_initializer: Any, **kwargs: Any
    ) -> None:
        self._spec = spec = CellSpec.of(self._family, kwargs)
        spec.refuse_a_guard(f"LayerNorm{self._family.upper()}")
        stock = {k: v for k, v in kwargs.items() if k in _STOCK or k not in OPTIONS}
        # An initializer takes its seed when it is made, so this is made when Keras would make it.
        if stock["kernel_initializer"] is None:
            self._glorot = keras.initializers.GlorotUniform()
        super().__init__(**stock)
        if keras.backend.backend() == "tensorflow":
            self._require_hooks()
        spec.warn(self.compute_dtype)
        self._draws = Draws()
        self.norm_gamma_initializer = keras.initializers.get(norm_gamma_initializer)
        self.norm_beta_initializer = keras.initializers.get(norm_beta_initializer)
        if spec.projection_units:
            self.output_size, self.state_size = spec.projection_units, spec.state_widths
        for role in self._roles():  # In the order of their weights.
            name, _, attribute = self._place(role).partition(".")
            common = {
                "dtype": float_policy(self) if self.quantization_mode else self.dtype_policy,
                "trainable": self.trainable,
                "name": name,
            }
            if attribute == "gamma":  # A GRU's bias serves as its norms' betas.
                options: dict = {"epsilon": spec.norm_epsilon, "center": self._family == "lstm"}
                setattr(self, name, Norm(**options, **common))
            elif role in self._ATTRIBUTES:
                setattr(self, name, Holder(attribute, spec.is_trained(role), **common))
        if ONLY_LEAVES_ARE_ASKED:
            self._gate_norms()[0].quantize = self.quantize
        if not spec.normalize_input:
            self.kernel_norm = Absent("normalize_input=False", name="kernel_norm")
        if not spec.has_offset:
            self.kernel_offset = Absent(f"input_offset={spec.input_offset!r}", name="kernel_offset")

    def _roles(self) -> list[str]:
        if not self._is_int8:
            return list(self._spec.shapes(1))
        return int8.roles(self._spec.shapes(self._features))

    def _place(self, role: str) -> str:
        return _PATHS[role].format(placement=self._spec.norm_placement)

    def _variable(self, role: str) -> Any:
        try:
            return attrgetter(self._place(role))(self)
        except AttributeError:
            return None

    def _norm(self, role: str) -> Norm:
        return getattr(self, self._place(role).partition(".")[0])

    def _gate_norms(self) -> list[Norm]:
        gammas = (role for role in self._roles() if role.endswith("gamma"))
        return [self._norm(role) for role in gammas if role != "state_gamma"]

    def _bias_terms(self) -> list[Any]:
        """The variables that add up to the role `bias`."""
        terms = self.bias, *(norm.beta for norm in self._gate_norms())
        return [term for term in terms if term is not None]

    def _bias_initializer(self, default: initial.Normal) -> Callable:
        raise NotImplementedError

    def _is_custom(self) -> bool:
        chosen = self.bias_initializer, self.norm_gamma_initializer, self.norm_beta_initializer
        if any(each is not None for each in (*chosen, self._other_activations())):
            return True
        return not getattr(self, "unit_forget_bias", True)

    def _initial(self, role: str) -> initial.Normal:
        return initial.of(self._spec, role, self._features, self._is_custom())

    def _default_matrix(self, role: str) -> Callable:
        scale = initial.matrix_scale(self._spec, role, self._features, self._is_custom())
        return lambda shape, dtype=None: scale * self._glorot(shape, dtype=dtype)

    def build(self, input_shape: Any) -> None:
        if len(input_shape) != 2 or input_shape[1] is None:
            raise ValueError(f"a step's inputs must be [batch, features], got {tuple(input_shape)}")
        spec, features = self._spec, input_shape[1]
        shapes = spec.shapes(features)
        if (mode := self.quantization_mode) not in (None, "int8"):
            raise ValueError(
                f"dtype can be quantised to 'int8' only, got {self.dtype_policy.name!r}"
            )
        self._features, self._is_int8 = features, bool(mode)
        self._is_quantized = self._is_int8

        def weight(role: str, prefix: str, initializer: Any = None) -> keras.Variable:
            if mode and int8.is_coded(role, shapes[role]):
                return self._add_codes(role, shapes[role])
            draw = (
                initializer or getattr(self, f"{prefix}_initializer") or self._default_matrix(role)
            )
            return self.add_weight(
                name=role,
                shape=shapes[role],
                initializer=draw if self.dtype == wide(self.dtype) else _in_float32(draw),
                regularizer=getattr(self, f"{prefix}_regularizer"),
                constraint=getattr(self, f"{prefix}_constraint"),
                autocast=False,
            )

        self.kernel = weight("kernel", "kernel")
        self.recurrent_kernel = weight("recurrent_kernel", "recurrent")
        bias = self._initial("bias")
        self.bias = weight("bias", "bias", self._bias_initializer(bias)) if spec.use_bias else None
        self.projection_kernel = (
            weight("projection_kernel", "kernel") if spec.projection_units else None
        )
        for role, shape in shapes.items():
            if role.endswith("gamma"):
                norm, gamma = self._norm(role), self._initial(role)
                norm.gamma_initializer = self.norm_gamma_initializer or drawing(*gamma)
                beta = self._default_beta(norm)
                norm.beta_initializer = self.norm_beta_initializer or drawing(*beta)
                norm.build((None, *shape))
            elif role in self._ATTRIBUTES:
                holder = getattr(self, self._ATTRIBUTES[role])
                holder.initial = self._initial_value(role, features)
                holder.build()

    def _add_codes(self, matrix: str, shape: tuple[int, ...]) -> keras.Variable:
        """Adds the weights that replace a matrix, as zeros."""
        for role, own in int8.shapes_for(matrix, shape).items():
            dtype = "int8" if role.endswith("codes") else "float32"
            name, options = _PATHS[role], {"trainable": False, "autocast": False}
            setattr(self, name, self.add_weight(own, "zeros", dtype, name=name, **options))
        return getattr(self, matrix)

    def _encode(self) -> None:
        if not self.built:
            raise ValueError(f"{self.name} must be built to be quantised")
        if self._is_int8:
            raise ValueError(f"{self.path} is already quantised")
        values = {
            w.path: keras.ops.convert_to_numpy(keras.ops.cast(w, "float32")) for w in self.weights
        }
        int8.check_finite(values)
        self._tracker.unlock()
        for matrix, shape in self._spec.shapes(self._features).items():
            if int8.is_coded(matrix, shape):
                encoded = int8.encode(matrix, values[getattr(self, matrix).path])
                delattr(self, matrix)
                self._add_codes(matrix, shape)
                for role, value in encoded.items():
                    self._variable(role).assign(value)
        self._tracker.lock()
        self._is_int8 = True

    def _default_beta(self, norm: Norm) -> initial.Normal:
        """The gates' betas share the bias' noise, and its mean too if there is no bias."""
        if norm not in (norms := self._gate_norms()):
            return self._initial("state_beta")
        mean, deviation = self._initial("bias")
        share = 0 if self._spec.use_bias else 1 / len(norms)
        return initial.Normal(share * mean, deviation / math.sqrt(len(norms)))

    def _cell(self) -> recurrent.Cell:
        weights = {role: self._variable(role) for role in self._roles()}
        weights["bias"] = self._bias_terms() or None
        spec = self._spec
        on_tensorflow = keras.backend.backend() == "tensorflow"
        if spec.has_carry and on_tensorflow and exporting.is_in_the_exporters_own_graph():
            # tf2onnx would keep the choice between the two carries as ops of every step.
            with importlib.import_module("tensorflow").init_scope():
                spec = dataclasses.replace(spec, normalize_carry=bool(self._form()[form.CARRY]))
            del weights["carry"]
        return recurrent.Cell(spec, weights, self._other_activations())

    def _other_activations(self) -> tuple[Any, Any] | None:
        """None for the pair that the kernels implement."""
        xp, stock = _backends.of_keras(), keras.activations
        tanh, sigmoid = (stock.tanh, xp.tanh), (stock.sigmoid, xp.sigmoid)
        if self.activation in tanh and self.recurrent_activation in sigmoid:
            return None
        return self.activation, self.recurrent_activation

    def get_initial_state(self, batch_size: Any = None) -> list[Tensor]:
        pairs = zip(self._spec.state_widths, state_dtypes(self.compute_dtype), strict=False)
        return [keras.ops.zeros((batch_size, width), dtype) for width, dtype in pairs]

    def call(self, inputs: Tensor, states: Any, training: Any = False) -> tuple[Any, Any]:
        old, x = keras.tree.flatten(states), as_float(self, inputs)
        noise = self._noise(x, training, old[0] if old else None)
        new = recurrent.step(_backends.of_keras(), self._cell(), x, old, noise)
        return new[0], new if keras.tree.is_nested(states) else new[0]

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        store["form"] = np.array(self._form(), "float32")

    def load_own_variables(self, store: Any) -> None:
        parts = [part for part in self._layers if isinstance(part, Part)]
        with Loading(self.weights, parts).step():
            arrays = {key: store[key] for key in store.keys()}  # noqa: SIM118
            record = arrays.pop("form", None)
            carry = None if record is None else form.check(self._spec, record)
            super().load_own_variables(arrays)
            self._begin_loading()
            if carry is not None:
                self._fill("carry", carry)

    def _foreign_names(self) -> Iterator[tuple[str, str]]:
        spec = self._spec
        owners = {"recurrent_norm": "products", "sum_norm": "sum", "gates_norm": "gates"}
        for name, placement in owners.items():
            if placement != spec.norm_placement:
                yield name, f"norm_placement={spec.norm_placement!r}"
        if not spec.use_bias:
            yield "bias", "use_bias=False"
        if not spec.projection_units:
            yield "projection_kernel", "no projection"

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


def cells_in(layer: keras.Layer) -> list[CellBase]:
    return [inner for inner in structure.layers(layer) if isinstance(inner, CellBase)]
