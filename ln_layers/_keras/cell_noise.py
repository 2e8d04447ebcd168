"""A cell's random masks, which Keras' RNN has it draw before each sequence and forget after."""

from typing import Any

import keras

from ln_layers import _backends
from ln_layers._functions import noise
from ln_layers._problem import Tensor


class CellNoise:
    """A mixin, placed before a stock cell, which keeps the two dropout masks."""

    units: int
    dropout: float
    recurrent_dropout: float
    dropconnect: float
    zoneout: float
    recurrent_kernel: Any
    seed_generator: keras.random.SeedGenerator
    _dropconnect_mask = _sequence_seed = None

    def get_recurrent_dropout_mask(self, step_input: Tensor) -> Tensor:
        if self.dropconnect:
            self._get_dropconnect_mask()
        if self.zoneout and self._sequence_seed is None and _backends.of_keras().vary_seed:
            self._sequence_seed = self.seed_generator.next()
        return super().get_recurrent_dropout_mask(step_input)  # type: ignore[misc]

    def reset_recurrent_dropout_mask(self) -> None:
        super().reset_recurrent_dropout_mask()  # type: ignore[misc]
        if self.dropconnect or self.zoneout:
            self._dropconnect_mask = self._sequence_seed = None

    def _uniform(self, shape: list, seed: Any = None) -> Tensor:
        seed = self.seed_generator if seed is None else seed
        return keras.random.uniform(shape, dtype="float32", seed=seed)

    def _get_dropconnect_mask(self) -> Tensor:
        if self._dropconnect_mask is None:
            xp, shape = _backends.of_keras(), list(self.recurrent_kernel.shape)
            self._dropconnect_mask = noise.dropconnect_mask(
                xp, self.dropconnect, shape, self._uniform
            )
        return self._dropconnect_mask

    def _noise(self, x: Tensor, states: list[Tensor], training: Any) -> noise.Noise:
        """For one step's inputs or a whole sequence's."""
        if not (self.dropout or self.recurrent_dropout or self.dropconnect or self.zoneout):
            return noise.Noise()
        xp, whole = _backends.of_keras(), len(x.shape) == 3
        stock: Any = super()

        def scaling(rate: float, draw: Any) -> Tensor:
            return noise.in_training(xp, training, x, draw, 1.0) if rate else None

        def uniform(shape: list) -> Tensor:
            if whole or self._sequence_seed is None:
                return self._uniform(shape)
            return self._uniform(shape, xp.vary_seed(self._sequence_seed, [x, *states]))

        return noise.Noise(
            scaling(self.dropout, lambda: stock.get_dropout_mask(x[:, 0] if whole else x)),
            scaling(self.recurrent_dropout, lambda: stock.get_recurrent_dropout_mask(states[0])),
            scaling(self.dropconnect, self._get_dropconnect_mask),
            noise.zoneout_weights(xp, self.zoneout, training, x, self.units, uniform),
        )
