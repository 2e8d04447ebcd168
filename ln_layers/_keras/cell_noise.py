"""A cell's random masks. Each is a function of a seed, so a recomputed step finds it again."""

from collections.abc import Iterator
from typing import Any

import keras

from ln_layers import _backends
from ln_layers._functions import noise
from ln_layers._spec import RATES
from ln_layers._spec.types import Tensor

MASK_METHODS = {name: f"get_{name}_mask" for name in ("dropout", "recurrent_dropout")}


class Draws:
    """What a cell has drawn so far. A plain object, which no framework tracks or saves."""

    def __init__(self) -> None:
        self.sequence_seed: Any = None
        self.masks: dict[str, Tensor] = {}  # those that last for the sequence
        # Inside a JAX loop, which cannot advance a seed generator, this stands in for one.
        self.step_seeds: Iterator | None = None


class CellNoise:
    """A mixin, placed before a stock cell, whose dropout methods it replaces."""

    name: str
    seed: int | None
    output_size: int
    dropout: float
    recurrent_dropout: float
    dropconnect: float
    zoneout: float
    _spec: Any
    seed_generator: keras.random.SeedGenerator
    _draws: Draws

    def _is_noisy(self) -> bool:
        return any(getattr(self, name) for name in RATES)

    def get_dropout_mask(self, step_input: Tensor) -> Tensor:
        return self._dropout_mask_like("dropout", step_input)

    def get_recurrent_dropout_mask(self, step_input: Tensor) -> Tensor:
        return self._dropout_mask_like("recurrent_dropout", step_input)

    def reset_dropout_mask(self) -> None:
        """Starts a new sequence, as does `reset_recurrent_dropout_mask`."""
        self._draws.sequence_seed, self._draws.masks = None, {}

    reset_recurrent_dropout_mask = reset_dropout_mask

    def _dropout_mask_like(self, name: str, x: Tensor) -> Tensor:
        if not getattr(self, name):
            return None
        x = _backends.unwrapped(x)  # A stateful layer's state is a variable.
        return self._lasting_mask(name, self._seeds(False)[0], keras.ops.shape(x), x)

    def _begin_loop(self, like: Tensor) -> Any:
        """Draws what a loop should not draw at each step, and returns the sequence's seed."""
        seed = self._seeds(False)[0]
        if self.dropconnect and self.built:  # type: ignore[attr-defined]
            self._lasting_mask("dropconnect", seed, self._spec.shapes(1)["recurrent_kernel"], like)
        return seed

    def _seeds(self, wants_own: bool) -> tuple[Any, Any]:
        """The sequence's seed, and with `wants_own`, one for this call alone."""
        xp, draws = _backends.of_keras(), self._draws

        def draw(global_seed: Any) -> tuple[Any, Any]:
            if not wants_own and draws.sequence_seed is not None:
                return draws.sequence_seed, None
            if draws.step_seeds is not None:
                own = next(draws.step_seeds)
            elif global_seed is not None and self.seed is None:
                own = global_seed
            else:
                own = self.seed_generator.next()
            if draws.sequence_seed is None:
                draws.sequence_seed = own
            return draws.sequence_seed, own

        return xp.repeatable(draw)

    def _uniform(self, name: str, seed: Any, like: Tensor) -> noise.Uniform:
        """A mask's place in `RATES` tells it from the others that share its seed."""
        return lambda shape: _backends.of_keras().uniform(shape, seed, RATES.index(name), like)

    def _lasting_mask(self, name: str, seed: Any, shape: Any, like: Tensor) -> Tensor:
        xp, draws = _backends.of_keras(), self._draws
        current = seed is draws.sequence_seed  # A recomputed step may belong to an earlier one.
        if current and name in draws.masks:
            return draws.masks[name]
        uniform = self._uniform(name, seed, like)
        mask = xp.cast(
            noise.drop_mask(xp, getattr(self, name), list(shape), uniform), xp.dtype(like)
        )
        if current and draws.step_seeds is None:  # Nothing may outlive a JAX loop's body.
            draws.masks[name] = mask
        return mask

    def _noise(self, x: Tensor, training: Any, h: Tensor = None) -> noise.Noise:
        """For one step's inputs and state, or a whole sequence's inputs."""
        xp = _backends.of_keras()
        if not self._is_noisy():
            return noise.Noise()
        sequence_seed = own_seed = None
        if not noise.is_static(training) or training:
            if self.zoneout and len(x.shape) == 2:
                self._refuse_a_loop_with_one_seed()
            sequence_seed, own_seed = self._seeds(bool(self.zoneout))

        def mask(name: str, shape: Any) -> Tensor:
            method = MASK_METHODS.get(name)
            if (
                method
                and h is not None
                and getattr(type(self), method) is not getattr(CellNoise, method)
            ):
                return getattr(self, method)(x if name == "dropout" else h)  # a subclass's own
            return self._lasting_mask(name, sequence_seed, shape, x)

        def lasting(name: str, *shape: Any) -> Tensor:
            if not getattr(self, name):
                return None
            return noise.in_training(xp, training, x, lambda: mask(name, shape), 1.0)

        batch, uniform = xp.size(x, 0), self._uniform("zoneout", own_seed, x)
        return noise.Noise(
            lasting("dropout", batch, xp.size(x, -1)),
            lasting("recurrent_dropout", batch, self.output_size),
            lasting("dropconnect", *self._spec.shapes(1)["recurrent_kernel"]),
            noise.zoneout_weights(xp, self.zoneout, training, x, self.output_size, uniform),
        )

    def _refuse_a_loop_with_one_seed(self) -> None:
        xp, state = _backends.of_keras(), self.seed_generator.state
        if self._draws.step_seeds is None and xp.is_fixed_in_a_loop(state.value):
            raise ValueError(
                f"{self.name} has zoneout={self.zoneout}, and this JAX loop would give every step "
                "the same mask. Use ln_layers.LayerNormLSTM or LayerNormGRU, or keras.layers.RNN, "
                "or carry the cell's non-trainable variables through the loop with stateless_call"
            )
