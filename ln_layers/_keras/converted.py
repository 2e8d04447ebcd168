"""The classes that only `convert` makes. Saved files hold their registered names."""

import keras

from ln_layers._keras.norms import FusedLayerNorm, FusedRMSNorm

NORMS: dict[type, type] = {
    keras.layers.LayerNormalization: FusedLayerNorm,
    keras.layers.RMSNormalization: FusedRMSNorm,
}


def _under_the_stock_name(stock: type, fused: type) -> type:
    made = type(stock.__name__, (fused,), {"__module__": "ln_layers"})
    keras.saving.register_keras_serializable("ln_layers", f"Listed{fused.__name__}")(made)
    return made


# Saved weights of layers in a list are keyed by class name. A custom block rebuilds its own stock
# layers on loading, so the fused ones in its lists must save under the stock names.
LISTED = {stock: _under_the_stock_name(stock, fused) for stock, fused in NORMS.items()}


def become(layer: keras.Layer, fused: type) -> None:
    """A fused class extends the stock one and holds the same state, so this only assigns."""
    layer.__class__ = fused
    layer.supports_jit = vars(layer).pop("supports_jit")  # Now a property.
    if isinstance(layer, FusedRMSNorm) and layer.built:
        layer.scale._autocast = False
