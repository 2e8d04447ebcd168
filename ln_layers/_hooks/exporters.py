"""Tells the layers when LiteRT's converter or tf2onnx is tracing them."""

import contextlib
import importlib
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt

from ln_layers._standard.exporting import exporting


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
        from ln_layers._hooks import onnx_pass

        call = inspect.signature(function).bind(*args, **kwargs)
        path, call.arguments["output_path"] = call.arguments.get("output_path"), None
        model, large_tensors = _as_an_export(function, None, call.args, call.kwargs)
        onnx_pass.finish(model)
        utils = importlib.import_module("tf2onnx.utils")
        if path and large_tensors is not None:
            utils.save_onnx_zip(path, model, large_tensors)
        elif path:
            utils.save_protobuf(path, model)
        return model, large_tensors

    for name in "from_keras", "from_function", "from_graph_def":
        if hasattr(convert, name):
            wrapt.wrap_function_wrapper(convert, name, finished)
