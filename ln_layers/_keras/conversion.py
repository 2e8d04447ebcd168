"""Changes the class of a model's stock layers, which reaches them wherever they are kept."""

import functools
import re
import warnings
from typing import Any

import keras

from ln_layers import _backends
from ln_layers._keras import cloning, structure
from ln_layers._keras.base import NativeLayer
from ln_layers._keras.norms import FusedLayerNorm, FusedRMSNorm
from ln_layers._native import choice

_STEPS = "train", "test", "predict"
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


def convert(model: keras.Model, *, inplace: bool = False) -> keras.Model:
    """An uncompiled copy of `model` that uses the fused norms.

    Every `LayerNormalization` and `RMSNormalization` is fused, at any depth.
    Outputs, weights, names, sharing, trainability and dtype policies are kept. A warning names
    what was left as it is. A custom block's own norms are stock again after loading from a file.
    An `RMSNormalization` dropped masks, and still does until you set its `supports_masking`.

    With `inplace=True`, `model` itself is changed and returned. It stays compiled, and may be one
    that cannot be copied. After an error it is as it was.

    >>> model = keras.Sequential([keras.Input([8]), keras.layers.LayerNormalization()])
    >>> type(convert(model).layers[0]).__name__
    'FusedLayerNorm'
    """
    if not isinstance(model, keras.Model):
        raise TypeError(f"model must be a keras.Model, got {model!r}")
    if not isinstance(inplace, bool):
        raise TypeError(f"inplace must be True or False, got {inplace!r}")
    xp = _backends.of_keras()
    # A block that takes a layer from a global holds the same one in the model and in its copy.
    spared = set() if inplace else set(structure.layers(model))
    model = model if inplace else cloning.clone(model)
    layers, places = structure.layers(model), structure.places(model)
    plan = {c: new for c in layers if c not in spared and (new := _fused_class(c, places))}
    models = [c for c in layers if isinstance(c, keras.Model) and inplace and plan]
    keeps_jit = not any(m.jit_compile for m in models) or all(
        choice.supports_jit(xp, new._part, c.compute_dtype) for c, new in plan.items()
    )
    _warn(model, plan, inplace)
    # All that can fail, a warning turned into an error included, is above this line.
    for layer, new in plan.items():
        _become(layer, new)
    for inner in models:
        _forget_traces(inner, keeps_jit)
    return model


def _fused_class(layer: keras.Layer, places: structure.Places) -> Any:
    listed = any(place.in_custom and place.listed for place in places[layer])
    return (LISTED if listed else NORMS).get(type(layer))


def _become(layer: keras.Layer, fused: type) -> None:
    """A fused class extends the stock one and holds the same state, so this only assigns."""
    layer.__class__ = fused
    layer.supports_jit = vars(layer).pop("supports_jit")  # Now a property.
    if isinstance(layer, FusedRMSNorm) and layer.built:
        layer.scale._autocast = False


def _forget_traces(model: keras.Model, keeps_jit: bool) -> None:
    if not keeps_jit:
        model.jit_compile = False
    for name in _STEPS:
        if getattr(model, f"{name}_function") is not None:
            setattr(model, f"{name}_function", None)
            # A compiler may find its old trace by the step's method, so give it a new callable.
            setattr(model, f"{name}_step", functools.partial(getattr(model, f"{name}_step")))


def _why_left(layer: keras.Layer, inplace: bool) -> str | None:
    cls, inside = type(layer), structure.layers(layer)
    if isinstance(layer, NativeLayer):
        return None
    if not (layer.built or structure.is_from_library(cls.build)):
        return f"any that {layer.name} creates when it is built"
    methods = [getattr(cls, name, None) for name in ("call", *(f"{s}_step" for s in _STEPS))]
    if inplace and any(hasattr(method, "get_concrete_function") for method in methods):
        return f"any in the graphs that {layer.name}'s own methods have traced"
    # Only its name tells a custom norm. It may already hold a stock one, or call our functions.
    names = getattr(getattr(cls.call, "__code__", None), "co_names", ())
    custom = re.search("RMS|Rms|Layer_?[Nn]orm|^_?Norm$", cls.__name__) and not (
        {"layer_norm", "rms_norm"} & {*names} or any(isinstance(c, (*NORMS,)) for c in inside)
    )
    return f"{layer.name} ({cls.__name__})" if custom or isinstance(layer, (*NORMS,)) else None


def _warn(model: keras.Model, plan: dict, inplace: bool) -> None:
    others = (c for c in structure.layers(model, untracked=True) if c not in plan)
    if left := [why for layer in others if (why := _why_left(layer, inplace))]:
        message = (
            f"convert left these norms unfused: {'; '.join(left)}. It reaches only stock norms, "
            "not subclasses, that Keras tracks in a built model. A custom norm can call "
            "ln_layers.layer_norm or ln_layers.rms_norm."
        )
        warnings.warn(message, stacklevel=3)
    elif not plan and not any(isinstance(c, NativeLayer) for c in structure.layers(model)):
        warnings.warn(f"convert found nothing to fuse in model {model.name!r}.", stacklevel=3)
