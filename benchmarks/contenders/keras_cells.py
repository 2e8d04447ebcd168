"""The layer-normalised cells as one would write them with Keras ops, with our weight order."""

from typing import Any

import keras
from keras import ops

from benchmarks.contenders import data


class _Cell(keras.Layer):
    GATES: int

    def __init__(
        self,
        units: int,
        norm_placement: str = "products",
        projection_units: int | None = None,
        cell_clip: float | None = None,
    ) -> None:
        super().__init__()
        self.units, self.projection, self.clip = units, projection_units, cell_clip
        self.lstm, self.two_norms = self.GATES == 4, norm_placement == "products"
        self.state_size = [projection_units or units, units][: 1 + self.lstm]
        if norm_placement == "gates":
            self.norms = [keras.layers.GroupNormalization(self.GATES)]
        else:
            count = 1 + self.two_norms
            self.norms = [keras.layers.LayerNormalization(center=self.lstm) for _ in range(count)]
        self.state_norm = keras.layers.LayerNormalization() if self.lstm else None

    def build(self, shape: Any) -> None:
        gates = self.GATES * self.units
        bias = (2, gates) if self.two_norms and not self.lstm else (gates,)
        self.w = self.add_weight(shape=(shape[-1], gates), name="kernel")
        self.u = self.add_weight(shape=(self.state_size[0], gates), name="recurrent_kernel")
        self.b = self.add_weight(shape=bias, name="bias")
        if self.projection:
            self.v = self.add_weight(shape=(self.units, self.projection), name="projection_kernel")
        self.offset = data.offset(gates)
        for norm in self.norms:
            norm.build((None, gates))
        if self.state_norm:
            self.state_norm.build((None, self.units))

    def normalised(self, x: Any, h: Any) -> list:
        xw, hu = ops.matmul(x, self.w) + self.offset, ops.matmul(h, self.u)
        return (
            [self.norms[0](xw), self.norms[1](hu)] if self.two_norms else [self.norms[0](xw + hu)]
        )


class KerasOpsLSTMCell(_Cell):
    GATES = 4

    def call(self, x: Any, states: Any) -> Any:
        h, c = states
        i, f, g, o = ops.split(sum(self.normalised(x, h), self.b.value), 4, axis=-1)
        c = ops.sigmoid(f) * c + ops.sigmoid(i) * ops.tanh(g)
        normed = self.state_norm(c)  # type: ignore[misc]
        if self.clip:
            c = normed = ops.clip(normed, -self.clip, self.clip)
        h = ops.sigmoid(o) * ops.tanh(normed)
        h = ops.matmul(h, self.v) if self.projection else h
        return h, [h, c]


class KerasOpsGRUCell(_Cell):
    GATES = 3

    def call(self, x: Any, states: Any) -> Any:
        (h,) = states
        sides = self.normalised(x, h)
        if self.two_norms:
            b_x, b_h = ops.unstack(self.b.value)
            a_z, a_r, a_n = ops.split(sides[0] + b_x, 3, axis=-1)
            u_z, u_r, u_n = ops.split(sides[1] + b_h, 3, axis=-1)
            z, n = ops.sigmoid(a_z + u_z), a_n + ops.sigmoid(a_r + u_r) * u_n
        else:
            z, r, n = ops.split(sides[0] + self.b, 3, axis=-1)
            z, n = ops.sigmoid(z), ops.sigmoid(r) * n
        h = z * h + (1 - z) * ops.tanh(n)
        return h, [h]
