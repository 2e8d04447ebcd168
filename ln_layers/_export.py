"""Exporters write programs for inference that run without ln-layers, so they get stock ops."""

import contextlib
import importlib
import inspect
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import wrapt

# In a TensorFlow graph, the names of our loop and of the reshape that follows a norm of rows.
LOOP, RESHAPE = "ln_layers_steps", "ln_layers_reshape"


class _Thread(threading.local):
    exports = False
    traces_its_own = False  # and not a function that the user gave


_thread = _Thread()


@contextlib.contextmanager
def exporting(traces_its_own: bool = True) -> Iterator[None]:
    """Within this, the calling thread traces such a program."""
    before = _thread.exports, _thread.traces_its_own
    _thread.exports, _thread.traces_its_own = True, traces_its_own or before[1]
    try:
        yield
    finally:
        _thread.exports, _thread.traces_its_own = before


def is_exporting() -> bool:
    return _thread.exports


def is_in_the_exporters_own_graph() -> bool:
    """Only there may a weight become a constant. A user's `tf.function` would keep that trace."""
    if not _thread.traces_its_own:
        return False
    graph = importlib.import_module("tensorflow").compat.v1.get_default_graph()
    return graph.building_function and not graph.outer_graph.building_function


def _as_an_export(function: Callable, _: Any, args: tuple, kwargs: dict) -> Any:
    with exporting(traces_its_own=function.__name__ != "from_function"):
        return function(*args, **kwargs)


def prepare_litert(tf: ModuleType) -> None:
    def for_a_model(make: Callable, _: Any, args: tuple, kwargs: dict) -> Any:
        converter = make(*args, **kwargs)
        converter.convert = wrapt.FunctionWrapper(converter.convert, _as_an_export)
        return converter

    with contextlib.suppress(AttributeError):  # TensorFlow has announced the removal of `lite`.
        wrapt.wrap_function_wrapper(tf.lite.TFLiteConverter, "from_keras_model", for_a_model)


def prepare_tf2onnx(convert: ModuleType) -> None:
    def finished(function: Callable, _: Any, args: tuple, kwargs: dict) -> Any:
        """The file is written here, after our pass over the model."""
        from ln_layers import _onnx

        call = inspect.signature(function).bind(*args, **kwargs)
        path, call.arguments["output_path"] = call.arguments.get("output_path"), None
        model, large_tensors = _as_an_export(function, None, call.args, call.kwargs)
        _onnx.finish(model)
        utils = importlib.import_module("tf2onnx.utils")
        if path and large_tensors is not None:
            utils.save_onnx_zip(path, model, large_tensors)
        elif path:
            utils.save_protobuf(path, model)
        return model, large_tensors

    for name in "from_keras", "from_function", "from_graph_def":
        if hasattr(convert, name):
            wrapt.wrap_function_wrapper(convert, name, finished)
