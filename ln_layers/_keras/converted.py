"""The classes that only `convert` makes. Saved files hold their registered names and configs."""

import inspect
from typing import Any

import keras
from keras.layers import RNN

from ln_layers import _backends, _migrations
from ln_layers._functions import recurrent
from ln_layers._keras.base import NativeLayer
from ln_layers._keras.cells import LayerNormGRUCell, LayerNormLSTMCell
from ln_layers._keras.norms import FusedLayerNorm, FusedRMSNorm
from ln_layers._keras.sequences import LayerNormGRU, LayerNormLSTM
from ln_layers._types import Tensor

NORMS: dict[type, type] = {
    keras.layers.LayerNormalization: FusedLayerNorm,
    keras.layers.RMSNormalization: FusedRMSNorm,
}
SEQUENCES: dict[type, type] = {LayerNormLSTMCell: LayerNormLSTM, LayerNormGRUCell: LayerNormGRU}


def become(layer: keras.Layer, fused: type) -> None:
    """A fused class extends the stock one and holds the same state, so this only assigns."""
    layer.__class__ = fused
    layer.supports_jit = vars(layer).pop("supports_jit")  # Now a property.
    layer._call_signature = inspect.signature(layer.call)  # It may have gained `reset`.
    if isinstance(layer, FusedRMSNorm) and layer.built:
        layer.scale._autocast = False


class _LikeRNN:
    """For a sequence layer that must store its cell as `RNN` does, so that it can be shared."""

    def get_config(self: Any) -> dict[str, Any]:
        return RNN.get_config(self)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> keras.Layer:
        layer = RNN.from_config(_migrations.cell_config(config))
        become(layer, cls)
        return layer


class StackedRNN(NativeLayer, RNN):
    """`RNN([cell, ...])`, with each cell run over the whole sequence before the next."""

    _part = "sequence"

    def _maybe_config_dropout_masks(self, *_: Any) -> None:
        """Keras would step every cell once, only to learn its input's shape."""

    def inner_loop(
        self, sequences: Tensor, initial_state: Any, mask: Any, training: Any = False
    ) -> tuple[Any, Any, Any]:
        xp, cells, x, last = _backends.of_keras(), self.cell.cells, sequences, []
        if (count := len(initial_state)) != len(cells):
            raise ValueError(f"initial_state must hold {len(cells)} cells' states, got {count}")
        mask = recurrent.step_flags(xp, "mask", keras.tree.flatten(mask)[0], x)
        for depth, (cell, given) in enumerate(zip(cells, initial_state, strict=True), 1):
            x, old = xp.cast(x, cell.compute_dtype), keras.tree.flatten(given)
            if self.stateful:  # The variables are assigned before the gradient reads them.
                old = [keras.ops.copy(state) for state in old]
            options = cell._spec.sequence_options(
                reverse=bool(self.go_backwards) and depth == 1,
                zero_masked_output=bool(self.zero_output_for_mask),
                return_sequences=bool(self.return_sequences) or depth < count,
            )
            fused, noise = cell._cell(), cell._noise(x, training)
            x, new = recurrent.sequence(xp, fused, x, old, options, noise, mask, None, training)
            last.append(keras.tree.pack_sequence_as(given, list(new)))
            if options.reverse and mask is not None:  # The outputs are in the order of computation.
                mask = keras.ops.flip(mask, axis=1)
        return x, x, last


def _subclass(prefix: str, name: str, *bases: type) -> type:
    made = type(name, bases, {"__module__": "ln_layers"})
    keras.saving.register_keras_serializable("ln_layers", prefix + bases[-1].__name__)(made)
    return made


LIKE_RNN = {c: _subclass("Converted", c.__name__, _LikeRNN, c) for c in SEQUENCES.values()}
# Saved weights of layers in a list are keyed by class name. A custom block rebuilds its own stock
# layers on loading, so the fused ones in its lists must save under the stock names.
LISTED: dict[type, type] = {
    **{fused: _subclass("Listed", stock.__name__, fused) for stock, fused in NORMS.items()},
    **{fused: _subclass("Listed", "RNN", _LikeRNN, fused) for fused in SEQUENCES.values()},
}
# Version 0.1 left a stack as an `RNN`, so its weights keep that key everywhere.
STACK = _subclass("Converted", "RNN", _LikeRNN, StackedRNN)
