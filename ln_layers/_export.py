"""Exporters write programs for inference that run without ln-layers, so they get stock ops."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import wrapt


class _Thread(threading.local):
    exports = False


_thread = _Thread()


@contextlib.contextmanager
def exporting() -> Iterator[None]:
    """Within this, the calling thread traces such a program."""
    before, _thread.exports = _thread.exports, True
    try:
        yield
    finally:
        _thread.exports = before


def is_exporting() -> bool:
    return _thread.exports


def _as_an_export(function: Callable, _: Any, args: tuple, kwargs: dict) -> Any:
    with exporting():
        return function(*args, **kwargs)


def prepare_litert(tf: ModuleType) -> None:
    def for_a_model(make: Callable, _: Any, args: tuple, kwargs: dict) -> Any:
        converter = make(*args, **kwargs)
        converter.convert = wrapt.FunctionWrapper(converter.convert, _as_an_export)
        return converter

    with contextlib.suppress(AttributeError):  # TensorFlow has announced the removal of `lite`.
        wrapt.wrap_function_wrapper(tf.lite.TFLiteConverter, "from_keras_model", for_a_model)


def prepare_tf2onnx(convert: ModuleType) -> None:
    def without_our_ops(process: Callable, _: Any, args: tuple, kwargs: dict) -> Any:
        """tf2onnx would only log an op that it does not know, and write it into the file."""
        graph = (args[0] if args else kwargs.get("tf_graph")) or None
        if graph is not None:
            stored = graph.as_graph_def()
            nodes = [*stored.node, *(n for f in stored.library.function for n in f.node_def)]
            if ours := {node.op for node in nodes if node.op.startswith("LnLayers")}:
                raise ValueError(
                    f"ONNX has no {min(ours)}, and this graph was traced with it. Use "
                    "model.export(path, format='onnx'), or trace a new tf.function inside "
                    "`with ln_layers.standard_ops():`"
                )
        return process(*args, **kwargs)

    wrappers = {"from_keras": _as_an_export, "from_function": _as_an_export}
    for name, wrapper in (wrappers | {"process_tf_graph": without_our_ops}).items():
        if hasattr(convert, name):
            wrapt.wrap_function_wrapper(convert, name, wrapper)
