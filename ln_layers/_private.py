"""Every private name that is imported from Keras, TensorFlow or JAX, each at its first use."""

import importlib
import sys
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable)

# The module that holds each name, and what is lost without it.
_NAMES = {
    "get_keras_mask": (
        "keras.src.backend.common.masking",
        "a recurrent layer cannot see the mask attached to its input",
    ),
    "set_keras_mask": (
        "keras.src.backend.common.masking",
        "an LSTM in 16 bits cannot keep the mask attached to its input",
    ),
    "DotNotTrackScope": (
        "keras.src.utils.tracking",
        "a stateful LSTM in 16 bits cannot keep c in float32",
    ),
    "ObjectSharingScope": (
        "keras.src.saving.serialization_lib",
        "`convert` cannot copy a model. Pass `inplace=True`",
    ),
    "parse_saved_model": (
        "tensorflow.python.saved_model.loader_impl",
        "on this Keras backend a SavedModel finds our ops only after `import ln_layers.sonnet`",
    ),
    "could_possibly_record": (
        "tensorflow.python.eager.record",
        "inference keeps activations for a gradient, which costs time and memory",
    ),
    "get_device_name": (
        "tensorflow.compat.v2.__internal__.eager_context",
        "an eager call inside `tf.device` is judged by the first GPU's check",
    ),
    "eager_mode": (
        "tensorflow.compat.v2.__internal__.eager_context",
        "the first-use check fails after `disable_eager_execution`",
    ),
    "get_enclosing_xla_context": (
        "tensorflow.compat.v2.__internal__",
        "compiled functions cannot fall back when the XLA kernels are absent",
    ),
    **dict.fromkeys(
        ["custom_partitioning_p", "_custom_partitioning_lowering_rule", "_sharding_callbacks"],
        (
            "jax._src.custom_partitioning",
            "a program for several devices misses JAX's persistent cache",
        ),
    ),
}
_found: dict[str, Any] = {}


def _loss(name: str) -> str:
    module, loss = _NAMES[name]
    return f"ln-layers did not find {module}.{name}, so {loss}. Upgrade ln-layers."


def require(name: str) -> Any:
    module = _NAMES[name][0]
    try:
        return getattr(sys.modules.get(module) or importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise RuntimeError(_loss(name)) from error


def require_members(cls: type, *names: str) -> None:
    """For methods that we override: if a framework renamed one, ours would never be called."""
    for name in names:
        if not hasattr(cls, name):
            raise RuntimeError(
                f"ln-layers did not find {cls.__name__}.{name}, without which its results "
                "would be wrong. Upgrade ln-layers."
            )


def optional(name: str, stand_in: Any) -> Any:
    """Warns once if the name is gone. It is only for a name that no result depends on."""
    if name not in _found:
        try:
            _found[name] = require(name)
        except RuntimeError as error:
            _found[name] = stand_in
            warnings.warn(str(error), RuntimeWarning, stacklevel=2)
    return _found[name]


def skip_autograph(function: Function) -> Function:
    """As `tf.autograph.experimental.do_not_convert`, without importing TensorFlow.

    If the mark is ever ignored, tracing only takes longer.
    """
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function
