"""Exporters write programs for inference that run without ln-layers, so they get stock ops."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import wrapt

LOOP = "ln_layers_steps"  # the name of our loop in a TensorFlow graph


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


def _tidy_loop(loop: Any, used: set[str]) -> None:
    """Takes out of one of our loops, in an ONNX graph, what tf2onnx adds to it.

    It carries the weights from step to step, where a quantiser cannot see that they are constant.
    And it tests a condition, though the count of steps alone ends the loop.
    """
    body = loop.attribute[0].g
    copies = {node.output[0]: node.input[0] for node in body.node if node.op_type == "Identity"}
    # The inputs start with the count and the condition, and the body's outputs with the second.
    for i in reversed(range(len(loop.input) - 2)):
        entering, leaving = body.input[i + 2].name, body.output[i + 1].name
        if copies.get(leaving, leaving) == entering and loop.output[i] not in used:
            for node in body.node:
                node.input[:] = [loop.input[i + 2] if n == entering else n for n in node.input]
            del body.input[i + 2], body.output[i + 1], loop.input[i + 2], loop.output[i]
    body.output[0].name = body.input[1].name
    needed = {output.name for output in body.output}
    for i, node in reversed(list(enumerate(body.node))):
        if needed.isdisjoint(node.output):
            del body.node[i]
        else:
            needed.update(node.input)


def prepare_tf2onnx(convert: ModuleType) -> None:
    def without_our_ops(process: Callable, _: Any, args: tuple, kwargs: dict) -> Any:
        """tf2onnx would only log an op that it does not know, and write it into the file."""
        if (graph := args[0] if args else kwargs.get("tf_graph")) is not None:
            stored = graph.as_graph_def()
            nodes = [*stored.node, *(n for f in stored.library.function for n in f.node_def)]
            if ours := {node.op for node in nodes if node.op.startswith("LnLayers")}:
                raise ValueError(
                    f"ONNX has no {min(ours)}, and this graph was traced with it. Use "
                    "model.export(path, format='onnx'), or trace a new tf.function inside "
                    "`with ln_layers.standard_ops():`"
                )
        return process(*args, **kwargs)

    def with_tidy_loops(make: Callable, _: Any, args: tuple, kwargs: dict) -> Any:
        graph = (model := make(*args, **kwargs)).graph
        used = {name for node in graph.node for name in node.input} | {o.name for o in graph.output}
        for node in graph.node:
            if node.op_type == "Loop" and LOOP in node.name:
                _tidy_loop(node, used)
        return model

    wrapt.wrap_function_wrapper("tf2onnx.graph", "Graph.make_model", with_tidy_loops)
    wrappers = {"from_keras": _as_an_export, "from_function": _as_an_export}
    for name, wrapper in (wrappers | {"process_tf_graph": without_our_ops}).items():
        if hasattr(convert, name):
            wrapt.wrap_function_wrapper(convert, name, wrapper)
