"""Makes an exact, uncompiled copy of a Keras model.

Alone, `keras.models.clone_model` would drop the weights, rename the inputs, break a Lambda that
uses a global, and split a layer that several blocks share.
"""

import collections
import contextlib
import functools
import inspect
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any

import keras

from ln_layers import _private
from ln_layers._keras import structure

Clones = dict[keras.Operation, keras.Operation]
_NOT_SETTINGS = "build", "built", "compiled", "steps_per_execution", "supports_jit"


def clone(model: keras.Model) -> keras.Model:
    originals = structure.layers(model, untracked=True)
    try:
        with warnings.catch_warnings():
            # The configs come from the live model and go to no file, so lambdas are safe.
            warnings.filterwarnings("ignore", "The object being serialized includes a `lambda`")
            # A trace guesses float inputs. If nothing else builds the layer, the check below fails.
            warnings.filterwarnings("ignore", "Model .* had a build config")
            copy = _clone(model, {})
        copies = structure.layers(copy, untracked=True)
        if _outline(copies) != _outline(originals):
            raise ValueError("rebuilt from its config, it has other layers or weights")
        for original, layer in zip(originals, copies, strict=True):
            if layer is not original:
                _copy_state(original, layer)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise ValueError(
            f"model {model.name!r} cannot be cloned: {error}\n{_likely_cause(originals)}. "
            "convert(model, inplace=True) needs no copy."
        ) from error
    return copy


def _outline(layers: list[keras.Layer]) -> list:
    return [(type(c).__name__, [(w.shape, w.dtype) for w in c.weights]) for c in layers]


def _likely_cause(layers: list[keras.Layer]) -> str:
    lora = any(getattr(layer, "lora_enabled", False) for layer in layers)
    if lora or any(layer.quantization_mode for layer in layers):
        return f"A config does not record all that {'enable_lora' if lora else 'quantize'} changed"
    return "Custom layers need get_config, from_config and build methods that recreate them"


def _clone(layer: Any, clones: Clones, config: dict | None = None) -> Any:
    """`config` is given for a layer that is part of another's config."""
    if layer not in clones:
        if structure.is_graph(layer):
            made = _clone_graph(layer, clones)
        elif type(layer) is keras.layers.Lambda:
            arguments = layer.function, layer._output_shape, layer.mask, dict(layer.arguments)
            made = keras.layers.Lambda(*arguments, name=layer.name, dtype=layer.dtype_policy)
        elif isinstance(layer, keras.Layer) and config is None:
            made = _clone_from_config(layer, clones)
        else:  # A part of another layer, which Keras builds later, or an operation such as `+`.
            made = type(layer).from_config(layer.get_config() if config is None else config)
        clones[layer] = made
    return clones[layer]


def _clone_graph(model: keras.Model, clones: Clones) -> keras.Model:
    inputs = {}
    for layer in structure.children(model):
        if isinstance(layer, keras.layers.InputLayer):
            inputs[layer.output] = type(layer).from_config(layer.get_config()).output
            inputs[layer.output].name = layer.output.name
    if not isinstance(model, keras.Sequential):
        uncompiled = keras.Model(model.input, model.output, name=model.name)
        tensors = keras.tree.map_structure(inputs.get, model.input)
        return keras.models.clone_model(uncompiled, tensors, lambda op: _clone(op, clones))
    stack = [*inputs.values(), *(_clone(layer, clones) for layer in model.layers)]
    return _build(model, keras.Sequential(stack, name=model.name))


def _clone_from_config(layer: keras.Layer, clones: Clones) -> keras.Layer:
    with _private.require("ObjectSharingScope")():
        keras.saving.serialize_keras_object(layer)  # Keras gives ids only to what it has seen.
        config = keras.saving.serialize_keras_object(layer)
    inside, objects = structure.layers(layer), _custom_objects(layer)
    by_id = {id(inner): inner for inner in inside[1:]}
    for part in _dicts(config):
        part.pop("compile_config", None)
        if (inner := by_id.get(part.pop("shared_object_id", 0))) is not None:
            if structure.is_graph(inner):  # Now, since Keras defers builds while it deserialises.
                _clone(inner, clones)
            # A stand-in class makes Keras ask `_clone` for the inner layer, which may be shared.
            methods = {"from_config": functools.partial(_clone, inner, clones)}
            name = part["registered_name"] = f"clone_{id(inner)}"
            objects[name] = type(name, (keras.Layer,), methods)
    config.pop("build_config", None)  # Build it only once it has its settings.
    with keras.saving.custom_object_scope(objects), _default_policy(layer):
        made = keras.saving.deserialize_keras_object(config, safe_mode=False)
        for old, new in zip(inside, structure.layers(made), strict=False):
            if type(old) is type(new):
                _copy_settings(old, new)
        return _build(layer, made)


@contextlib.contextmanager
def _default_policy(layer: keras.Layer) -> Iterator[None]:
    """A block's sublayers take the global policy, which may have changed since they were made."""
    previous = keras.config.dtype_policy()
    inside = structure.layers(layer)[1:] or [layer]
    names = collections.Counter(c.dtype_policy.name for c in inside if not c.quantization_mode)
    keras.config.set_dtype_policy(names.most_common(1)[0][0] if names else previous)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous)


def _dicts(config: Any) -> Iterator[dict]:
    if isinstance(config, dict):
        yield config
        config = list(config.values())
    if isinstance(config, list | tuple):
        for part in config:
            yield from _dicts(part)


def _custom_objects(layer: keras.Layer) -> dict[str, Any]:
    """The layers' classes, and their activations, initialisers and so on, registered or not."""
    objects = {}
    for inner in structure.layers(layer):
        for value in (inner, *vars(inner).values()):
            named = value if inspect.isroutine(value) or inspect.isclass(value) else type(value)
            if callable(value) and not structure.is_from_library(named):
                objects[keras.saving.get_registered_name(named)] = named
    return objects


def _copy_settings(original: keras.Layer, copy: keras.Layer) -> None:
    """Restores what a config loses: a lambda's globals, and arguments that it leaves out."""
    if not original.quantization_mode and copy.dtype_policy != original.dtype_policy:
        copy.dtype_policy = original.dtype_policy
    for name, old in vars(original).items():
        new = vars(copy).get(name)
        if name.startswith("_") or name in _NOT_SETTINGS or old is new:
            continue
        if inspect.isfunction(old) and inspect.isfunction(new):
            # Any other function was made by the constructor, and may refer to its own layer.
            if not old.__closure__ or old.__globals__ is not new.__globals__:
                setattr(copy, name, old)
        elif all(isinstance(value, str | int | float) for value in (old, new)):
            setattr(copy, name, old)


def _build(original: keras.Layer, copy: keras.Layer) -> keras.Layer:
    config = original.get_build_config()
    # The default `build` would build no sublayer. A model traces its `call` instead.
    can_build = isinstance(copy, keras.Model) or type(copy).build is not keras.Layer.build
    if config and can_build and not copy.built:
        copy.build_from_config(config)
        copy.built = True
    if len(copy.weights) < len(original.weights):
        # Many custom layers build their sublayers only when called, so have a model trace this one.
        tracer = keras.Model(name=copy.name)
        tracer.call = copy.call
        tracer.build_from_config(config)
    return copy


def _copy_state(original: keras.Layer, copy: keras.Layer) -> None:
    """Parents come before their children, so a child's own settings win."""
    copy.trainable = original.trainable
    _copy_settings(original, copy)
    copy.supports_masking = original.supports_masking
    # Adapted layers keep more than weights: Normalization its constants, a lookup its vocabulary.
    if original.built and type(original).load_own_variables is not keras.Layer.load_own_variables:
        store: dict[str, Any] = {}
        original.save_own_variables(store)
        copy.load_own_variables(store)
    if hasattr(original, "save_assets"):
        with tempfile.TemporaryDirectory() as folder:
            original.save_assets(folder)
            copy.load_assets(folder)
    olds, news = (c.weights + _states(c) for c in (original, copy))
    for old, new in zip(olds, news, strict=True):
        new.assign(keras.ops.copy(old.value))  # A compiled step may free the buffers it is given.
        new.trainable = old.trainable


def _states(layer: keras.Layer) -> list[keras.Variable]:
    return keras.tree.flatten(layer.states or []) if isinstance(layer, keras.layers.RNN) else []
