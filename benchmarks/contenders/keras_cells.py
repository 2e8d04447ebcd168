"""The layer-normalised cells as one would write them with Keras ops, with our weight order."""

from typing import Any

import keras
from keras import ops


class KerasOpsLSTMCell(keras.Layer):
    def __init__(self, units: int) -> None:
        super().__init__()
        self.units, self.state_size = units, [units, units]
        self.norms = [keras.layers.LayerNormalization() for _ in range(3)]

    def build(self, shape: Any) -> None:
        gates = 4 * self.units
        self.w, self.u, self.b = map(
            self.add_weight, [(shape[-1], gates), (self.units, gates), (gates,)]
        )
        for norm, width in zip(self.norms, [gates, gates, self.units], strict=True):
            norm.build((None, width))

    def call(self, x: Any, states: Any) -> Any:
        h, c = states
        z = self.norms[0](ops.matmul(x, self.w)) + self.norms[1](ops.matmul(h, self.u)) + self.b
        i, f, g, o = ops.split(z, 4, axis=-1)
        c = self.norms[2](ops.sigmoid(f) * c + ops.sigmoid(i) * ops.tanh(g))
        h = ops.sigmoid(o) * ops.tanh(c)
        return h, [h, c]


class KerasOpsGRUCell(keras.Layer):
    def __init__(self, units: int) -> None:
        super().__init__()
        self.units = self.state_size = units
        self.norms = [keras.layers.LayerNormalization(center=False) for _ in range(2)]

    def build(self, shape: Any) -> None:
        gates = 3 * self.units
        self.w, self.u, self.b = map(
            self.add_weight, [(shape[-1], gates), (self.units, gates), (2, gates)]
        )
        for norm in self.norms:
            norm.build((None, gates))

    def call(self, x: Any, states: Any) -> Any:
        (h,) = states
        b_x, b_h = ops.unstack(self.b.value)
        a_z, a_r, a_n = ops.split(self.norms[0](ops.matmul(x, self.w)) + b_x, 3, axis=-1)
        u_z, u_r, u_n = ops.split(self.norms[1](ops.matmul(h, self.u)) + b_h, 3, axis=-1)
        z = ops.sigmoid(a_z + u_z)
        h = z * h + (1 - z) * ops.tanh(a_n + ops.sigmoid(a_r + u_r) * u_n)
        return h, [h]
