"""A row as a functional Keras model."""

import keras

import ln_layers
from tests.backends.pairs import equations
from tests.backends.pairs.case import UNITS, Case, Weight
from tests.backends.support import BACKEND


@keras.saving.register_keras_serializable("tests")
class OwnLoop(keras.Layer):
    """Calls a cell step by step, as a decoder does."""

    def __init__(self, cell, return_sequences, **kwargs):
        super().__init__(autocast=False, **kwargs)
        self.cell, self.return_sequences = cell, return_sequences

    def build(self, x_shape):
        if not self.cell.built:
            self.cell.build((x_shape[0], x_shape[2]))

    def call(self, x, initial_state=None):
        states, outputs = initial_state or self.cell.get_initial_state(keras.ops.shape(x)[0]), []
        for step in range(x.shape[1]):
            y, states = self.cell(x[:, step], states)
            outputs.append(y)
        return keras.ops.stack(outputs, 1) if self.return_sequences else y, *states

    def get_config(self):
        cell = keras.saving.serialize_keras_object(self.cell)
        config = {**super().get_config(), "cell": cell, "return_sequences": self.return_sequences}
        return {name: value for name, value in config.items() if name != "autocast"}

    @classmethod
    def from_config(cls, config):
        return cls(**config | {"cell": keras.saving.deserialize_keras_object(config["cell"])})


class KerasCase(Case):
    @property
    def fixed_steps(self):
        refused = (BACKEND, self.row.way) == ("torch", "onnx")  # by Keras, for any recurrent layer
        return refused or self.row.loop != "usual" or self.row.axis != -1

    @property
    def precision(self):
        """On PyTorch, Keras rounds to float32 as it joins tensors and as it takes data."""
        row = self.row
        rounds = row.direction == "both" or row.loop == "own" or row.way == "fit_and_predict"
        return "float32" if rounds and (BACKEND, row.dtype) == ("torch", "float64") else row.dtype

    @property
    def scaled_axes(self):
        return self.row.axis

    @property
    def zero_masked(self):
        return self.row.sequences if self.row.direction == "both" else self.row.zero_masked

    def build(self):
        row, cls = self.row, getattr(ln_layers, self.row.cls)
        inputs = [
            keras.Input(batch_shape=self.open_shape(spec), dtype=spec.dtype, name=f"input{index}")
            for index, spec in enumerate(self.specs)
        ]
        shared = {"dtype": "mixed_" * row.mixed + row.dtype, "name": "layer"}
        outputs = (self._norm if self.is_norm else self._recurrent)(cls, inputs, shared)
        return keras.Model(inputs, keras.tree.flatten(outputs), name="model")

    def _norm(self, cls, inputs, shared):
        changed = {name: False for name in ("scale", "center") if not getattr(self.row, name)}
        changed |= {"return_sum": True} if self.row.return_sum else {}
        layer = cls(self.row.axis, self.row.epsilon, **changed, **shared)
        return layer(inputs if len(inputs) > 1 else inputs[0])

    def _recurrent(self, cls, inputs, shared):
        row, (x, states, mask, reset) = self.row, self.split(inputs)
        options = equations.options(row) | {"use_bias": row.bias, "norm_epsilon": row.epsilon}
        options |= {"projection_units": row.projection} if row.projection else {}
        options |= {"recurrent_initializer": "zeros"}  # It is overwritten, and QR is slow.
        # None of these acts outside training.
        options |= dict.fromkeys(["dropout", "recurrent_dropout", "dropconnect"], row.zoneout)
        loop = {"return_sequences": row.sequences, "return_state": True, **shared}
        loop |= {"go_backwards": row.direction == "backwards", "unroll": row.loop == "unrolled"}
        loop |= {"zero_output_for_mask": row.zero_masked}
        if row.loop == "own":
            layer = OwnLoop(cls(UNITS, **options, **shared), row.sequences, **shared)
        elif row.cls.endswith("Cell"):
            layer = keras.layers.RNN(cls(UNITS, **options, **shared), **loop)
        else:
            layer = cls(UNITS, **options, **loop)
        if row.direction == "both":
            layer = keras.layers.Bidirectional(layer, **shared)
        given = {"initial_state": states or None, "mask": mask, "reset": reset}
        return layer(x, **{name: value for name, value in given.items() if value is not None})

    def call(self, module, inputs):
        return keras.tree.flatten(module(list(inputs)))

    def pure(self, *values):
        """The outputs as a function of the floats and the weights."""
        return self.pure_with_flags(values, self.flags)

    def pure_with_flags(self, values, flags):
        floats, weights = values[: len(self.floats)], values[len(self.floats) :]
        fixed = [(v, v.value) for v in self.module.non_trainable_variables]
        with keras.StatelessScope([*zip(self.weights, weights, strict=True), *fixed]):
            return self(*floats, *flags)

    def weights_of(self, module):
        layer = module.get_layer("layer")
        if self.is_norm:
            return [Weight(v, "beta" if v.name == "beta" else "gamma") for v in layer.weights]
        both = self.row.direction == "both"
        ways = [layer.forward_layer, layer.backward_layer] if both else [layer]
        return [
            Weight(variable, role, position, trained=variable.trainable)
            for position, way in enumerate(ways)
            for variable in way.cell.weights
            if (role := _role(variable))
        ]


def _role(variable):
    """By the names in the docstrings. The scalar for the carry has none, so it keeps its value."""
    owner = variable.path.split("/")[-2]
    if variable.name == "gamma":
        norms = {"kernel_norm": "input", "recurrent_norm": "recurrent", "state_norm": "state"}
        return norms.get(owner, "gate") + "_gamma"
    if variable.name == "beta":
        return "state_beta" if owner == "state_norm" else "bias"
    return variable.name if variable.shape else None
